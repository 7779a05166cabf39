"""What keeps a reading from taking effect, which its reader would not learn otherwise."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.triage.verdicts import Reader
from storage import VERIFIED
from storage.tables.accounts import Role, User
from storage.tables.cases import Case, CaseState, Reading
from storage.tables.core import Delivery, DeliveryState, ResultObject, Run, StudyStatus

MAX_CASES = 20
NO_SENIOR = "no senior is left who may arbitrate; ask an administrator to appoint one"
LAST_SENIOR = "you are the last senior who may arbitrate this case; if you read it, nobody can"
_UNSENT = {
    DeliveryState.PENDING: "has not reached {peer}; the node keeps trying",
    DeliveryState.FAILED: "did not reach {peer}; ask an administrator to resend it",
    DeliveryState.CANCELLED: "was cancelled before it reached {peer}",
}


def case_notices(session: Session, case: Case, reader: Reader) -> list[str]:
    notices = list(_undelivered(case))
    if case.state == CaseState.ARBITRATION and not _arbiters(session, case):
        notices.append(NO_SENIOR)
    if case.state == CaseState.OPEN and _arbiters(session, case) == {reader.key}:
        notices.append(LAST_SENIOR)
    return notices


def reader_notices(session: Session, reader: Reader) -> dict[str, list[str]]:
    """Each notice on the cases that they read, with the UIDs of those studies."""
    unsent = (
        select(Run.study_uid)
        .join(ResultObject)
        .join(Delivery)
        .where(ResultObject.pipeline == VERIFIED)
        .where(Delivery.state.in_([DeliveryState.PENDING, DeliveryState.FAILED]))
    )
    theirs = select(Case).where(Case.readings.any(Reading.reader_key == reader.key))
    notices: dict[str, list[str]] = {}
    for condition in (Case.study_uid.in_(unsent), Case.state == CaseState.ARBITRATION):
        newest = theirs.where(condition).order_by(Case.opened.desc()).limit(MAX_CASES)
        for case in session.scalars(newest):
            for notice in case_notices(session, case, reader):
                if notice != LAST_SENIOR and case.study_uid not in notices.get(notice, ()):
                    notices.setdefault(notice, []).append(case.study_uid)
    return notices


def _arbiters(session: Session, case: Case) -> set[str]:
    users = session.execute(select(User.name, User.roles).where(~User.disabled))
    seniors = {Reader(name).key for name, roles in users if Role.SENIOR in roles}
    return seniors - {reading.reader_key for reading in case.current_readings}


def _undelivered(case: Case) -> Iterator[str]:
    """Of the newest signed report. A resend is a further delivery, so the last to each counts."""
    objects = (result for run in case.study.published for result in run.objects)
    reports = [result for result in objects if result.is_signed and result.kind == "sr"]
    deliveries = sorted(reports[-1].deliveries, key=lambda each: each.id) if reports else []
    reached = {delivery.peer for delivery in deliveries if delivery.sent}
    for peer, delivery in {each.peer: each for each in deliveries}.items():
        state = DeliveryState(delivery.state)
        if peer in reached or state not in _UNSENT:
            continue
        if case.study.status == StudyStatus.HELD:
            yield "the signed report is held until an administrator resolves whose images these are"
        elif state != DeliveryState.PENDING or delivery.error:
            yield f"the signed report {_UNSENT[state].format(peer=peer)}"

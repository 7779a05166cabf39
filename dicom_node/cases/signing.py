"""Saving and queuing the report of a closed case.

This happens inside the transaction that closes the case. The files are on disk before it commits,
and a try that was cut off leaves only files that the next one writes over. Only the pictures,
which are slow to draw, can be made beforehand.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.cases.places import marked_frame
from dicom_node.config.settings import Settings
from dicom_node.delivery.recipients import addressed
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import (
    FINDINGS,
    MEASUREMENTS,
    VERIFIED,
    SavedObject,
    results_of,
)
from dicom_node.results.summary import Signature, Summary
from dicom_node.summary.study import summarise
from dicom_node.triage.conclusion import Conclusion, Opinion
from dicom_node.triage.machine import Progress
from dicom_node.triage.verdicts import Reader
from pipelines.errors import InputError
from storage.spool import Spool
from storage.tables.accounts import User
from storage.tables.cases import Case, Reading

FILES_REMOVED = (
    "retention has removed this study's result files, so no report could be signed; "
    "send the study again if need be, and rerun it"
)
_STOPS_TO_DRAW, _DRAWN = "stops to draw", "drawn"  # in `Session.info`
Changed = TypeVar("Changed")


class _Undrawn(Exception):
    """Rolls back a transaction that has come to the pictures of a signed report."""

    def __init__(self, shown: object, draw: Callable[[], object]) -> None:
        self.shown, self.draw = shown, draw


def drawing_unlocked(
    transaction: Callable[[], AbstractContextManager[Session]], change: Callable[[Session], Changed]
) -> Changed:
    """Make a change that may close a case, and keep no other writer waiting for its pictures.

    One that closes the case is rolled back, and made again once they are drawn. If the report has
    changed meanwhile, they are drawn anew within the transaction.
    """
    try:
        with transaction() as session:
            session.info[_STOPS_TO_DRAW] = True
            return change(session)
    except _Undrawn as undrawn:
        drawn = {}
        with suppress(FileNotFoundError):  # the second try will say what has been removed
            drawn[_DRAWN] = undrawn.shown, undrawn.draw()
    with transaction() as session:
        session.info.update(drawn)
        return change(session)


def _signed_as(session: Session, reading: Reading) -> tuple[str, list[str]]:
    """The name to sign with, and whatever should make one ask who is behind it."""
    full_names = {name: full for name, full in session.execute(select(User.name, User.full_name))}
    name, remarks = full_names.pop(reading.reader, "") or reading.reader, []
    # A reading is kept under the user name, which alone is unique.
    others = filter(None, (*full_names, *full_names.values()))
    if any(Reader(other).key == Reader(name).key for other in others):
        remarks.append(f"{name} signed as the user {reading.reader}; another user has that name.")
    if reading.reset_at:
        remarks.append(
            f"{name} signed after {reading.reset_by} had reset the password of that account, "
            f"on {reading.reset_at:%Y-%m-%d}."
        )
    return name, remarks


def with_full_names(session: Session, conclusion: Conclusion) -> Conclusion:
    """Its readers as a report names them. Two who share a full name keep their user names."""
    readers = {name for finding in conclusion.findings for name, _ in finding.opinions}
    users = session.execute(select(User.name, User.full_name).where(User.name.in_(readers)))
    names = {name: name for name in readers} | {name: full for name, full in users if full}
    if len(set(names.values())) < len(names):
        return conclusion
    findings = [
        replace(f, opinions=[Opinion(names[name], own) for name, own in f.opinions])
        for f in conclusion.findings
    ]
    return replace(conclusion, findings=findings)


def _signatures(session: Session, case: Case, progress: Progress) -> list[Signature]:
    standing = {reading.reader_key: reading for reading in case.current_readings}
    signatures = []
    for reading in (standing[entry.reader.key] for entry in progress.signed_by):
        name, remarks = _signed_as(session, reading)
        signatures.append(Signature(name, reading.at, reading.comment, remarks))
    return signatures


def signed_summary(
    session: Session, case: Case, assignment: Assignment, progress: Progress
) -> Summary:
    assert progress.conclusion is not None
    conclusion = with_full_names(session, progress.conclusion)
    summary = summarise(results_of(case.study.published[-1]), assignment, conclusion)
    return summary.signed(_signatures(session, case, progress), progress.arbiter is not None)


def sign(
    session: Session, settings: Settings, case: Case, assignment: Assignment, progress: Progress
) -> None:
    # These are slow to import, and few readings close a case.
    from dicom_node.reports import signed
    from dicom_node.results.compression import compress

    assert progress.conclusion is not None
    run, spool = case.study.published[-1], Spool(settings.data_dir)
    if run.files_removed:
        raise InputError(FILES_REMOVED)
    folder = spool.result_folder(run.study_uid, run.id, run.attempt)
    own = [o for o in run.objects if o.kind == "sr" and not o.is_signed]
    # A stored result may have a TID 1500 report for each pipeline.
    read = {MEASUREMENTS, *(subject.pipeline for subject in assignment.subjects)}
    sources = [o for o in own if o.pipeline in read] or own
    segs = [o for o in run.objects if o.pipeline == FINDINGS and progress.conclusion.rejected]
    if not sources or not all((folder / o.file).is_file() for o in (*sources, *segs)):
        raise InputError(
            "the report that was read is not in the data_dir, so the case cannot be signed and "
            "nothing was recorded; `pancreas-node rerun` the study first"
        )
    earlier = [
        o
        for r in case.study.published
        for o in r.objects
        if (o.pipeline, o.kind) == (VERIFIED, "sr")
    ]
    conclusion = with_full_names(session, progress.conclusion)
    marked = {
        finding.proposed.label: frame
        for finding in conclusion.findings
        if (place := finding.verdict.place)
        and (frame := marked_frame(session, spool, case.study_uid, place))
    }
    sign_off = signed.SignOff(
        conclusion=conclusion,
        marked=marked,
        summary=signed_summary(session, case, assignment, progress),
        signatures=_signatures(session, case, progress),
        segs=[folder / seg.file for seg in segs],
        version=case.version,
        number=len(earlier) + 1,
        predecessors=[
            SavedObject.model_validate(o, from_attributes=True) for o in (*own, *earlier)
        ],
    )
    paths = [folder / source.file for source in sources]
    shown = sign_off.summary, conclusion, paths, list(marked)
    if session.info.get(_STOPS_TO_DRAW):
        raise _Undrawn(shown, partial(signed.draw, sign_off, paths, settings))
    drawn_for, drawn = session.info.get(_DRAWN, (None, None))
    saved = signed.write(sign_off, paths, folder, settings, drawn if drawn_for == shown else None)
    compress(folder, saved)
    spool.seal(folder)
    run.objects += addressed(settings, session, case.study_uid, saved)
    session.flush()

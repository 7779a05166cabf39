"""Which of a study's objects may go to a peer, given how far its case has come."""

from typing import NamedTuple

from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.triage.agreement import confirms
from dicom_node.triage.conclusion import Conclusion, Finding
from dicom_node.triage.verdicts import CYSTIC, Outcome
from storage import outbox
from storage.status import deliveries_of, outstanding, refresh_status
from storage.tables.cases import CaseState
from storage.tables.core import DeliveryState, ResultObject, Study

_FINAL = (DeliveryState.SENT, DeliveryState.AWAITING_COMMITMENT, DeliveryState.CANCELLED)
_NEVER_SENT = (DeliveryState.CANCELLED, DeliveryState.WITHHELD)


class ReleaseDecision(NamedTuple):
    state: DeliveryState
    note: str = ""


GO, WAIT = ReleaseDecision(DeliveryState.PENDING), ReleaseDecision(DeliveryState.AWAITING_READING)


def apply(settings: Settings, study: Study, state: str, conclusion: Conclusion | None) -> None:
    """Bring the current version's unsent objects, and all that is owed, in line with the case."""
    peers = {peer.name: peer for peer in settings.peers}
    for delivery in dict.fromkeys([*outstanding(study), *deliveries_of(study.published[-1])]):
        if delivery.state in _FINAL or delivery.object.run.misidentified or delivery.object.is_note:
            continue
        if peer := peers.get(delivery.peer):
            cleared = _decide(settings, peer, delivery.object, state, conclusion)
        elif delivery.state == DeliveryState.AWAITING_READING:
            cleared = GO  # to fail where it is seen, and not wait for a peer that is gone
        else:
            continue
        if cleared == GO:
            if delivery.state in outbox.HELD_BACK:
                outbox.queue(delivery)
        elif delivery.sent and cleared != WAIT:  # it cannot be taken back
            delivery.state, delivery.error = DeliveryState.SENT, ""
        else:
            delivery.state, delivery.note, delivery.error = *cleared, ""
    refresh_status(study)


def _decide(
    settings: Settings, peer: Peer, result: ResultObject, state: str, conclusion: Conclusion | None
) -> ReleaseDecision:
    if result.kind not in peer.objects:
        return _withheld(f"it takes only {' and '.join(peer.objects)}")
    if any(delivery.rejected for delivery in result.deliveries if delivery.peer == peer.name):
        return _withheld("a rejection note names the object; a rerun makes a new one")
    if result.run.study.rejected and not result.is_signed:
        return _withheld("the images were rejected")
    if not peer.wait_for_reading:
        return GO
    if result.is_signed:
        return _withheld("a later signed report replaces it") if _is_replaced(peer, result) else GO
    if state == CaseState.ROUTINE:
        if peer.send_routine or _lacks_the_last_word(peer, result):
            return GO
        return _withheld("the case is routine, so nobody signs it")
    if conclusion is None:
        return WAIT
    if rejected := {finding.proposed.pipeline for finding in conclusion.rejected}:
        # The signed report brings a SEG of what was confirmed. Only a stored result, which has a
        # SEG for each pipeline, may have one that holds nothing rejected.
        confirmed = {finding.proposed.pipeline for finding in conclusion.findings} - rejected
        is_cited = result.kind == "seg" and result.pipeline in confirmed
        return GO if is_cited else _withheld("the readers rejected a finding")
    # Every report and picture states the whole study's triage. The signed report cites segments.
    if result.kind == "seg" or all(_stands(settings, f) for f in conclusion.findings):
        return GO
    return _withheld("the readers corrected what the node reported")


def _withheld(why: str) -> ReleaseDecision:
    return ReleaseDecision(DeliveryState.WITHHELD, why)


def _is_replaced(peer: Peer, signed: ResultObject) -> bool:
    """Whether the peer gets a later signed report, which may reject what this one confirms."""
    runs = [run for run in signed.run.study.published if not run.misidentified]
    objects = [result for run in runs for result in run.objects if result.is_signed]
    reports = [result for result in objects[objects.index(signed) + 1 :] if result.kind == "sr"]
    later = reports[1:] if signed.kind == "seg" else reports  # a SEG comes before its own SR
    return any(
        delivery.peer == peer.name and delivery.state != DeliveryState.CANCELLED
        for report in later
        for delivery in report.deliveries
    )


def _stands(settings: Settings, finding: Finding) -> bool:
    """Whether the unverified report says nothing that the readers changed."""
    subject, verdict = finding.proposed, finding.verdict
    if subject.kind == "unmarked":
        return finding.outcome == Outcome.NO_LESION
    if verdict.measurements or verdict.criteria or finding.outcome != finding.by_rule:
        return False
    classed = subject.classification
    if classed and not (classed.validated or settings.triage.trust_unvalidated):
        return verdict.diagnosis in CYSTIC  # the report names no class
    return confirms(verdict, subject)


def _lacks_the_last_word(peer: Peer, result: ResultObject) -> bool:
    """It holds earlier results, and no signed report that follows them has come or is coming."""
    earlier = [
        delivery
        for run in result.run.study.published[:-1]
        for delivery in deliveries_of(run)
        if delivery.peer == peer.name
        and (delivery.sent or (delivery.object.is_signed and delivery.object.kind == "sr"))
    ]
    if not any(delivery.sent for delivery in earlier):
        return False
    return not earlier[-1].object.is_signed or earlier[-1].state in _NEVER_SENT

"""The node's own rejection notes, for peers that hold results which are misfiled or replaced.

A note is one more object of the version that it rejects, and is delivered as the others are.
"""

from pydicom.uid import KeyObjectSelectionDocumentStorage, generate_uid
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from storage.rejection_notes import MISIDENTIFYING, RejectionReason
from storage.spool import Spool
from storage.status import deliveries_of, outstanding, refresh_status
from storage.tables.core import REJECTION_NOTE, Delivery, ResultObject, Run, Study, log_event


def recall(settings: Settings, session: Session, study: Study) -> None:
    """Queue the notes that are owed, and save the file of each that waits."""
    for peer in settings.peers:
        for run in study.published if peer.send_rejections and peer.takes_results else ():
            reason, results = _to_reject(run, peer.name)
            if results:
                _queue(session, run, peer.name, reason, results)
    spool = Spool(settings.data_dir)
    for note in (delivery.object for delivery in outstanding(study) if delivery.object.is_note):
        folder = spool.result_folder(study.uid, note.run.id, note.run.attempt)
        if not (folder / note.file).exists():  # retention may have cleared the folder, too
            from dicom_node.reports.rejection_note import write_note  # slow to import

            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_note(note, folder)
            spool.seal(folder)


def _to_reject(run: Run, peer: str) -> tuple[RejectionReason, list[ResultObject]]:
    study, current = run.study, run.study.published[-1]
    deliveries = [delivery for delivery in deliveries_of(run) if delivery.peer == peer]
    sent = dict.fromkeys(delivery.object for delivery in deliveries if delivery.sent)
    rejected = {delivery.object for delivery in deliveries if delivery.rejected}
    held = [result for result in sent if result not in rejected]
    if run.rejection in MISIDENTIFYING:
        return RejectionReason(run.rejection), held
    if run.misidentified:
        # Until there is a new version, the PACS may yet take its correction back.
        is_settled = study.moved_to or study.rejected or not current.misidentified
        return RejectionReason.PATIENT_SAFETY, held if is_settled else []
    if run is current or not _has_arrived(current, peer):
        return RejectionReason.QUALITY, []
    # What a radiologist signed stays in the record, with the segments that it cites.
    is_signed = any(result.is_signed for result in run.objects)
    replaced = [r for r in held if not (r.is_signed or (is_signed and r.kind == "seg"))]
    return RejectionReason.QUALITY, replaced


def _has_arrived(run: Run, peer: str) -> bool:
    """A peer keeps the old results until it has the new ones, so it is never left with none."""
    deliveries = [delivery for delivery in deliveries_of(run) if delivery.peer == peer]
    awaited = {delivery for delivery in outstanding(run.study) if not delivery.sent}
    return awaited.isdisjoint(deliveries) and (not run.objects or any(d.sent for d in deliveries))


def _queue(
    session: Session, run: Run, peer: str, reason: RejectionReason, results: list[ResultObject]
) -> None:
    for delivery in deliveries_of(run):
        delivery.rejected |= delivery.peer == peer and delivery.object in results
    number = sum(result.is_note for result in run.objects) + 1
    note = ResultObject(
        pipeline=REJECTION_NOTE,
        kind=REJECTION_NOTE,
        file=f"rejection-note-{number}.dcm",
        class_uid=KeyObjectSelectionDocumentStorage,
        series_uid=generate_uid(prefix=None),
        instance_uid=generate_uid(prefix=None),
        rejects={"reason": reason, "instances": [result.instance_uid for result in results]},
        deliveries=[Delivery(peer=peer)],
    )
    run.objects.append(note)
    session.flush()
    what = f"{len(results)} object(s) of version {run.version}"
    log_event(session, run.study_uid, f"{peer} gets a rejection note for {what}: {reason.meaning}")
    refresh_status(run.study)

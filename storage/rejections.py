"""Bringing the log in line with a study's rejection notes. Every step here may be repeated."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from storage import studies
from storage.rejection_notes import MISIDENTIFYING, RejectionNote, RejectionReason
from storage.spool import Spool
from storage.status import cancel, deliveries_of, refresh_status, withdraw
from storage.tables.core import Image, LoggedNote, Run, Study, log_event
from storage.tables.priors import review_later


def unlogged(session: Session, spool: Spool) -> set[str]:
    """The studies whose notes in the spool are not those that the log has followed."""
    logged = defaultdict(set)
    for study_uid, name in session.execute(select(LoggedNote.study_uid, LoggedNote.name)):
        logged[study_uid].add(name)
    uids = {*logged, *spool.study_uids("rejections")}
    return {uid for uid in uids if logged[uid] != set(spool.note_names(uid))}


def follow(
    session: Session, spool: Spool, study: Study, peer_names: Mapping[str, str]
) -> dict[str, RejectionReason]:
    """Returns the series with images that were rejected just now, each with the gravest reason.

    `peer_names` is by AE title.
    """
    notes = spool.rejection_notes(study.uid)
    logged = set(session.scalars(select(LoggedNote.name).filter_by(study_uid=study.uid)))
    if undone := logged - notes.keys():
        its_notes = delete(LoggedNote).filter_by(study_uid=study.uid)
        session.execute(its_notes.where(LoggedNote.name.in_(undone)))
    its_images = session.scalars(select(Image).filter_by(study_uid=study.uid)) if notes else ()
    in_use, poor = {image.uid: image for image in its_images}, set[str]()
    touched: dict[str, RejectionReason] = {}
    for name, note in notes.items():
        images = [in_use.pop(uid) for uid in note.instances if uid in in_use]
        is_new, escalated = name not in logged, set[str]()
        if is_new:
            session.add(LoggedNote(study_uid=study.uid, name=name))
            results = _reject_results(study, note, peer_names.get(note.sender or ""))
            log_event(session, study.uid, _described(note, len(images), results))
        if note.reason == RejectionReason.QUALITY:
            poor.update(note.instances)
        elif is_new:
            escalated = {series for uid, series in note.instances.items() if uid in poor}
        if images or escalated:
            for series_uid in escalated | {image.series_uid for image in images}:
                if touched.get(series_uid) not in MISIDENTIFYING:
                    touched[series_uid] = note.reason
            _reject_images(session, study, note.reason, images, escalated)
    return touched


def _described(note: RejectionNote, images: int, results: int) -> str:
    source = f"rejection note from {note.sender}" if note.sender else "withdrawn by command"
    return (
        f"{source} ({note.reason.meaning}): of {len(note.instances)} instance(s), "
        f"{images} were images in use and {results} were the node's results"
    )


def _reject_results(study: Study, note: RejectionNote, peer: str | None) -> int:
    """That peer does not get them again. The case stays, since its findings are in the images."""
    deliveries = (delivery for run in study.published for delivery in deliveries_of(run))
    named = [delivery for delivery in deliveries if delivery.object.instance_uid in note.instances]
    for delivery in named:
        if delivery.peer == peer:
            cancel(delivery)
            delivery.rejected = delivery.removal_requested = True
    if named:
        refresh_status(study)
    return len({delivery.object_id for delivery in named})


def _reject_images(
    session: Session,
    study: Study,
    reason: RejectionReason,
    images: list[Image],
    escalated: set[str],
) -> None:
    """`escalated` has the series whose images had already left, for their quality alone."""
    status, rejected_ns = (study.status, study.reason), dict[str, int]()
    for image in sorted(images, key=lambda image: image.modified_ns):
        rejected_ns.setdefault(image.series_uid, image.modified_ns)
    if images:
        studies.record_changes(session, study.uid, [], [image.uid for image in images])
        study.rejected = not study.images
    oldest = select(Image.series_uid, func.min(Image.modified_ns)).filter_by(study_uid=study.uid)
    left_ns = {uid: ns for uid, ns in session.execute(oldest.group_by(Image.series_uid))}
    affected = [
        run
        for run in study.published
        if study.rejected
        or _rests_on(run, rejected_ns, left_ns)
        or (run.rejection and _chosen_series(run) & escalated)
    ]
    for run in affected:
        reject_run(session, run, reason)
    if study.rejected:
        studies.complete(session, study)
    elif study.images_removed and not any(run is study.published[-1] for run in affected):
        study.status, study.reason = status  # its results stand, and it cannot be analysed again
        refresh_status(study)
    review_later(session, study.patient_id)


def reject_run(session: Session, run: Run, reason: RejectionReason) -> None:
    """Note that this version of the results rests on rejected images."""
    if run.rejection not in MISIDENTIFYING:
        run.rejection = reason
    run.misidentified |= reason in MISIDENTIFYING
    if run.study.rejected or reason in MISIDENTIFYING:
        withdraw(session, run)


def _chosen_series(run: Run) -> set[str]:
    return {decision.series_uid for decision in run.decisions if decision.chosen}


def _rests_on(run: Run, rejected_ns: Mapping[str, int], left_ns: Mapping[str, int]) -> bool:
    """Given, for each series, when its first rejected and its first remaining image came.

    A stray image that joined an analysed series afterwards does not void what was signed.
    """
    queued_ns = run.queued.replace(tzinfo=UTC).timestamp() * 1e9
    return not all(
        uid in left_ns and left_ns[uid] <= queued_ns < rejected_ns[uid]
        for uid in _chosen_series(run) & rejected_ns.keys()
    )

"""A study's way through the log, from its first image to its status."""

import os
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.orm import Session

from storage import ris_messages, tombstones
from storage.database import in_batches
from storage.error_kinds import ErrorKind
from storage.identity import Identity, conflicting
from storage.rejection_notes import MISIDENTIFYING
from storage.status import ALL_REJECTED, UNFINISHED, deliveries_of
from storage.tables.core import (
    IDENTITY_COLUMNS,
    Image,
    Run,
    RunPriority,
    RunState,
    Series,
    Study,
    StudySender,
    StudyStatus,
    log_event,
    now,
)
from storage.tables.priors import forget_searches, is_partial, retrievals, review_later

_LABELS = ("patient_id", "patient_name", "accession", "study_date", "description")
_CORRECTED = "corrected"  # in place of a hash that is not known, but cannot match any more


@dataclass(frozen=True)
class Arrival:
    """What the log keeps of a spooled image."""

    uid: str
    file: os.stat_result
    sender: str
    identity: Identity
    accession: str
    study_date: str
    study_description: str
    series_uid: str
    series_number: str
    series_description: str
    modality: str


def logged_files(session: Session, study_uid: str) -> dict[str, tuple[int, int]]:
    """The size and modification time that each image's file had when it was logged."""
    rows = session.execute(
        select(Image.uid, Image.size, Image.modified_ns).filter_by(study_uid=study_uid)
    )
    return {uid: (size, modified_ns) for uid, size, modified_ns in rows}


def record_changes(
    session: Session, study_uid: str, arrivals: list[Arrival], gone: list[str]
) -> None:
    """Log new, corrected and removed images. Any analysis under way is out of date."""
    study = session.get(Study, study_uid) or _new_study(session, study_uid)
    is_new = not study.images
    arrivals = sorted(arrivals, key=lambda arrival: arrival.file.st_mtime_ns)
    _note_whose_results(session, study)
    if arrivals and study.images_removed:
        session.execute(update(Image).filter_by(study_uid=study_uid).values(modified_ns=0))
    replaced = _replace_images(session, study_uid, arrivals, gone)
    if any(replaced) and study.published and not study.published[-1].header_hash:
        study.published[-1].header_hash = _CORRECTED
    series = {row.uid: row for row in study.series}
    for arrival in {arrival.series_uid: arrival for arrival in arrivals}.values():
        row = series.setdefault(arrival.series_uid, Series(uid=arrival.series_uid, images=0))
        row.number, row.modality = arrival.series_number, arrival.modality
        row.description = arrival.series_description
    if arrivals:
        first, study.last_received = (
            datetime.fromtimestamp(arrivals[end].file.st_mtime, UTC).replace(tzinfo=None)
            for end in (0, -1)
        )
        study.first_received, study.images_removed = min(study.first_received, first), None
        study.moved_to, study.rejected = None, False
    counts = select(Image.series_uid, func.count()).filter_by(study_uid=study_uid)
    images = {uid: count for uid, count in session.execute(counts.group_by(Image.series_uid))}
    for uid, count in images.items():
        series[uid].images = count
    study.series = [series[uid] for uid in images]
    study.images = sum(images.values())
    # A stray image must not put another patient's name above this one's findings.
    identities = list(identities_in(session, study_uid))
    if identities and (is_new or not conflicting(identities)):
        _name(session, study, may_rename=is_new or bool(replaced) or not study.runs)
        for run in study.published:
            is_another = _is_another_patient(run.identity, _merged(identities))
            run.misidentified = is_another or run.rejection in MISIDENTIFYING
    supersede_unfinished(study)
    study.status, study.reason = StudyStatus.RECEIVING, ""


def _new_study(session: Session, study_uid: str) -> Study:
    """Whatever the node fetches begins as a prior, so that no part of it is reported on."""
    study = Study(uid=study_uid, is_prior=bool(retrievals(session, study_uid)))
    session.add(study)
    session.flush()
    tombstones.revive(session, study)
    return study


def _replace_images(
    session: Session, study_uid: str, arrivals: list[Arrival], gone: list[str]
) -> list[int]:
    """Returns the logged time of each file that was replaced or has gone."""
    rows = {
        arrival.uid: {
            "study_uid": study_uid,
            "uid": arrival.uid,
            "series_uid": arrival.series_uid,
            "sender": arrival.sender,
            "accession": arrival.accession,
            "study_date": arrival.study_date,
            "description": arrival.study_description,
            "size": arrival.file.st_size,
            "modified_ns": arrival.file.st_mtime_ns,
            **arrival.identity._asdict(),
        }
        for arrival in arrivals
    }
    its_images = delete(Image).filter_by(study_uid=study_uid).returning(Image.modified_ns)
    replaced = [
        modified_ns
        for uids in in_batches([*gone, *rows])
        for modified_ns in session.scalars(its_images.where(Image.uid.in_(uids))).all()
    ]
    if rows:
        session.execute(insert(Image), list(rows.values()))
    return replaced


def _name(session: Session, study: Study, may_rename: bool) -> None:
    """As most of its images do. A late image can fill a gap, but only a correction renames."""
    columns = [getattr(Image, label) for label in (*_LABELS, "sender")]
    groups = select(*columns, func.count().label("images")).filter_by(study_uid=study.uid)
    newest_first = groups.group_by(*columns).order_by(func.max(Image.modified_ns).desc())
    rows, patient_id = session.execute(newest_first).all(), study.patient_id
    for label in _LABELS:
        votes: Counter[str] = Counter()
        for row in rows:
            if value := getattr(row, label):
                votes[value] += row.images
        if may_rename or not getattr(study, label):
            setattr(study, label, max(votes, key=votes.__getitem__, default=""))
    study.sender = rows[0].sender
    if study.patient_id != patient_id:
        review_later(session, patient_id)  # it may have served that patient as a prior


def _merged(identities: list[Identity]) -> Identity:
    """Of identities that do not conflict, so that each field has at most one value."""
    return Identity(*map(max, zip(*map(Identity.plain, identities), strict=True)))


def _note_whose_results(session: Session, study: Study) -> None:
    """Before the images change, while the log still has those that the results were made from."""
    if unnoted := [run for run in study.published if run.identity is None]:
        theirs = _identities_as_named(session, study)
        for run in unnoted if theirs else ():
            run.identity = list(_merged(theirs))


def _identities_as_named(session: Session, study: Study) -> list[Identity]:
    """Without those of stray images."""
    named = Identity(study.patient_id, "", study.patient_name, "")
    return [i for i in identities_in(session, study.uid) if not conflicting([named, i])]


def identity_of(session: Session, study: Study) -> Identity:
    """The study's patient, as its images spell them."""
    theirs = _identities_as_named(session, study)
    if study.rejected:  # a finding may still be signed
        theirs = [Identity(*run.identity) for run in study.published[-1:] if run.identity]
    issuer = max((identity.issuer for identity in theirs), default="")
    birth_date = max((identity.birth_date for identity in theirs), default="")
    return Identity(study.patient_id, issuer, study.patient_name, birth_date)


def _is_another_patient(noted: list[str] | None, present: Identity) -> bool:
    """A field that was filled in changes nobody, but a PACS files by the ID alone."""
    if noted is None:
        return False
    before = Identity(*noted)
    return before.patient_id != present.patient_id or conflicting([before, present])


def supersede_unfinished(study: Study) -> None:
    for run in study.runs:
        if run.state in UNFINISHED:
            run.state, run.finished = RunState.SUPERSEDED, now()


def complete(session: Session, study: Study, forced: bool = False) -> None:
    """Queue the analysis of a study that has all its images, or hold it.

    A prior waits until a later study needs it, unless it is `forced`, which makes it ordinary work.
    """
    if study.moved_to:
        return
    if study.rejected:
        study.status, study.reason = StudyStatus.REJECTED, ALL_REJECTED
        return
    identities = identities_in(session, study.uid)
    forget_searches(session, study.uid)  # its patient or date may have been corrected
    review_later(session, study.patient_id)
    if conflicting(list(identities)):
        study.status = StudyStatus.HELD
        study.reason = (
            f"its images carry {len(identities)} conflicting patient identities; "
            "resend it corrected, or resolve it in the console or with `pancreas-node resolve`"
        )
        log_event(session, study.uid, f"held: {study.reason}", error=ErrorKind.STUDY_HELD)
        return
    if identities:
        fullest = max(identities, key=lambda identity: sum(map(bool, identity)))
        study.patient_id, study.patient_name = fullest.patient_id, fullest.patient_name
    _withdraw_if_misidentified(session, study)
    if study.is_prior and forced:
        promote(session, study, "its analysis was asked for")
    if study.is_prior and (is_partial(session, study) or not own_runs(study)):
        study.status = StudyStatus.PRIOR
        study.reason = "only part of it has been fetched" if is_partial(session, study) else ""
    else:
        queue(study, forced)


def _withdraw_if_misidentified(session: Session, study: Study) -> None:
    """The RIS hears now, since the analysis may be long in coming, or fail."""
    last, why = next(reversed(study.published), None), "the patient's identity was corrected"
    if last is None:
        return
    is_withdrawn = last.misidentified and ris_messages.withdraw(session, study, why)
    if is_withdrawn or ris_messages.withdraw_misfiled(session, study):
        last.source_hash = ""  # if the correction is undone, the result must be announced again


def queue(study: Study, forced: bool = False) -> None:
    # A rerun that late images overtook must still happen.
    last = study.runs[-1] if study.runs else None
    supersede_unfinished(study)
    was_forced = last is not None and last.forced and last.state == RunState.SUPERSEDED
    priority = RunPriority.PRIOR if study.is_prior else RunPriority.NORMAL
    study.runs.append(Run(state=RunState.QUEUED, forced=forced or was_forced, priority=priority))
    study.status, study.reason = StudyStatus.QUEUED, ""


def own_runs(study: Study) -> list[Run]:
    """Without the versions that `tombstones.revive` stands in for."""
    return [run for run in study.runs if run.outcomes or run.state != RunState.PUBLISHED]


def promote(session: Session, study: Study, why: str) -> None:
    """Make a prior ordinary work. Nobody saw its results, so they count as no version."""
    for run in own_runs(study):
        if run.state in (RunState.PUBLISHED, RunState.UNCHANGED):
            run.state, run.version = RunState.SUPERSEDED, None
    study.is_prior = False
    log_event(session, study.uid, f"no longer a prior: {why}")


def senders_of(session: Session, study_uid: str) -> set[str]:
    return set(session.scalars(select(Image.sender).filter_by(study_uid=study_uid).distinct()))


def note_senders(session: Session, study_uid: str, ae_titles: set[str]) -> None:
    for ae_title in ae_titles:
        session.merge(StudySender(study_uid=study_uid, ae_title=ae_title))


def further_senders_of(session: Session, study_uid: str) -> set[str]:
    return set(session.scalars(select(StudySender.ae_title).filter_by(study_uid=study_uid)))


def images_reported_on(session: Session, study: Study) -> set[str]:
    """The UIDs of the series' images that the current results rest on."""
    series = {d.series_uid for run in study.published[-1:] for d in run.decisions if d.chosen}
    its_images = select(Image.uid).filter_by(study_uid=study.uid)
    return set(session.scalars(its_images.where(Image.series_uid.in_(series))))


def past_recipients(study: Study) -> set[str]:
    """The peers that earlier versions were for. They must hear of a correction, whoever sent it."""
    return {delivery.peer for run in study.published for delivery in deliveries_of(run)}


def identities_in(session: Session, study_uid: str) -> dict[Identity, list[str]]:
    """Each identity with the UIDs of its images, in a fixed order."""
    found: dict[Identity, list[str]] = {}
    images = select(Image.uid, *IDENTITY_COLUMNS).filter_by(study_uid=study_uid)
    for uid, *fields in session.execute(images):
        found.setdefault(Identity(*fields), []).append(uid)
    return dict(sorted(found.items()))

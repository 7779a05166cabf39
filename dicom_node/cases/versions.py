"""What a new version of a study's results does to its case. Call it within `Database.write`."""

import hashlib

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.cases.provenance import Provenance, standing_findings
from dicom_node.cases.state import announce_case, assignment_of, retire, update_state
from dicom_node.cases.worklist import WAITING
from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Assignment, Lane
from dicom_node.triage import carry_over
from dicom_node.triage.lanes import GLAND
from dicom_node.triage.verdicts import proposal
from storage.tables.cases import Case, CaseState
from storage.tables.core import Run, Study, log_event, now


def follow(session: Session, settings: Settings, run: Run, assignment: Assignment) -> None:
    """Bring the study's case in line with the version that `run` has just published."""
    assert run.version is not None
    case = session.get(Case, run.study_uid)
    findings_hash, moved = _findings_hash(assignment), moved_here(session, run.study_uid)
    if case and case.findings_hash == findings_hash and not moved and _has_same_source(case, run):
        assignment, provenance = _refreshed(case, assignment), Provenance.of(case)
    else:
        previous = [*([case] if case else []), *moved]
        case = case or Case(study_uid=run.study_uid)
        assignment, provenance = _restart(session, case, previous, assignment, run)
        case.since_version, case.findings_hash = run.version, findings_hash
    case.version, case.assignment = run.version, assignment.model_dump(mode="json")
    provenance.store(case)
    # A case that stays closed is signed again, or the PACS's newest report would be unverified.
    update_state(session, settings, case)
    announce_case(session, settings, case)
    for old in moved:
        _mark_moved(session, settings, old)


def moved_here(session: Session, study_uid: str) -> list[Case]:
    query = select(Case).join(Study).where(Study.moved_to == study_uid, Case.lane != Lane.MOVED)
    return list(session.scalars(query))


def _has_same_source(case: Case, run: Run) -> bool:
    """Whether the new version is of the patient and the images that its readers were shown."""
    shown = [r for r in run.study.published[:-1] if (r.version or 0) >= case.since_version]
    if not shown or any(previous.misidentified for previous in shown):
        return False
    if shown[-1].images_hash:
        return shown[-1].images_hash == run.images_hash
    return shown[-1].source_hash == run.source_hash


def _refreshed(case: Case, new: Assignment) -> Assignment:
    """For unchanged findings: keep what readers saw or added, and update the score and growth."""
    old = assignment_of(case)
    is_unread = not (case.readings or GLAND in [subject.label for subject in old.subjects])
    if case.state == CaseState.ROUTINE or (is_unread and old.readers == new.readers):
        return new.model_copy(update={"urgent": new.urgent or old.urgent})
    growths = {subject.label: subject.growth for subject in new.subjects}
    if case.readings:  # a comparison may be withdrawn, but none is added that its readers never saw
        seen = {(s.label, s.growth.source) for s in old.subjects if s.growth}
        growths = {label: g for label, g in growths.items() if g and (label, g.source) in seen}
    subjects = [s.model_copy(update={"growth": growths.get(s.label)}) for s in old.subjects]
    return old.model_copy(update={"subjects": subjects, "score": new.score})


def _restart(
    session: Session, case: Case, previous: list[Case], new: Assignment, run: Run
) -> tuple[Assignment, Provenance]:
    """The new assignment, with the findings, flag and urgency of the `previous` cases."""
    unresolved = [c for c in previous if not c.is_cleared]
    flags = [(c.flagged_by, c.flag_comment) for c in unresolved if c.flagged_by]
    case.flagged_by, case.flag_comment = next(iter(flags), (None, None))
    was_read, in_use = any(c.readings for c in previous), {s.uid for s in run.study.series}
    carried = [origin for c in previous for origin in standing_findings(c, was_read, in_use)]
    assignment = carry_over.carry_over_findings(new, carried, bool(flags), was_read)
    if case.state == CaseState.CLOSED and assignment.readers:
        why = f"version {run.version} has another patient, other images or other findings"
        log_event(session, case.study_uid, f"the case is reopened: {why}")
    waiting = (c.opened for c in previous if c.state in WAITING)
    case.opened = min(waiting, default=now())
    return assignment, Provenance(carried=carried)


def _mark_moved(session: Session, settings: Settings, case: Case) -> None:
    """Another study's case has taken over."""
    reason = f"its images and its case are now those of study {case.study.moved_to}"
    retire(session, settings, case, Assignment(lane=Lane.MOVED, reason=reason))


def _findings_hash(assignment: Assignment) -> str:
    """Hash what a reader signs. It leaves out probabilities, the score and the models' names.

    Stored cases hold this hash, so a new field may enter it only where that field is set.
    """
    findings = [
        (
            (s.label, s.kind, s.series_uid, str(proposal(s))),
            sorted(s.measurements.items()),
            [(criterion.key, criterion.status) for criterion in s.criteria],
            s.growth.source if s.criteria and s.growth and s.growth.prior_size_mm else None,
            *([s.obstruction] if s.obstruction else []),
        )
        for s in assignment.subjects
    ]
    return hashlib.sha256(repr((assignment.readers, findings)).encode()).hexdigest()

"""The outcomes of the log's studies."""

from collections import defaultdict

from sqlalchemy import bindparam, delete, func, insert, select
from sqlalchemy.orm import Session

from dicom_node.outcomes.diagnoses import Basis, Truth, surest
from dicom_node.outcomes.matching import StudyRef
from dicom_node.outcomes.table import Truths
from dicom_node.runtime.times import day_of
from storage.tables.cases import Case
from storage.tables.core import Run, Study
from storage.tables.outcomes import ClinicalOutcome


def logged_studies(session: Session) -> list[StudyRef]:
    columns = select(Study.uid, Study.patient_id, Study.accession, Study.study_date)
    rows = session.execute(columns.filter_by(moved_to=None, rejected=False).order_by(Study.uid))
    return [StudyRef(uid, "", patient, number, day_of(day)) for uid, patient, number, day in rows]


def store_outcomes(session: Session, truths: Truths, replace_all: bool = False) -> None:
    """They replace what their studies had on the same basis, or with no stated basis."""
    rows = [
        {"study_uid": study.study_uid, "patient_id": study.patient_id}
        | {name: getattr(t, name) for name in ("lesion", "basis", "diagnosis", "grade", "size_mm")}
        for study, own in truths.items()
        for t in own
    ]
    earlier = delete(ClinicalOutcome)
    if replace_all:
        session.execute(earlier)
    elif rows:
        basis = ClinicalOutcome.basis
        is_replaced = (basis == bindparam("basis")) | (basis == Basis.NOT_STATED)
        of_study = ClinicalOutcome.study_uid == bindparam("study_uid")
        session.connection().execute(earlier.where(of_study, is_replaced), rows)
    if rows:
        session.connection().execute(insert(ClinicalOutcome), rows)


def stored_outcomes(session: Session) -> dict[str, list[Truth]]:
    """The surest of each study, by its UID. Those imported for another patient are left out."""
    # Since these findings came, a label such as `Cystic lesion 2` has meant the same lesion.
    is_first = (Run.study_uid == Case.study_uid) & (Run.version == Case.since_version)
    query = (
        select(ClinicalOutcome.__table__, Run.finished)
        .join_from(ClinicalOutcome, Study)
        .where(Study.patient_id == ClinicalOutcome.patient_id, ~Study.rejected)
        .outerjoin(Case, Case.study_uid == Study.uid)
        .outerjoin(Run, is_first)
        .order_by(ClinicalOutcome.study_uid, ClinicalOutcome.lesion)
    )
    truths = defaultdict(list)
    for row in session.execute(query):
        is_relabelled = bool(row.finished and row.finished > row.imported)
        said = row.diagnosis, row.grade, Basis(row.basis), row.lesion, row.size_mm
        truths[row.study_uid].append(Truth(*said, is_relabelled=is_relabelled))
    return {uid: surest(own) for uid, own in truths.items()}


def outdated_outcomes(session: Session) -> int:
    """How many studies have had their patient corrected since their outcome was imported."""
    studies = select(func.count(ClinicalOutcome.study_uid.distinct())).join(Study)
    return session.scalar(studies.where(Study.patient_id != ClinicalOutcome.patient_id)) or 0

"""A case's findings as rows of the log, which `v_findings` shows and the searches use."""

from dicom_node.results.assignment import CALIBRE, LONG_AXIS, Assignment, Subject
from dicom_node.triage.conclusion import Conclusion, Finding
from dicom_node.triage.verdicts import Diagnosis, proposal
from storage.tables.cases import CaseFinding


def finding_rows(assignment: Assignment, conclusion: Conclusion | None) -> list[CaseFinding]:
    """Only a closed case has a conclusion, so no row can unblind a second reader."""
    if conclusion is None:
        rows = [_proposed(subject) for subject in assignment.subjects]
    else:
        rows = [_signed(finding) for finding in conclusion.findings]
    # An unmarked gland is a finding only if its readers saw something in it.
    nothing = (None, Diagnosis.NO_LESION)
    return [row for row in rows if row.ai_diagnosis or row.final_diagnosis not in nothing]


def _size_mm(subject: Subject) -> float | None:
    return subject.measurements.get(CALIBRE if subject.kind == "duct" else LONG_AXIS)


def _proposed(subject: Subject) -> CaseFinding:
    """Every column is set, since the row may replace one that had other values."""
    is_the_nodes = subject.kind not in ("unmarked", "added")
    verdict, classification = proposal(subject), subject.classification
    return CaseFinding(
        label=subject.label,
        kind=subject.kind,
        ai_diagnosis=verdict.diagnosis if is_the_nodes else None,
        ai_grade=verdict.grade,
        ai_size_mm=_size_mm(subject) if is_the_nodes else None,
        class_validated=classification.validated if classification else None,
        final_diagnosis=None,
        final_grade=None,
        final_size_mm=None,
    )


def _signed(finding: Finding) -> CaseFinding:
    row, verdict = _proposed(finding.proposed), finding.verdict
    row.final_diagnosis, row.final_grade = verdict.diagnosis, verdict.grade
    if verdict.diagnosis != Diagnosis.NO_LESION:
        row.final_size_mm = _size_mm(finding.corrected)
    return row

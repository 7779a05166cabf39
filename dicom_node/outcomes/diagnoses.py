"""A proven diagnosis, and the ways in which a table may spell it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from dicom_node.triage.verdicts import MUCINOUS, Diagnosis
from pipelines.clinical.pathology import GRADE_SPELLINGS, NEOPLASM_SPELLINGS
from pipelines.tables import TableRow, folded

BENIGN = "benign"  # no tumour, though there may be something to see


class Basis(StrEnum):
    """The surest first."""

    PATHOLOGY = "pathology"
    FOLLOW_UP = "follow-up"
    NOT_STATED = "not stated"
    READERS = "signed readings"  # never imported


@dataclass(frozen=True)
class Truth:
    """Of one lesion, or of the study if it names none."""

    diagnosis: str  # a reader's `Diagnosis`, or `BENIGN`
    grade: str | None = None
    basis: Basis = Basis.NOT_STATED
    lesion: str = ""
    size_mm: float | None = None
    patient_id: str = ""  # as the table gave it, for a scan that names no patient
    is_relabelled: bool = False  # a later analysis may have given `lesion` to another lesion

    def __str__(self) -> str:
        return f"{self.diagnosis}, {self.grade}" if self.grade else self.diagnosis


_BASES = {
    Basis.PATHOLOGY: [
        *("histology", "histopathology", "cytology", "path"),
        *("surgery", "resection", "biopsy", "FNA", "FNB", "EUS-FNA", "EUS-FNB"),
    ],
    Basis.FOLLOW_UP: ["imaging follow-up", "clinical follow-up", "surveillance", "FU"],
    Basis.NOT_STATED: ["unknown"],
}
_DIAGNOSES: dict[str, list[str]] = {
    Diagnosis.NO_LESION: ["normal", "normal pancreas", "healthy"],
    # A negative biopsy or cytology excludes a cancer, not the lesion that was sampled.
    BENIGN: [
        *("no tumour", "no cancer", "negative", "negative for malignancy", "stable"),
        *("pancreatitis", "chronic pancreatitis"),
    ],
    Diagnosis.SOLID: [
        *("solid", "PDAC", "adenocarcinoma", "ductal adenocarcinoma", "pancreatic cancer"),
        *("pancreatic adenocarcinoma", "pancreatic ductal adenocarcinoma"),
        *("acinar cell carcinoma", "metastasis"),
    ],
    Diagnosis.NEUROENDOCRINE: ["neuroendocrine tumour", "NET", "PNET", "PanNET"],
    **NEOPLASM_SPELLINGS,
    Diagnosis.PSEUDOCYST: [],
    Diagnosis.CYST: ["cystic lesion", "simple cyst", "retention cyst"],
    Diagnosis.OTHER: [],
}
_UNDECIDED = {"unknown", "pending", "indeterminate", "inconclusive", "nondiagnostic"}


def _plain(text: str) -> str:
    return folded(text).replace("tumor", "tumour")


_SPELLED: dict[str, tuple[str, str | None]] = {
    _plain(spelling): (str(name), None)
    for name, others in _DIAGNOSES.items()
    for spelling in (name, *others)
} | {
    _plain(spelling): (str(name), grade)
    for name in MUCINOUS
    for grade in ("precancerous", "malignant")
    for noun in (name, *_DIAGNOSES[name])
    for graded in (grade, *GRADE_SPELLINGS[grade])
    for spelling in (f"{noun} {graded}", f"{noun} with {graded}", f"{graded} {noun}")
}


def diagnosis_in(row: TableRow) -> tuple[str, str | None] | None:
    """With its grade, which may be in the same cell. None if the row decides nothing."""
    cell = row["diagnosis"]
    if not (text := _plain(cell.text())) or text in _UNDECIDED:
        return None
    if text not in _SPELLED:
        raise cell.fault(f"{cell.text()[:40]!r} is not one of {', '.join(_DIAGNOSES)}")
    diagnosis, grade = _SPELLED[text]
    apart = row["grade"].choice(GRADE_SPELLINGS) if diagnosis in MUCINOUS else None
    if apart in (None, "unknown"):
        return diagnosis, grade
    if grade not in (None, apart):
        raise row["grade"].fault(f"it is {apart}, but the diagnosis says {grade}")
    return diagnosis, apart


def basis_in(row: TableRow) -> Basis | None:
    return row["basis"].choice(_BASES)


def surest(truths: Iterable[Truth]) -> list[Truth]:
    """Those of a study's best basis, so that a resection outranks the follow-up before it."""
    truths = list(truths)
    best = min((truth.basis for truth in truths), key=list(Basis).index, default=None)
    return [truth for truth in truths if truth.basis == best]

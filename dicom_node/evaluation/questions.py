"""The yes-or-no questions that are scored, and how a diagnosis answers each."""

from collections.abc import Collection, Iterable

from dicom_node.outcomes.diagnoses import BENIGN, Basis, Truth
from dicom_node.triage.detections import DETECTIONS
from dicom_node.triage.verdicts import CYSTIC, MUCINOUS, Diagnosis
from pipelines.pcn.classifiers.tasks import TASKS, Task

CLASSIFICATIONS = {
    f"{task.positive[0].upper()}{task.positive[1:]} or {task.negative}": task for task in TASKS
}
_NO_LESIONS = (Diagnosis.NO_LESION, Diagnosis.DUCT, Diagnosis.OBSTRUCTED)


def answer(question: str, truths: Collection[Truth]) -> bool | None:
    """Of a study. None if its diagnoses leave the question open."""
    if task := CLASSIFICATIONS.get(question):
        return _class_of(task, truths)
    answers = {_presence(truth)[DETECTIONS.index(question)] for truth in truths}
    return True if True in answers else False if answers == {False} else None


def reader_says_yes(question: str, verdicts: Collection[Truth]) -> bool:
    is_unsure = any(verdict.diagnosis == Diagnosis.INDETERMINATE for verdict in verdicts)
    return bool(answer(question, verdicts)) or (is_unsure and question in DETECTIONS)


def classes(truth: Truth) -> frozenset[str]:
    """The classifiers' answers that are true of it; none unless it is one of their four."""
    if truth.diagnosis in MUCINOUS:
        return frozenset(filter(None, (truth.diagnosis, "mucinous", truth.grade)))
    is_known = truth.diagnosis in (Diagnosis.SCN, Diagnosis.SPN)
    return frozenset((truth.diagnosis, "non-mucinous") if is_known else ())


def _class_of(task: Task, truths: Iterable[Truth]) -> bool | None:
    true = {name for truth in truths for name in classes(truth)}
    return True if task.positive in true else False if task.negative in true else None


def _presence(truth: Truth) -> tuple[bool | None, bool | None, bool | None]:
    """In the order of `DETECTIONS`."""
    diagnosis = truth.diagnosis
    if diagnosis in _NO_LESIONS:
        return False, False, False
    if diagnosis == BENIGN:
        return None, False, None
    if diagnosis in (Diagnosis.SOLID, Diagnosis.NEUROENDOCRINE):
        # Readers judge the whole gland, but a biopsy says nothing of a cyst elsewhere.
        return True, True, False if truth.basis == Basis.READERS else None
    if diagnosis in CYSTIC:
        may_be_solid = diagnosis == Diagnosis.SPN or truth.grade == "malignant"
        return True, None if may_be_solid else False, True
    return True, None, None

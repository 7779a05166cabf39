"""Whether the node found a lesion in a study: yes, no, or not assessed."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import PipelineResult
from dicom_node.triage.lanes import SEEKERS
from pipelines.catalogue import modality_of

LESION, SOLID, CYST = DETECTIONS = ("Any lesion", "Solid tumour", "Cyst")
# The kinds of lesion by which the node says yes. An indeterminate one may be either.
KINDS = {
    LESION: {"solid", "indeterminate", "cystic", "cystic on MR"},
    SOLID: {"solid", "indeterminate"},
    CYST: {"indeterminate", "cystic", "cystic on MR"},
}
_SEEKS = {"pdac": SOLID, "pcn": CYST, "adpkd": CYST}


class StudyPrediction(NamedTuple):
    lane: str
    score: float | None
    kinds: Collection[str]  # of the lesions that it found
    searched: Collection[str]  # the questions for which the whole gland was assessed

    def says(self, question: str) -> bool | None:
        """None if it was not assessed."""
        if not KINDS[question].isdisjoint(self.kinds):
            return True
        return False if question in self.searched else None


def prediction_of(assignment: Assignment, searched: Collection[str]) -> StudyPrediction:
    kinds = {subject.kind for subject in assignment.subjects}
    return StudyPrediction(assignment.lane, assignment.score, kinds, searched)


def searched_in(results: Mapping[str, PipelineResult]) -> set[str]:
    """Any lesion is excluded only if each search of the assessed modalities covered the gland."""
    assessed = {name: result for name, result in results.items() if result.is_assessed}
    modalities = set(map(modality_of, assessed))
    due = [name for name, (modality, _) in SEEKERS.items() if modality in modalities]
    whole = [name for name in due if name in assessed and not assessed[name].concerns.doubts]
    return {_SEEKS[name] for name in whole} | ({LESION} if due and whole == due else set())

"""What is known of each study, whether it comes from the log or from a cohort's tables."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dicom_node.evaluation.questions import answer
from dicom_node.outcomes.diagnoses import Truth
from dicom_node.outcomes.matching import StudyRef
from dicom_node.results.study_result import Acquisition
from dicom_node.triage.detections import KINDS, StudyPrediction
from pipelines.tables import folded_id
from storage.identity import is_placeholder

NOBODY = "nobody"  # in place of a basis


def candidate_name(model: str, role: str) -> str:
    return f"{model} as {role}"


class PredictedLesion(NamedTuple):
    label: str
    kind: str
    long_axis_mm: float | None
    features: Mapping[str, float | None]  # what the cyst classifiers take


class BlindReading(NamedTuple):
    """A first or second reading of a closed case, before any correction."""

    reader: str
    reader_key: str
    verdicts: list[Truth]


class ClassPair(NamedTuple):
    """What two said of one finding. The AI has no name, and is the second."""

    names: tuple[str, str | None]
    classes: tuple[str, str]


@dataclass(frozen=True)
class SignedCase:
    verdicts: list[Truth]  # as they were signed
    readings: list[BlindReading]
    pairs: list[ClassPair]
    readings_used: int
    readings_saved: int
    was_arbitrated: bool


@dataclass(frozen=True, eq=False)
class Observation:
    study: StudyRef
    prediction: StudyPrediction
    lesions: list[PredictedLesion]
    models: Sequence[str]  # each as its name and version
    acquisition: Acquisition
    truths: list[Truth]  # all on one basis; none if nobody verified it
    case: SignedCase | None = None
    dice: Mapping[str, float] = field(default_factory=dict)  # by structure
    shadows: Mapping[str, StudyPrediction] = field(default_factory=dict)  # by candidate
    aliases: frozenset[str] = frozenset()  # all of the patient's folded IDs, if there are several

    @cached_property
    def patient_id(self) -> str:
        """Folded. Empty if neither the scan nor its outcome names the patient."""
        own = [self.study.patient_id]
        given = [truth.patient_id for truth in self.truths]
        named = given + own if self.study.is_named_by_file else own + given
        return next((folded_id(each) for each in named if not is_placeholder(each)), "")

    @cached_property
    def patient(self) -> str:
        """The same for all studies of one patient."""
        own = min(self.aliases, default=self.patient_id)
        return own or self.study.study_uid

    @cached_property
    def names(self) -> set[str]:
        """All that a model's training may have called the patient."""
        names = {self.patient_id, folded_id(self.study.patient_id), *self.aliases}
        if self.study.is_named_by_file:  # a dataset's files add a scan's and a channel's number
            names |= {folded_id(self.study.patient_id.rsplit("_", n)[0]) for n in (1, 2)}
        return names - {""}

    @property
    def basis(self) -> str:
        return self.truths[0].basis if self.truths else NOBODY

    @cached_property
    def diagnoses(self) -> str:
        return "; ".join(dict.fromkeys(map(str, self.truths)))

    def size_mm(self, question: str) -> float | None:
        """Of the largest lesion that the question is about: by the truth, readers or the node."""
        for truths in (self.truths, self.case.verdicts if self.case else ()):
            if sizes := [t.size_mm for t in truths if t.size_mm and answer(question, [t])]:
                return max(sizes)
        found = (each.long_axis_mm for each in self.lesions if each.kind in KINDS[question])
        return max(filter(None, found), default=None)


@dataclass
class SiteRecords:
    source: str
    observations: list[Observation] = field(default_factory=list)  # in the order of analysis
    studies: list[StudyRef] = field(default_factory=list)  # all that a table's row may mean
    merged_ids: Mapping[str, Collection[str]] = field(default_factory=dict)  # as in `StudyIndex`
    unverified: Counter[str] = field(default_factory=Counter)  # the other studies, by lane
    left_out: Counter[str] = field(default_factory=Counter)  # by the reason
    cautions: list[str] = field(default_factory=list)

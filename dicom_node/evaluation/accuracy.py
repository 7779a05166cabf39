"""Answers against the truth, as figures whose intervals allow for several studies of a patient."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dicom_node.evaluation.observations import Observation
from dicom_node.evaluation.questions import answer
from dicom_node.triage.detections import SOLID
from pipelines.geometry.volume import Array
from pipelines.training.metrics import Estimate
from pipelines.training.pcn.statistics import delong

CALIBRATION_BINS = 10


class Decided(NamedTuple):
    """One answer to one question, on a study or a lesion whose truth decides it."""

    observation: Observation
    truth: bool
    said: bool | None  # None: not assessed
    score: float | None = None
    size_mm: float | None = None


class CalibrationBin(NamedTuple):
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class Accuracy:
    """What was not assessed enters no figure."""

    every: Sequence[Decided]

    @cached_property
    def _cells(self) -> dict[tuple[bool, bool | None], list[Decided]]:
        cells = defaultdict(list)
        for each in self.every:
            cells[each.truth, each.said].append(each)
        return cells

    def where(self, truth: bool, said: bool | None) -> list[Decided]:
        return self._cells[truth, said]

    @cached_property
    def assessed(self) -> list[Decided]:
        return [each for each in self.every if each.said is not None]

    @property
    def not_assessed(self) -> list[Decided]:
        return self.where(True, None) + self.where(False, None)

    @cached_property
    def patients(self) -> int:
        return len({each.observation.patient for each in self.assessed})

    @cached_property
    def sensitivity(self) -> Estimate | None:
        return _fraction(self.where(True, True), self.where(True, False))

    @cached_property
    def specificity(self) -> Estimate | None:
        return _fraction(self.where(False, False), self.where(False, True))

    @cached_property
    def ppv(self) -> Estimate | None:
        return _fraction(self.where(True, True), self.where(False, True))

    @cached_property
    def scored(self) -> tuple[Array, Array, Array]:
        """Scores, truths and the patients' numbers, which sort much faster than their IDs."""
        scored = [each for each in self.assessed if each.score is not None]
        numbers: dict[str, int] = {}
        return (
            np.array([each.score for each in scored], float),
            np.array([each.truth for each in scored], bool),
            np.array(
                [numbers.setdefault(each.observation.patient, len(numbers)) for each in scored], int
            ),
        )

    @cached_property
    def auc(self) -> Estimate | None:
        """None without two patients on each side."""
        _, truth, patients = self.scored
        if min(len(np.unique(patients[side])) for side in (truth, ~truth)) < 2:
            return None
        auc = delong(*self.scored)
        # Where the scores part the classes fully, DeLong's variance is 0, which is no certainty.
        return auc if len(set(auc.interval or ())) > 1 else replace(auc, interval=None)

    @property
    def brier(self) -> float:
        scores, truth, _ = self.scored
        return float(np.mean((scores - truth) ** 2))

    @property
    def calibration(self) -> list[CalibrationBin]:
        """In tenths of the score, without the empty ones."""
        scores, truth, patients = self.scored
        bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], scores)
        return [
            CalibrationBin(float(scores[own].mean()), observed)
            for own in (bins == number for number in np.unique(bins))
            if (observed := Estimate.proportion(truth[own], patients[own]))
        ]


def _fraction(right: list[Decided], wrong: list[Decided]) -> Estimate | None:
    outcomes = [True] * len(right) + [False] * len(wrong)
    return Estimate.proportion(outcomes, [each.observation.patient for each in right + wrong])


def detection(
    question: str, observations: Iterable[Observation], candidate: str | None = None
) -> Accuracy:
    """Of the models in use, or of a candidate. By study, so a hit may be at the wrong place."""
    decided = []
    for each in observations:
        if (truth := answer(question, each.truths)) is not None:
            prediction = each.shadows[candidate] if candidate else each.prediction
            score = prediction.score if question == SOLID else None
            size_mm = each.size_mm(question)
            decided.append(Decided(each, truth, prediction.says(question), score, size_mm))
    return Accuracy(decided)


def mean_dice(structure: str, observations: Iterable[Observation]) -> Estimate | None:
    """Each patient counts once."""
    by_patient = defaultdict(list)
    for each in observations:
        if structure in each.dice:
            by_patient[each.patient].append(each.dice[structure])
    return Estimate.mean([float(np.mean(own)) for own in by_patient.values()])

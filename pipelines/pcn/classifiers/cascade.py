"""The four classifiers as one model: mucinous or not, then the grade and the diagnosis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError
from scipy.special import expit, logit

from pipelines.clinical.concerns import Answer, Classification, CystClass, Diagnosis, Weight
from pipelines.errors import as_input_error
from pipelines.findings import ModelId
from pipelines.geometry.volume import Array
from pipelines.models.folder import CLASSIFIERS, Card, content_version, read_card, write_card
from pipelines.pcn.classifiers.bayes import NaiveBayes
from pipelines.pcn.classifiers.fitted import Logistic, Stored, Trees
from pipelines.pcn.classifiers.tasks import INPUTS, IPMN, MALIGNANT, MUCINOUS, SPN, Task

if TYPE_CHECKING:
    from pipelines.inference.device import Compute

ROLE = "pcn"
NEAR_LOG_ODDS = 0.5  # around a threshold of 0.5, that is from 0.38 to 0.62

Values = Mapping[str, float | None]
Classifier = Annotated[Logistic | Trees | NaiveBayes, Field(discriminator="kind")]


class Seen(Stored):
    """Salted digests by which a patient of the training table is known again."""

    salt: str = ""
    digests: list[str] = []


class Contents(Stored):
    """Of `classifiers.json`."""

    format: Literal[1] = 1
    tasks: list[Classifier] = Field(min_length=4, max_length=4)
    seen: Seen = Seen()

    def of(self, task: Task) -> Classifier:
        return self.tasks[task.number - 1]

    def save(self, folder: Path, card: Card) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CLASSIFIERS).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
        write_card(folder, card.model_copy(update={"version": content_version(folder, ROLE)}))


def matrix(keys: Sequence[str], lesions: Sequence[Values]) -> Array:
    """A row for each lesion, with NaN for what is missing."""
    rows = np.array([[values.get(key) for key in keys] for values in lesions], dtype=float)
    return np.where(np.isfinite(rows), rows, np.nan).reshape(len(lesions), len(keys))


@dataclass(frozen=True)
class Classifiers:
    card: Card
    contents: Contents

    @staticmethod
    def load(folder: Path, compute: Compute | None = None) -> Classifiers:
        """They always run on the CPU."""
        card = read_card(folder, ROLE)
        with as_input_error(f"{folder / CLASSIFIERS} is not valid", ValidationError):
            contents = Contents.model_validate_json((folder / CLASSIFIERS).read_bytes())
        return Classifiers(card, contents)

    @property
    def id(self) -> ModelId:
        return self.card.id

    def classify(self, values: Values) -> Classification:
        """`values` has `age_years`, `sex_female` and the features. None is missing."""
        answers = [self._answer(MUCINOUS, values)]
        cyst_class: CystClass
        diagnosis: Diagnosis
        if _is_positive(answers[0]):
            answers += [self._answer(MALIGNANT, values), self._answer(IPMN, values)]
            cyst_class = "malignant" if _is_positive(answers[1]) else "precancerous"
            diagnosis = "IPMN" if _is_positive(answers[2]) else "MCN"
        else:
            answers += [self._answer(SPN, values)]
            cyst_class, diagnosis = "non-mucinous", "SPN" if _is_positive(answers[1]) else "SCN"
        return Classification(
            cyst_class=cyst_class,
            diagnosis=diagnosis,
            answers=answers,
            near_threshold=any(map(_is_near, answers)),
            validated=self.card.is_validated,
            model=str(self.id),
        )

    def are_malignant(self, lesions: Sequence[Values]) -> Array:
        """Which of them `classify` calls malignant, all at once."""
        answers = [
            expit(each.weigh(matrix(each.keys, lesions))[0]) >= each.threshold
            for each in map(self.contents.of, (MUCINOUS, MALIGNANT))
        ]
        return np.asarray(np.logical_and(*answers))

    def _answer(self, task: Task, values: Values) -> Answer:
        classifier = self.contents.of(task)
        row = matrix(classifier.keys, [values])
        log_odds, contributions = classifier.weigh(row)
        weights = [
            Weight(
                feature=key,
                title=INPUTS[key].title,
                value=None if np.isnan(value) else value,
                unit=INPUTS[key].unit,
                log_odds=contribution,
            )
            for key, value, contribution in zip(
                classifier.keys, row[0], contributions[0], strict=True
            )
        ]
        return Answer(
            task=task.number,
            positive=task.positive,
            negative=task.negative,
            probability=expit(log_odds[0]),
            threshold=classifier.threshold,
            weighed=sorted(weights, key=lambda weight: -abs(weight.log_odds)),
            missing=[weight.title for weight in weights if weight.value is None],
        )


def _is_positive(answer: Answer) -> bool:
    return answer.probability >= answer.threshold


def _is_near(answer: Answer) -> bool:
    """An answer from no measured value rests on the prevalence in training, and counts as near."""
    if all(weight.value is None for weight in answer.weighed):
        return True
    return bool(abs(logit(answer.probability) - logit(answer.threshold)) < NEAR_LOG_ODDS)

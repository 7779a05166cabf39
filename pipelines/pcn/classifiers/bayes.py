"""A classifier that needs no table: naive Bayes over what is published of each kind of cyst."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from pipelines.geometry.volume import Array
from pipelines.pcn.classifiers.fitted import Key, Positive, Probability, Stored


class Sign(Stored):
    """Present if the feature reaches the cut."""

    key: Key
    cut: float
    shares: dict[str, Probability]  # by group: the fraction of its patients with the sign

    def log_likelihood(self, values: Array, group: str) -> Array:
        frequency = self.shares[group]
        return np.log(np.where(values >= self.cut, frequency, 1 - frequency))


class Measure(Stored):
    """Normal in each group, with one spread for all."""

    key: Key
    sd: Positive
    means: dict[str, float]

    def log_likelihood(self, values: Array, group: str) -> Array:
        return np.asarray(-0.5 * ((values - self.means[group]) / self.sd) ** 2)


class NaiveBayes(Stored):
    kind: Literal["naive Bayes"] = "naive Bayes"
    threshold: Probability
    # The groups that make up each answer, with their numbers of patients.
    positive: dict[str, Positive] = Field(min_length=1)
    negative: dict[str, Positive] = Field(min_length=1)
    evidence: list[Sign | Measure] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for each in self.evidence:
            figures = each.shares if isinstance(each, Sign) else each.means
            if set(figures) != {*self.positive, *self.negative}:
                raise ValueError(f"{each.key} needs a figure for each group")
        return self

    @property
    def keys(self) -> list[str]:
        return [each.key for each in self.evidence]

    def weigh(self, values: Array) -> tuple[Array, Array]:
        """Each lesion's log odds, and how much lower they would be without each feature."""
        log_odds, left_out = self._log_odds(values), np.eye(len(self.evidence), dtype=bool)
        without = [self._log_odds(np.where(one, np.nan, values)) for one in left_out]
        return log_odds, np.transpose(log_odds - without)

    def _log_odds(self, values: Array) -> Array:
        def log_weight(group: str, patients: float) -> Array:
            known = (
                np.where(np.isnan(column), 0, each.log_likelihood(column, group))
                for each, column in zip(self.evidence, values.T, strict=True)
            )
            return np.asarray(np.log(patients) + sum(known))

        positive, negative = (
            np.logaddexp.reduce([log_weight(*group) for group in groups.items()])
            for groups in (self.positive, self.negative)
        )
        return np.asarray(positive - negative)

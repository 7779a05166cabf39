"""The naive Bayes map: which part a voxel belongs to, from how far along the gland it lies."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel
from scipy.special import softmax

from pipelines.geometry.volume import Array
from pipelines.gland.course import Course
from pipelines.subregion.parts import NAMES

# The map is multiplied with the U-Net's, so a zero here could never be overruled.
FLOOR = 1e-3


class BayesMap(BaseModel):
    """A Gaussian for each part (rows) and for alpha and beta (columns); priors are equal."""

    means: list[tuple[float, float]]
    deviations: list[tuple[float, float]]

    @staticmethod
    def fit(labelled: Iterable[tuple[Course, Array]]) -> BayesMap:
        rows = np.concatenate(
            [np.stack([c.alpha, c.beta, labels], axis=-1)[c.inside] for c, labels in labelled]
        )
        parts = [rows[rows[:, 2] == part, :2] for part in NAMES]
        return BayesMap(
            means=[part.mean(axis=0).round(4).tolist() for part in parts],
            deviations=[part.std(axis=0).round(4).tolist() for part in parts],
        )

    def map(self, course: Course) -> Array:
        log_likelihoods = [
            _log_density(course.alpha, mean[0], deviation[0])
            + _log_density(course.beta, mean[1], deviation[1])
            for mean, deviation in zip(self.means, self.deviations, strict=True)
        ]
        probabilities = softmax(np.stack(log_likelihoods), axis=0)
        return np.asarray(probabilities * (1 - 3 * FLOOR) + FLOOR, np.float32)


def _log_density(values: Array, mean: float, deviation: float) -> Array:
    """Of a normal distribution, but for a constant."""
    return np.asarray(-(((values - mean) / deviation) ** 2) / 2 - np.log(deviation))

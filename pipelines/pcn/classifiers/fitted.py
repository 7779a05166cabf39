"""A classifier that was fitted to a table, as data: a logistic regression or boosted trees."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from pipelines.geometry.volume import Array
from pipelines.pcn.classifiers.tasks import INPUTS

if TYPE_CHECKING:
    from xgboost import Booster


def _known(key: str) -> str:
    if key not in INPUTS:
        raise ValueError(f"there is no feature '{key}'")
    return key


Key = Annotated[str, AfterValidator(_known)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Column(Stored):
    """One feature as it was in training. Values beyond its range count as the range's end."""

    key: Key
    fill: float  # stands in for a missing value
    least: float
    most: float
    mean: float
    sd: Positive


def standardised(columns: Sequence[Column], values: Array) -> Array:
    """`values` has a row for each lesion and these columns, with NaN for what is missing."""
    fill, least, most, mean, sd = np.transpose(
        [(c.fill, c.least, c.most, c.mean, c.sd) for c in columns]
    )
    return np.asarray((np.where(np.isnan(values), fill, values).clip(least, most) - mean) / sd)


class Fitted(Stored):
    columns: list[Column] = Field(min_length=1)
    threshold: Probability = 0.5
    # Platt's calibration, of the log odds.
    slope: Positive = 1
    offset: float = 0

    @property
    def keys(self) -> list[str]:
        return [column.key for column in self.columns]

    def weigh(self, values: Array) -> tuple[Array, Array]:
        """Each lesion's log odds, and each feature's contribution to them."""
        base, contributions = self._parts(standardised(self.columns, values))
        return self.slope * (
            base + contributions.sum(axis=1)
        ) + self.offset, self.slope * contributions

    def _parts(self, scores: Array) -> tuple[Array | float, Array]:
        raise NotImplementedError


class Logistic(Fitted):
    kind: Literal["logistic regression"] = "logistic regression"
    intercept: float
    coefficients: list[float]  # for one standard deviation of each column

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.coefficients) != len(self.columns):
            raise ValueError("there must be one coefficient for each column")
        return self

    def _parts(self, scores: Array) -> tuple[float, Array]:
        return self.intercept, scores * self.coefficients


class Trees(Fitted):
    kind: Literal["XGBoost"] = "XGBoost"
    trees: dict[str, Any]  # XGBoost's own JSON

    @cached_property
    def booster(self) -> Booster:
        from xgboost import Booster

        return Booster({"nthread": 1}, model_file=bytearray(json.dumps(self.trees).encode()))

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.booster.num_features() != len(self.columns):
            raise ValueError("the trees are for other columns")
        return self

    def _parts(self, scores: Array) -> tuple[Array, Array]:
        from xgboost import DMatrix

        shap = self.booster.predict(DMatrix(scores, nthread=1), pred_contribs=True).astype(float)
        return shap[:, -1], shap[:, :-1]

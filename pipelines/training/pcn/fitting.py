"""Fitting one task. Whatever is learned from data is learned in `fit`, so that it can be nested."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from pipelines.errors import InputError
from pipelines.geometry.volume import Array
from pipelines.pcn.classifiers.cascade import matrix
from pipelines.pcn.classifiers.fitted import Column, Logistic, Trees, standardised
from pipelines.pcn.classifiers.tasks import MALIGNANT, Task
from pipelines.training.pcn.cohort import LesionRecord
from pipelines.training.pcn.statistics import log_loss, mrmr, platt

OUTER_FOLDS, INNER_FOLDS = 5, 3
# The settings that the inner folds choose from.
INVERSE_PENALTIES = (0.03, 0.3, 3.0)
DEPTHS_AND_ROUNDS = ((1, 60), (2, 30), (3, 60))
MIN_SLOPE = 0.05  # calibration may flatten a classifier, but never inverts it
_OF_THE_DUCT = ("duct_head_mm", "duct_body_mm", "duct_tail_mm", "duct_widest_mm", "duct_ml")


@dataclass(frozen=True)
class TaskTable:
    task: Task
    keys: Sequence[str]  # the features to choose from
    values: Array
    truth: Array
    patients: Array

    @staticmethod
    def of(task: Task, keys: Sequence[str], cases: Sequence[LesionRecord]) -> "TaskTable":
        return TaskTable(
            task,
            keys,
            matrix(keys, [case.values for case in cases]),
            np.array([task.positive in case.answers for case in cases], dtype=bool),
            np.array([case.patient for case in cases]),
        )

    def __getitem__(self, rows: Array) -> "TaskTable":
        return TaskTable(
            self.task, self.keys, self.values[rows], self.truth[rows], self.patients[rows]
        )

    def only(self, keys: Sequence[str]) -> Array:
        return self.values[:, [self.keys.index(key) for key in keys]]

    def folds(self, count: int, seed: int) -> Iterator[Array]:
        """Which rows each holds out: whole patients, stratified by the rarer class."""
        names, owner = np.unique(self.patients, return_inverse=True)
        sides = [np.isin(names, self.patients[self.truth == side]) for side in (True, False)]
        splits = StratifiedKFold(count, shuffle=True, random_state=seed)
        for _, held in splits.split(names, min(sides, key=np.count_nonzero)):
            yield np.isin(owner, held)


def fit(sample: TaskTable, seed: int) -> Logistic | Trees:
    """The inner folds choose the settings, and their held-out scores calibrate the result."""
    held_out: dict[int, Array] = {}
    for held in sample.folds(INNER_FOLDS, seed):
        for index, make in enumerate(_candidates(sample[~held])):
            model = make()
            scores = held_out.setdefault(index, np.empty(len(held)))
            scores[held] = model.weigh(sample[held].only(model.keys))[0]
    best = min(held_out, key=lambda index: log_loss(held_out[index], sample.truth))
    slope, offset = platt(held_out[best], sample.truth, MIN_SLOPE)
    threshold = sample.task.threshold(float(sample.truth.mean()))
    calibration = {"slope": slope, "offset": offset, "threshold": threshold}
    return _candidates(sample)[best]().model_copy(update=calibration)


def cross_validate(sample: TaskTable, seed: int) -> tuple[Array, Array]:
    """Each lesion's log odds and threshold, by a model that never saw its patient."""
    log_odds, thresholds = np.empty((2, len(sample.truth)))
    for held in sample.folds(OUTER_FOLDS, seed):
        model = fit(sample[~held], seed)
        log_odds[held] = model.weigh(sample[held].only(model.keys))[0]
        thresholds[held] = model.threshold
    return log_odds, thresholds


def _candidates(sample: TaskTable) -> list[Callable[[], Logistic | Trees]]:
    """A way to fit for each setting, on as many features as the paper has for the task."""
    columns, count = _columns(sample), len(sample.task.paper_features)
    scores, truth = standardised(columns, sample.only([c.key for c in columns])), sample.truth
    chosen = list(range(len(columns)))
    if len(columns) > count and sample.task == MALIGNANT:
        shap = _trees(columns, scores, truth, 2, 30).weigh(sample.only([c.key for c in columns]))[1]
        chosen = np.argsort(-np.abs(shap).mean(axis=0), kind="stable")[:count].tolist()
    elif len(columns) > count:
        chosen = mrmr(scores, truth, count)
    given = [columns[index] for index in chosen], scores[:, chosen], truth
    if sample.task == MALIGNANT:
        return [partial(_trees, *given, *setting) for setting in DEPTHS_AND_ROUNDS]
    return [partial(_logistic, *given, setting) for setting in INVERSE_PENALTIES]


def _columns(sample: TaskTable) -> list[Column]:
    """Those that vary."""
    columns = []
    for key, values in zip(sample.keys, sample.values.T, strict=True):
        if not (known := ~np.isnan(values)).any():
            continue
        # A duct that was not segmented is mostly a thin one, unlike the median of those that were.
        fill = 0 if key in _OF_THE_DUCT else np.median(values[known])
        filled = np.where(known, values, fill)
        ordered, ends = np.sort(filled), len(filled) // 100
        if (least := ordered[ends]) < (most := ordered[-1 - ends]):
            filled = filled.clip(least, most)
            mean, sd = filled.mean(), filled.std()
            columns.append(Column(key=key, fill=fill, least=least, most=most, mean=mean, sd=sd))
    if not columns:
        raise InputError(f"no feature varies among the lesions for {sample.task}")
    return columns


def _logistic(columns: list[Column], scores: Array, truth: Array, inverse: float) -> Logistic:
    found = LogisticRegression(C=inverse, solver="newton-cholesky").fit(scores, truth)
    return Logistic(
        columns=columns, intercept=found.intercept_[0], coefficients=found.coef_[0].tolist()
    )


def _trees(columns: list[Column], scores: Array, truth: Array, depth: int, rounds: int) -> Trees:
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.15, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(scores, truth, nthread=1), rounds)
    return Trees(columns=columns, trees=json.loads(booster.save_raw("json")))

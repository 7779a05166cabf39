"""Fitting how the lesion models' probabilities are combined, and their thresholds.

Only validation cases take part, never test cases.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid, Mask, Volume
from pipelines.gland.model import Gland
from pipelines.inference.plan import Detection, Evidence, OperatingPoint
from pipelines.inference.segmenter import StructureMaps
from pipelines.lesions.candidates import Candidate, find_candidates, log_odds
from pipelines.lesions.ducts import Ducts
from pipelines.lesions.examination import read_maps
from pipelines.lesions.kinds import ROLE as KIND_ROLE
from pipelines.lesions.kinds import KindPlan
from pipelines.lesions.maps import Maps
from pipelines.lesions.sources import CYST_ROLE, SOLID_ROLE, STRUCTURES, combined
from pipelines.models.folder import (
    SEGMENTER,
    Figures,
    Plans,
    read_card,
    read_plan,
    rewrite_plan,
    write_card,
)
from pipelines.progress import Progress
from pipelines.training.cases import TrainingCase
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.lesions.evaluate import MIN_DICE, KindEvidence, kind_evidence
from pipelines.training.lesions.held_out import HeldOutScan, Origin, Reference, held_out_scans
from pipelines.training.lineage import with_cases
from pipelines.training.matching import Matching
from pipelines.training.runs import ScoreTable

WEIGHTS, LEVELS = (1.0, 2.0, 0.5), (0.5, 0.4, 0.3, 0.2)  # of equals, the first is taken
MIN_DICE_GAIN = 0.02  # unequal weights must gain this much, as they let one model decide alone
# The specificity on healthy scans, and where the threshold lies between two of their scores.
SPECIFICITIES: dict[OperatingPoint, tuple[float, float]] = {
    "sensitive": (0.8, 0.5),
    "balanced": (0.95, 0.05),
    "specific": (1.0, 0.5),
}
MIN_THRESHOLD, MAX_THRESHOLD = 0.05, 0.98
MIN_EXAMPLES = 5  # of each class, for a regression
# There are few validation cases, so each regression is shrunk towards prior weights.
PENALTY = 1.0
PRIOR_SCORE: dict[Evidence, float] = {
    "bias": 0,
    "confidence": 1,
    "cystic": 0,
    "size": 0,
    "darkness": 0,
    "obstruction": 0,
}
GROSS_ERROR_MM = 4.0  # a larger one is a lobe that was missed, which no threshold corrects
MAX_INDETERMINATE = 0.07


@dataclass(frozen=True)
class KeptMaps:
    """As much of one model's maps as finding lesions takes."""

    probabilities: dict[str, Array]
    grid: Grid

    @staticmethod
    def on(disk: DiskArrays, maps: StructureMaps) -> KeptMaps:
        known = (name for name in STRUCTURES if name in maps.names)
        return KeptMaps({name: disk.keep(maps.of(name)) for name in known}, maps.grid)

    @property
    def names(self) -> Collection[str]:
        return self.probabilities.keys()

    def of(self, structure: str) -> Array:
        return self.probabilities[structure]


@dataclass(frozen=True)
class Predictions:
    """Each model's maps of one scan. Its arrays are on disk.

    A mask remembers its voxels' indices once they are asked for, so only copies are measured.
    """

    each: list[KeptMaps]
    gland: Mask
    volume: Volume
    references: list[Reference]
    resampled: list[Mask]  # the references, on the grid of the maps
    is_healthy: bool
    has_other_lesions: bool  # than its references
    is_obstructed: bool

    def maps(self, weights: Sequence[float]) -> Maps:
        means = combined(self.each, weights)
        return Maps(means, self.each[0].grid, replace(self.gland), self.volume)

    def match(self, weights: Sequence[float], level: float) -> tuple[list[Candidate], Matching]:
        candidates = find_candidates(self.maps(weights), level)
        masks = [Mask.of(candidate.voxels, self.each[0].grid) for candidate in candidates]
        return candidates, Matching([replace(each) for each in self.resampled], masks, MIN_DICE)


def calibrate(
    models: Models,
    roles: Collection[str],
    cases: list[TrainingCase],
    copies: int,
    progress: Progress,
    may_miss_more: bool = True,
) -> list[ScoreTable]:
    """Rewrites the plans of the models in these roles, which gives them a new version.

    Unless it `may_miss_more`, the role `pdac` keeps thresholds that mark more of the real lesions.
    """
    scans = held_out_scans(cases, models, copies, 0, progress, matched=False)
    predictions, tables = predict(scans, models, models.folder(min(roles))), []
    if not predictions and set(roles) != {KIND_ROLE}:
        raise InputError("no validation scan says where its lesions are, or that it has none")
    if SOLID_ROLE in roles:
        detection, figures = fit_detection(predictions, models)
        before, after = (
            _real_lesions_marked(predictions, models, each)
            for each in (models.source(SOLID_ROLE).detection, detection)
        )
        if may_miss_more or after >= before:
            models = _with_detection(models, SOLID_ROLE, detection)
            tables.append(ScoreTable(figures))
            tables[-1].record(models.folder(SOLID_ROLE))
        else:
            marks = f"They mark {before} validation lesions, and new ones would mark {after}."
            tables.append(ScoreTable({}, notes=[f"It keeps its thresholds. {marks}"]))
    if CYST_ROLE in roles:
        level = fit_cyst_level(predictions, models)
        detection = models.source(CYST_ROLE).detection.model_copy(update={"outline_at": level})
        models = _with_detection(models, CYST_ROLE, detection)
        tables.append(ScoreTable({}, notes=[f"A cyst's edge lies at a probability of {level}."]))
    if KIND_ROLE in roles:
        evidence = [each for case in cases if (each := kind_evidence(case, models))]
        evidence += kinds_as_found(predictions, models)
        plan = fit_kinds(evidence, models.lesion_kind.plan)
        rewrite_plan(models.folder(KIND_ROLE), plan)
        band = f"{plan.solid_up_to} to {plan.cystic_from}"
        tables.append(ScoreTable({}, notes=[f"Indeterminate: {band}, by {len(evidence)} lesions."]))
    for folder in map(models.folder, roles):
        if (card := read_card(folder)).lineage:
            write_card(folder, card.model_copy(update={"lineage": with_cases(card.lineage, cases)}))
    return tables


def _with_detection(models: Models, role: str, detection: Detection) -> Models:
    plans = read_plan(folder := models.folder(role), Plans).root
    plans[SEGMENTER] = plans[SEGMENTER].model_copy(update={"detection": detection})
    rewrite_plan(folder, Plans(plans))
    return models.using(role, folder)  # loaded afresh


def predict(scans: Iterable[HeldOutScan], models: Models, folder: Path) -> list[Predictions]:
    """They take up disk space in `folder` while they live."""
    predictions, sources, disk = [], models.lesion_sources, DiskArrays(folder)
    for held_out in scans:
        if not isinstance(gland := held_out.scan.gland, Gland) or held_out.case.has_tumour:
            continue
        maps = read_maps(held_out.scan.volume, held_out.scan.segment, gland.mask, sources)
        each = [
            held_out.scan.segment(source.card.id, source.segmenter, gland.mask.bounds, (0, 0))
            for source in sources
        ]
        resampled = [
            Mask.of(interpolate(m.voxels[None], m.grid.crop(m.box), maps.grid)[0] > 0.5, maps.grid)
            for m in (reference.mask for reference in held_out.references)
        ]
        grid = maps.volume.grid
        hu = np.stack([maps.volume.read_slice(index) for index in range(grid.shape[0])])
        predictions.append(
            Predictions(
                [KeptMaps.on(disk, own) for own in each],
                disk.keep_fields(gland.mask),
                Volume.of(disk.keep(hu), grid),
                [r._replace(mask=disk.keep_fields(r.mask)) for r in held_out.references],
                [disk.keep_fields(mask) for mask in resampled],
                held_out.is_healthy,
                held_out.has_other_lesions,
                Ducts.of(maps).is_obstructed,
            )
        )
    return predictions


def fit_detection(predictions: list[Predictions], models: Models) -> tuple[Detection, Figures]:
    """For the model in the role `pdac`, beside the others in use. With figures for its card."""
    others = [source.detection.weight for source in models.lesion_sources[1:]]

    def merit(weight: float, level: float) -> float:
        return _tumour_dice(predictions, [weight, *others], level) - MIN_DICE_GAIN * (weight != 1)

    detection = models.source(SOLID_ROLE).detection
    weight, level = detection.weight, detection.outline_at
    if any(_is_drawn_tumour(reference) for scan in predictions for reference in scan.references):
        weight, level = max(product(WEIGHTS, LEVELS), key=lambda each: merit(*each))
    rows = [
        (list(candidate.evidence(scan.is_obstructed).values()), is_true)
        for scan in predictions
        for candidate, is_true in _examples(scan, _labelled(scan, [weight, *others], level))
    ]
    signs = [
        (0 if key in ("size", "darkness", "obstruction") else None, None) for key in PRIOR_SCORE
    ]
    weights = _regression(rows, list(PRIOR_SCORE.values()), signs)
    score = dict(zip(PRIOR_SCORE, weights, strict=True)) if weights else PRIOR_SCORE
    detection = detection.model_copy(update={"weight": weight, "outline_at": level, "score": score})

    healthy, found = [], []
    for scan in predictions:
        own = _labelled(scan, [weight, *others], level)  # again, as candidates are large to hold
        scored = [(c.score(detection, scan.is_obstructed), hits) for c, hits in own]
        healthy += [max((s for s, _ in scored), default=0.0)] if scan.is_healthy else []
        for number, reference in enumerate(scan.references):
            best = max((s for s, hits in scored if number in hits), default=0.0)
            found.append((reference.origin == Origin.TUMOUR, best))
    thresholds = _thresholds(healthy)
    figures: Figures = {
        f"operating point {point}": {
            "threshold": threshold,
            "cancers marked": _count(s >= threshold for is_cancer, s in found if is_cancer),
            "cysts marked": _count(s >= threshold for is_cancer, s in found if not is_cancer),
            "no tumour, with a lesion": _count(s >= threshold for s in healthy),
        }
        for point, threshold in thresholds.items()
    }
    update = {"least_confidence": thresholds.pop("balanced"), "thresholds": thresholds}
    return detection.model_copy(update=update), figures


def _real_lesions_marked(
    predictions: list[Predictions], models: Models, detection: Detection
) -> int:
    weights = [detection.weight, *(each.detection.weight for each in models.lesion_sources[1:])]
    marked = {
        (index, number)
        for index, scan in enumerate(predictions)
        for candidate, hits in _labelled(scan, weights, detection.outline_at)
        if candidate.score(detection, scan.is_obstructed) >= detection.least_confidence
        for number in hits
        if scan.references[number].origin in (Origin.TUMOUR, Origin.CYST)
    }
    return len(marked)


def _found(
    predictions: list[Predictions], models: Models
) -> Iterator[tuple[Maps, Candidate, Reference]]:
    level = models.source(SOLID_ROLE).detection.outline_at
    weights = [source.detection.weight for source in models.lesion_sources]
    for scan in predictions:
        maps = scan.maps(weights)
        for candidate, hits in _labelled(scan, weights, level):
            yield from ((maps, candidate, scan.references[number]) for number in hits)


def fit_cyst_level(predictions: list[Predictions], models: Models) -> float:
    """The probability at a cyst's edge that gives its long axis with the least error."""
    errors_mm = np.zeros(len(LEVELS))
    for maps, candidate, reference in _found(predictions, models):
        if reference.origin != Origin.TUMOUR and not reference.is_model_labelled:
            masks = [replace(reference.mask), *(candidate.mask(maps, level) for level in LEVELS)]
            true_mm, *own_mm = (slice_axes(mask).long.length_mm for mask in masks)
            errors_mm += np.abs(np.array(own_mm) - true_mm).clip(max=GROSS_ERROR_MM)
    return LEVELS[int(errors_mm.argmin())]


def kinds_as_found(predictions: list[Predictions], models: Models) -> list[KindEvidence]:
    """With the networks' own segmentations, as in use."""
    evidence = []
    for maps, candidate, reference in _found(predictions, models):
        source = models.lesion_sources[-1 if candidate.leans_cystic else 0]
        mask = candidate.mask(maps, source.detection.outline_at)
        if mask.voxels.any():
            own = models.lesion_kind.cystic(maps.volume, mask)
            hu = float(np.median(maps.volume.read(mask.box)[mask.voxels]))
            is_cyst = reference.origin != Origin.TUMOUR
            evidence.append(KindEvidence(is_cyst, own, candidate.cystic, hu))
    return evidence


def _is_drawn_tumour(reference: Reference) -> bool:
    return reference.origin == Origin.TUMOUR and not reference.is_model_labelled


def _tumour_dice(predictions: list[Predictions], weights: list[float], level: float) -> float:
    """The mean, each of the candidate that matches best."""
    dices = [
        dice
        for scan in predictions
        if any(reference.origin == Origin.TUMOUR for reference in scan.references)
        for reference, dice in zip(scan.references, scan.match(weights, level)[1].dice, strict=True)
        if _is_drawn_tumour(reference)
    ]
    return float(np.mean(dices or [0]))


def _labelled(
    scan: Predictions, weights: list[float], level: float
) -> list[tuple[Candidate, list[int]]]:
    """Each candidate, with the references that it finds. One that only touches some is left out."""
    candidates, match = scan.match(weights, level)
    return [
        (candidate, match.hits(number))
        for number, candidate in enumerate(candidates)
        if match.hits(number) or match.is_false_positive[number]
    ]


def _examples(
    scan: Predictions, labelled: list[tuple[Candidate, list[int]]]
) -> list[tuple[Candidate, bool]]:
    """Of a cancer's scan only the likeliest solid candidate counts, as it does for the case score.

    Its other candidates may well be real: a cancer's labels leave out the cysts behind it.
    """
    if scan.has_other_lesions:
        return [(candidate, True) for candidate, hits in labelled if hits]
    if all(reference.origin != Origin.TUMOUR for reference in scan.references):
        return [(candidate, bool(hits)) for candidate, hits in labelled]
    solid = [candidate for candidate, _ in labelled if not candidate.leans_cystic]
    return [(max(solid, key=lambda each: each.confidence), True)] if solid else []


def _regression(
    rows: list[tuple[list[float], bool]],
    prior: list[float],
    bounds: Sequence[tuple[int | None, None]] | None = None,
) -> list[float] | None:
    """Logistic, with balanced class weights. None for too few examples."""
    labels = np.array([answer for _, answer in rows], bool)
    if min(labels.sum(), (~labels).sum()) < MIN_EXAMPLES:
        return None
    signed = np.array([values for values, _ in rows]) * np.where(labels, 1, -1)[:, None]
    counts = np.where(labels, labels.mean(), 1 - labels.mean()) * 2

    def loss(weights: Array) -> float:
        penalty = PENALTY * np.square(weights - prior).sum()
        return float(penalty - (log_expit(signed @ weights) / counts).sum())

    return [round(float(weight), 3) for weight in minimize(loss, prior, bounds=bounds).x]


def _thresholds(healthy: list[float]) -> dict[OperatingPoint, float]:
    """Of four scans or fewer, 80 % is all, and `sensitive` would then lie above `balanced`."""
    thresholds = {point: _threshold(healthy, *wanted) for point, wanted in SPECIFICITIES.items()}
    thresholds["sensitive"] = min(thresholds["sensitive"], thresholds["balanced"])
    return thresholds


def _threshold(healthy: list[float], specificity: float, position: float) -> float:
    if not healthy:
        return Detection().least_confidence
    scores, cleared = [*sorted(healthy), 1.0], ceil(specificity * len(healthy))
    threshold = scores[cleared - 1] + position * (scores[cleared] - scores[cleared - 1])
    return round(float(np.clip(threshold, MIN_THRESHOLD, MAX_THRESHOLD)), 4)


def _count(hits: Iterable[bool]) -> str:
    each = list(hits)
    return f"{sum(each)} of {len(each)}"


def fit_kinds(evidence: list[KindEvidence], plan: KindPlan) -> KindPlan:
    """A cancer called a cyst is the worse mistake, so the band lies mostly on the cystic side."""
    rows = [([log_odds(e.own), log_odds(e.segmenters), 1.0], e.is_cyst) for e in evidence]
    if not (weights := _regression(rows, [0.5, 0.5, 0])):
        return plan
    cystic = expit(np.array([values for values, _ in rows]) @ weights)
    bands = [(0.5 - width / 3, 0.5 + 2 * width / 3) for width in (0.45, 0.3, 0.15, 0)]
    low, high = next(
        band
        for band in bands
        if np.mean((cystic > band[0]) & (cystic < band[1])) <= MAX_INDETERMINATE
    )
    keys = "own_weight", "outliners_weight", "bias", "solid_up_to", "cystic_from"
    return plan.model_copy(
        update=dict(zip(keys, [*weights, round(low, 2), round(high, 2)], strict=True))
    )

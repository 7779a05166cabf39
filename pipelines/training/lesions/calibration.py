"""Fitting how the lesion models' probabilities are combined, and their thresholds.

Only validation cases take part, never test cases.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from pipelines.context import Models
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.gland.model import Gland
from pipelines.inference.plan import Detection, Evidence, OperatingPoint
from pipelines.inference.segmenter import StructureMaps
from pipelines.lesions.candidates import Candidate, find_candidates, log_odds
from pipelines.lesions.ducts import Ducts
from pipelines.lesions.examination import read_maps
from pipelines.lesions.kinds import KindPlan
from pipelines.lesions.maps import Maps
from pipelines.lesions.sources import SOLID_ROLE, combined
from pipelines.models.folder import Figures
from pipelines.training.lesions.evaluate import FOUND_OVER_DICE, KindEvidence
from pipelines.training.lesions.held_out import HeldOutScan, Origin, Reference
from pipelines.training.metrics import dice

WEIGHTS, LEVELS = (1.0, 2.0, 0.5), (0.5, 0.4, 0.3, 0.2)  # of equals, the first is taken
WORTHWHILE_DICE = 0.02  # unequal weights must gain this much, as they let one model decide alone
# The fraction of the healthy scans to clear, and how far on towards the next score to go.
SPECIFICITIES: dict[OperatingPoint, tuple[float, float]] = {
    "sensitive": (0.8, 0.5),
    "balanced": (0.95, 0.05),
    "specific": (1.0, 0.5),
}
MIN_THRESHOLD, MAX_THRESHOLD = 0.05, 0.98
MIN_EXAMPLES = 5  # of each answer, for a regression
# There are few validation cases, so each regression is drawn towards a plain answer.
PENALTY = 1.0
PLAIN_SCORE: dict[Evidence, float] = {
    "bias": 0,
    "confidence": 1,
    "cystic": 0,
    "size": 0,
    "darkness": 0,
    "obstruction": 0,
}
GROSS_ERROR_MM = 4.0  # a larger one is a lobe that was missed, which no level mends
MAX_INDETERMINATE = 0.07


@dataclass(frozen=True)
class Predictions:
    """Each model's maps of one scan, and its references on their grid."""

    each: list[StructureMaps]
    gland: Mask
    volume: Volume
    references: list[tuple[Reference, Array]]
    is_healthy: bool
    is_obstructed: bool

    def maps(self, weights: Sequence[float]) -> Maps:
        return Maps(combined(self.each, weights), self.each[0].grid, self.gland, self.volume)


def read(scans: Iterable[HeldOutScan], models: Models) -> list[Predictions]:
    readings, sources = [], models.lesion_sources
    for held_out in scans:
        if not isinstance(gland := held_out.scan.gland, Gland) or held_out.case.has_tumour:
            continue
        maps = read_maps(held_out.scan.volume, held_out.scan.segment, gland.mask, sources)
        each = [
            held_out.scan.segment(source.card.id, source.segmenter, gland.mask.bounds, (0, 0))
            for source in sources
        ]
        references = [
            (each, interpolate(mask.voxels[None], mask.grid.crop(mask.box), maps.grid)[0] > 0.5)
            for each in held_out.references
            for mask in [each.mask]
        ]
        is_obstructed = Ducts.of(maps).is_obstructed
        readings.append(
            Predictions(
                each, gland.mask, maps.volume, references, held_out.is_healthy, is_obstructed
            )
        )
    return readings


def fit_detection(readings: list[Predictions], models: Models) -> tuple[Detection, Figures]:
    """For the model in the role `pdac`, beside the others in use. With figures for its card."""
    others = [source.detection.weight for source in models.lesion_sources[1:]]

    def merit(weight: float, level: float) -> float:
        return _tumour_dice(readings, [weight, *others], level) - WORTHWHILE_DICE * (weight != 1)

    weight, level = max(product(WEIGHTS, LEVELS), key=lambda each: merit(*each))
    examples = [_labelled(reading, [weight, *others], level) for reading in readings]
    rows = [
        (list(candidate.evidence(reading.is_obstructed).values()), is_true)
        for reading, own in zip(readings, examples, strict=True)
        for candidate, is_true in _answers(reading, own)
    ]
    signs = [
        (0 if key in ("size", "darkness", "obstruction") else None, None) for key in PLAIN_SCORE
    ]
    weights = _regression(rows, list(PLAIN_SCORE.values()), signs)
    score = dict(zip(PLAIN_SCORE, weights, strict=True)) if weights else PLAIN_SCORE
    detection = models.source(SOLID_ROLE).detection.model_copy(
        update={"weight": weight, "outline_at": level, "score": score}
    )

    healthy, found = [], []
    for reading, own in zip(readings, examples, strict=True):
        scored = [(c.score(detection, reading.is_obstructed), hits) for c, hits in own]
        healthy += [max((s for s, _ in scored), default=0.0)] if reading.is_healthy else []
        for number, (reference, _) in enumerate(reading.references):
            best = max((s for s, hits in scored if number in hits), default=0.0)
            found.append((reference.origin == Origin.TUMOUR, best))
    thresholds = {point: _threshold(healthy, *wanted) for point, wanted in SPECIFICITIES.items()}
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


def _found(
    readings: list[Predictions], models: Models
) -> Iterator[tuple[Maps, Candidate, Reference]]:
    level = models.source(SOLID_ROLE).detection.outline_at
    weights = [source.detection.weight for source in models.lesion_sources]
    for reading in readings:
        maps = reading.maps(weights)
        for candidate, hits in _labelled(reading, weights, level):
            yield from ((maps, candidate, reading.references[number][0]) for number in hits)


def fit_cyst_level(readings: list[Predictions], models: Models) -> float:
    """The probability at a cyst's edge that gives its long axis with the least error."""
    errors_mm = np.zeros(len(LEVELS))
    for maps, candidate, reference in _found(readings, models):
        if reference.origin != Origin.TUMOUR:
            masks = [reference.mask, *(candidate.mask(maps, level) for level in LEVELS)]
            true_mm, *own_mm = (slice_axes(mask).long.length_mm for mask in masks)
            errors_mm += np.abs(np.array(own_mm) - true_mm).clip(max=GROSS_ERROR_MM)
    return LEVELS[int(errors_mm.argmin())]


def kinds_as_found(readings: list[Predictions], models: Models) -> list[KindEvidence]:
    """With the networks' own outlines, as in use."""
    evidence = []
    for maps, candidate, reference in _found(readings, models):
        source = models.lesion_sources[-1 if candidate.leans_cystic else 0]
        mask = candidate.mask(maps, source.detection.outline_at)
        if mask.voxels.any():
            own = models.lesion_kind.cystic(maps.volume, mask)
            hu = float(np.median(maps.volume.read(mask.box)[mask.voxels]))
            is_cyst = reference.origin != Origin.TUMOUR
            evidence.append(KindEvidence(is_cyst, own, candidate.cystic, hu))
    return evidence


def _tumour_dice(readings: list[Predictions], weights: list[float], level: float) -> float:
    """The mean, each of the candidate that matches best."""
    dices = [
        max((dice(c.voxels, truth) for c in find_candidates(r.maps(weights), level)), default=0)
        for r in readings
        for reference, truth in r.references
        if reference.origin == Origin.TUMOUR
    ]
    return float(np.mean(dices or [0]))


def _labelled(
    reading: Predictions, weights: list[float], level: float
) -> list[tuple[Candidate, list[int]]]:
    """Each candidate, with the references that it finds. One that only grazes some is left out."""
    labelled = []
    for candidate in find_candidates(reading.maps(weights), level):
        overlaps = [dice(candidate.voxels, truth) for _, truth in reading.references]
        hits = [number for number, overlap in enumerate(overlaps) if overlap > FOUND_OVER_DICE]
        labelled += [(candidate, hits)] if hits or not any(overlaps) else []
    return labelled


def _answers(
    reading: Predictions, labelled: list[tuple[Candidate, list[int]]]
) -> list[tuple[Candidate, bool]]:
    """Of a cancer's scan only the likeliest solid candidate counts, as it does for the case score.

    Its other candidates may well be real: a cancer's labels leave out the cysts behind it.
    """
    if all(reference.origin != Origin.TUMOUR for reference, _ in reading.references):
        return [(candidate, bool(hits)) for candidate, hits in labelled]
    solid = [candidate for candidate, _ in labelled if not candidate.leans_cystic]
    return [(max(solid, key=lambda each: each.confidence), True)] if solid else []


def _regression(
    rows: list[tuple[list[float], bool]],
    plain: list[float],
    bounds: Sequence[tuple[int | None, None]] | None = None,
) -> list[float] | None:
    """Logistic, with both answers weighing the same. None for too few examples."""
    answers = np.array([answer for _, answer in rows], bool)
    if min(answers.sum(), (~answers).sum()) < MIN_EXAMPLES:
        return None
    signed = np.array([values for values, _ in rows]) * np.where(answers, 1, -1)[:, None]
    counts = np.where(answers, answers.mean(), 1 - answers.mean()) * 2

    def loss(weights: Array) -> float:
        penalty = PENALTY * np.square(weights - plain).sum()
        return float(penalty - (log_expit(signed @ weights) / counts).sum())

    return [round(float(weight), 3) for weight in minimize(loss, plain, bounds=bounds).x]


def _threshold(healthy: list[float], specificity: float, onwards: float) -> float:
    if not healthy:
        return Detection().least_confidence
    scores, cleared = [*sorted(healthy), 1.0], ceil(specificity * len(healthy))
    threshold = scores[cleared - 1] + onwards * (scores[cleared] - scores[cleared - 1])
    return round(float(np.clip(threshold, MIN_THRESHOLD, MAX_THRESHOLD)), 4)


def _count(hits: Iterable[bool]) -> str:
    each = list(hits)
    return f"{sum(each)} of {len(each)}"


def fit_kinds(evidence: list[KindEvidence], plan: KindPlan) -> KindPlan:
    """A cancer called a cyst is the worse mistake, so the band lies mostly on the cystic side."""
    rows = [([log_odds(e.own), log_odds(e.outliners), 1.0], e.is_cyst) for e in evidence]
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

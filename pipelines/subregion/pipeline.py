"""Head, body and tail of the pancreas on CT, each with its volume, length and attenuation."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pipelines.clinical.codes import (
    ANATOMICAL_STRUCTURE,
    LENGTH,
    MEAN_ATTENUATION,
    PANCREAS,
    VOLUME,
    Code,
)
from pipelines.context import Models, Scan
from pipelines.describe.examination import coverage_drawback
from pipelines.findings import Findings, Measurement, ModelId, NotAssessed, Segment, Structure
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.gland.course import Course
from pipelines.gland.locate import MARGINS_MM
from pipelines.gland.plausibility import cautions
from pipelines.inference.device import Compute
from pipelines.models.folder import segments_images
from pipelines.subregion.labeller import PartLabeller
from pipelines.subregion.landmarks import MIN_BODY_MM, Landmarks, find_landmarks
from pipelines.subregion.model import SubregionModel, intensities
from pipelines.subregion.parts import BODY, HEAD, NAMES, TAIL

PARTS = {
    HEAD: (Code("64163001", "SCT", "Head of pancreas"), (255, 159, 28)),
    BODY: (Code("40133006", "SCT", "Body of pancreas"), (46, 214, 140)),
    TAIL: (Code("73239005", "SCT", "Tail of pancreas"), (86, 180, 255)),
}
LENGTH_MM = (80.0, 280.0)
MIN_STRAIGHTNESS = 0.45  # the distance between the ends, over the length
SMALLEST_PART_ML = 0.2

drawback = coverage_drawback


def subregion_model(models: Models) -> SubregionModel | PartLabeller:
    def load(folder: Path, compute: Compute) -> SubregionModel | PartLabeller:
        if segments_images(folder):
            return PartLabeller.load(folder, compute)
        return SubregionModel.load(folder)

    return models.load("subregion", load)


def load_models(models: Models) -> tuple[ModelId, ...]:
    return *models.gland.ids, subregion_model(models).id, *models.lesion_ids


def assess(scan: Scan, others: Iterable[Scan]) -> Findings | NotAssessed:
    if isinstance(found := scan.examination, NotAssessed):
        return found
    gland, model = found.gland, subregion_model(scan.models)
    models = tuple(dict.fromkeys((*scan.models.gland.ids, model.id, *found.models)))
    with scan.timings.stage("subregions"):
        course = Course.of(gland.mask)
        if reason := scan.doubt or implausible_shape(course):
            return NotAssessed(reason, found.models)
        if isinstance(model, PartLabeller):
            maps = scan.segment(model.id, model.segmenter, gland.mask.bounds, MARGINS_MM)
            labels = model.divide(maps, gland.mask)
            if labels is None:
                return NotAssessed("the two models disagree on where the pancreas is", models)
            border_notes = [f"The parts' borders are those that {model.id.name} learned."]
        else:
            landmarks = find_landmarks(gland.mask, gland.veins, gland.arteries, gland.region)
            labels = model.divide(gland.mask, course, intensities(scan.volume, course), landmarks)
            border_notes = _border_notes(landmarks)
        whole, *parts = measure(scan.volume, gland.mask, course, labels)
    for part in parts:
        if part.measurements[0].exact < SMALLEST_PART_ML:
            reason = (
                f"the outline has no {part.label.lower()}: an implausible shape, as after surgery"
            )
            return NotAssessed(reason, models)
    return Findings((*parts, whole), tuple(cautions(gland)), models, remarks=tuple(border_notes))


def implausible_shape(course: Course) -> str | None:
    length_mm = course.steps_mm.sum()
    if not LENGTH_MM[0] <= length_mm <= LENGTH_MM[1]:
        return (
            "the outline's length is implausible for a whole pancreas "
            f"(outside {LENGTH_MM[0]:.0f} to {LENGTH_MM[1]:.0f} mm)"
        )
    if np.linalg.norm(course.path[-1] - course.path[0]) < MIN_STRAIGHTNESS * length_mm:
        return "the outline is U-shaped, so head and tail cannot be told apart"
    return None


def _border_notes(landmarks: Landmarks) -> list[str]:
    notes = [
        f"The {vessel} was not identified; the {border} border is estimated from the gland's shape."
        for edge, vessel, border in (
            (landmarks.vein_edge, "superior mesenteric vein", "head-body"),
            (landmarks.aorta_edge, "aorta", "body-tail"),
        )
        if edge is None
    ]
    if landmarks.body_widened:
        notes.append(
            "The mesenteric vein lies in front of the aorta, so the body is drawn "
            f"{MIN_BODY_MM:.0f} mm wide by convention."
        )
    return notes


def measure(volume: Volume, gland: Mask, course: Course, labels: Array) -> list[Structure]:
    """The whole gland, then its parts. Their volumes and lengths add up to the gland's."""
    hu = volume.read(gland.box)[gland.voxels]
    indices, part_of = gland.indices, labels[gland.voxels]
    voxel_ml = gland.grid.voxel_ml[indices[:, 0]]
    midpoints = (course.path[1:] + course.path[:-1]) / 2
    part_of_step = part_of[KDTree(gland.points, balanced_tree=False).query(midpoints)[1]]

    def measurements(*parts: int) -> tuple[Measurement, ...]:
        weights = voxel_ml * np.isin(part_of, parts)
        return (
            Measurement(VOLUME, weights.sum()),
            Measurement(LENGTH, course.steps_mm[np.isin(part_of_step, parts)].sum()),
            Measurement(MEAN_ATTENUATION, hu @ weights / max(weights.sum(), 1e-9)),
        )

    structures = [Structure("Pancreas", PANCREAS, ANATOMICAL_STRUCTURE, measurements(*PARTS))]
    for part, (code, colour) in PARTS.items():
        mask = Mask(gland.grid, gland.box, labels == part)
        label = f"Pancreas {NAMES[part]}"
        structures.append(
            Segment(
                label, code, ANATOMICAL_STRUCTURE, measurements(part), mask, colour, is_gland=True
            )
        )
    return structures

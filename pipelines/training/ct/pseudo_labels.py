"""Models narrow down what a scan's labels leave open: gland, ducts and vessels, never a tumour."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from pipelines.clinical.structures import CONTEXT_ORGANS
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Mask
from pipelines.gland.model import Gland
from pipelines.inference.segmenter import Segmenter
from pipelines.training.cases import GLAND, TISSUE_OF, Tissue
from pipelines.training.partial_labels import LESIONS, bits
from pipelines.training.samples import Sample

LIMITS = 0.05, 0.7  # between these probabilities, the choice stays open
# A network fills whatever is left open around a duct, and a voxel more doubles a thin one.
DUCT_LIMITS = 0.35, 0.55
UNSURE_MM, REACH_MM = 2.2, 25.0  # from the gland model's segmentation
FALSE_POSITIVE_AT = 0.15
_STRUCTURES = ("pancreas", "tumour", "cyst", "pancreatic_duct", "bile_duct")


def with_anatomy(sample: Sample, gland: Gland, lesion_model: Segmenter) -> Sample:
    """`gland` is the gland model's. Also notes where `lesion_model` marks a false lesion."""
    grid, plan, given = sample.grid, lesion_model.plan, sample.given
    labelled = Mask.of(np.isin(sample.tissue, GLAND), grid)
    mask = labelled if Tissue.PARENCHYMA in given else gland.mask
    box = grid.box_around(*mask.bounds, margin_mm=REACH_MM)
    near, groups = grid.crop(box), [plan.labels_of(name) for name in _STRUCTURES]
    prediction = lesion_model.predict(sample.volume, near.bounds, groups)
    maps = interpolate(prediction.probabilities()[1:], prediction.grid, near)
    parenchyma, tumour, cyst, duct, bile_duct = maps
    known = {TISSUE_OF.get(name) for name in plan.structures}
    tissue, possible = sample.tissue.copy(), sample.possible.copy()

    if Tissue.PARENCHYMA not in given:
        inside, second_opinion = gland.mask.within(box), parenchyma + tumour + cyst + duct
        second_opinion = second_opinion if Tissue.PARENCHYMA in known else inside
        away_mm = ndimage.distance_transform_edt(~inside, near.spacing_mm)
        unsure = (away_mm <= UNSURE_MM) | (away_mm <= REACH_MM) & (second_opinion > LIMITS[0])
        probability = np.zeros(grid.shape, np.float32)
        probability[box] = np.where(inside & (second_opinion > 0.5), 1, unsure / 2)
        tissue[box][inside & (tissue[box] == Tissue.OTHER)] = Tissue.PARENCHYMA
        _narrow(possible, bits(GLAND), probability)

    vessels = grid.box_around(*gland.region.bounds)
    vein, artery = interpolate(
        np.stack([gland.veins, gland.arteries]), gland.region, grid.crop(vessels)
    )
    for kind, where, probability in (
        (Tissue.VEIN, vessels, vein),
        (Tissue.ARTERY, vessels, artery),
        (Tissue.DUCT, box, duct),
        (Tissue.BILE_DUCT, box, bile_duct),
    ):
        if kind not in given and (kind in known or where is vessels):
            limits = DUCT_LIMITS if kind in (Tissue.DUCT, Tissue.BILE_DUCT) else LIMITS
            _narrow(possible[where], 1 << kind, probability, limits)
            tissue[where][possible[where] == 1 << kind] = kind

    false = (tumour + cyst > FALSE_POSITIVE_AT) & (possible[box] & bits(LESIONS) == 0)
    hard = np.zeros(grid.shape, bool)
    hard[box] = false & ~ndimage.binary_dilation(np.isin(tissue[box], LESIONS), iterations=4)
    return replace(sample, tissue=tissue, possible=possible, false_positives=hard)


def with_organs(sample: Sample, organs: Segmenter) -> Sample:
    lacking = [name for name in CONTEXT_ORGANS if TISSUE_OF[name] not in sample.given]
    groups = [organs.plan.labels_of(name) for name in lacking]
    numbers, box = organs.predict(sample.volume, sample.grid.bounds, groups).labels()
    possible = sample.possible.copy()
    for number, name in enumerate(lacking, 1):
        _narrow(possible[box], 1 << TISSUE_OF[name], numbers == number)
    return replace(sample, possible=possible)


def _narrow(
    possible: Array, tissues: int, probability: Array, limits: tuple[float, float] = LIMITS
) -> None:
    """In place, and only where the label allows both answers."""
    is_open = (possible & tissues != 0) & (possible & ~tissues != 0)
    possible[is_open & (probability > limits[1])] &= tissues
    possible[is_open & (probability < limits[0])] &= ~tissues

"""Measuring the 63 features that `feature_list` defines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.morphology import convex_hull_image

from pipelines.clinical.structures import PARTS
from pipelines.geometry.diameters import Axes, greatest_diameter_mm, inscribed_mm
from pipelines.geometry.volume import Array, Mask
from pipelines.pcn.anatomy import Anatomy
from pipelines.pcn.calcium import Calcification, Calcium, calcified_ml, points_of
from pipelines.pcn.feature_list import FEATURES, PHASES
from pipelines.pcn.interior import Interior, examine
from pipelines.pcn.patch import Patch
from pipelines.pcn.phases import Phases, sample

Values = dict[str, float | None]
PATCH_MARGIN_MM = 6.0
MIN_PARENCHYMA_ML = 1.0
# 0 is no measurement of these where a solid part could be there unseen.
_OF_WHAT_IS_SOLID = (
    *("solid_ml", "solid_ratio", "solid_section_mm2"),
    *("mural_nodules", "mural_nodule_mm", "wall_mm"),
)


@dataclass(frozen=True)
class Cyst:
    features: Values  # all 63
    axes: Axes
    interior: Interior
    core_hu: float  # in the segmented phase


def measure_cysts(anatomy: Anatomy, phases: Phases, calcium: Calcium, whole: bool) -> list[Cyst]:
    """`whole` is false of an implausible gland, whose volumes and counts are then missing."""
    masks = [cyst.mask for cyst in anatomy.cysts]
    shared = _attenuation_of_parenchyma(anatomy, phases) | _duct(anatomy)
    if whole:
        shared |= _volumes(anatomy) | _calcium("gland", calcium.of(None))
    if anatomy.is_divided:
        shared |= _counts("lesions", masks, anatomy)
        shared |= _counts("calcifications", [each.mask for each in calcium.of(None)], anatomy)
    gland = Patch.around(np.array(anatomy.gland.bounds), 0, phases.volumes[phases.segmented])
    noise = gland.noise_in(gland.voxels_of(anatomy.gland), gland.smooth)

    gland_hu = shared.get(f"parenchyma_{phases.segmented}_hu")

    cysts = []
    for number, mask in enumerate(masks):
        patches = {
            name: Patch.around(np.array(mask.bounds), PATCH_MARGIN_MM, volume)
            for name, volume in phases.volumes.items()
        }
        patch, axes = patches[phases.segmented], anatomy.cysts[number].axes
        lesion, calcified = (
            patch.voxels_of(mask),
            patch.voxels_near(points_of(calcium.calcifications)),
        )
        for each in calcium.of(number):
            calcified |= patch.voxels_of(each.mask)
        interior = examine(patches, phases.segmented, lesion, calcified, noise, gland_hu)
        values = (
            shared
            | _shape(mask, axes, patch, lesion)
            | _place(mask, anatomy)
            | _lesion_calcium(calcium.of(number), patch, lesion)
            | _contents(mask, interior, patch, lesion, calcified)
            | _attenuation(interior, patches, patch, lesion)
        )
        if interior.doubt or anatomy.cysts[number].may_be_cut:
            values |= {key: None for key in _OF_WHAT_IS_SOLID if not values[key]}
        if interior.doubt and not interior.solid.any():
            values |= {"fluid_ml": None, "lesion_chambers": None}
        if interior.wall_doubt and not interior.wall:
            values["wall_mm"] = None
        features = {
            key: None if (value := values.get(key)) is None else round(float(value), 3)
            for key in FEATURES
        }
        cysts.append(Cyst(features, axes, interior, float(patch.hu[interior.core].mean())))
    return cysts


def _volumes(anatomy: Anatomy) -> Values:
    total, parenchyma = anatomy.gland, anatomy.parenchyma
    values: Values = {"pancreas_total_ml": total.volume_ml, "pancreas_net_ml": parenchyma.volume_ml}
    if anatomy.is_divided and parenchyma.voxels.any():
        in_head = np.mean(anatomy.nearest_part(sample(parenchyma)) == 0)
        values["parenchyma_head_ml"] = in_head * parenchyma.volume_ml
        values["parenchyma_body_tail_ml"] = (1 - in_head) * parenchyma.volume_ml
    return values


def _attenuation_of_parenchyma(anatomy: Anatomy, phases: Phases) -> Values:
    parenchyma = anatomy.parenchyma
    if parenchyma.volume_ml < MIN_PARENCHYMA_ML:
        return {}
    points = sample(parenchyma)
    return {
        f"parenchyma_{name}_hu": np.median(Patch.around(points, 0, volume).at(points))
        for name, volume in phases.volumes.items()
    }


def _duct(anatomy: Anatomy) -> Values:
    if not (duct := anatomy.main_duct):
        return {}
    return {
        **{f"duct_{part}_mm": calibre for part, calibre in anatomy.duct_mm.items()},
        "duct_widest_mm": duct.calibre_mm,
        "duct_ml": duct.mask.volume_ml,
    }


def _counts(what: str, masks: Sequence[Mask], anatomy: Anatomy) -> Values:
    homes = [anatomy.fractions(mask).argmax() for mask in masks]
    return {f"{what}_{part}": homes.count(np.intp(n)) for n, part in enumerate(PARTS)}


def _calcium(place: str, calcifications: Sequence[Calcification]) -> Values:
    return {
        f"{place}_calcifications": len(calcifications),
        f"{place}_calcified_ml": calcified_ml(calcifications),
        f"{place}_calcification_mm": max((each.length_mm for each in calcifications), default=0),
        f"{place}_calcified_max_hu": max((each.hu.max() for each in calcifications), default=None),
    }


def _lesion_calcium(calcifications: Sequence[Calcification], patch: Patch, lesion: Array) -> Values:
    values, central = _calcium("lesion", calcifications), 0.0
    if calcifications:
        depth = Patch(ndimage.distance_transform_edt(lesion, patch.spacing_mm), patch.grid)
        for each in calcifications:
            deep = depth.at(sample(each.mask)) > depth.hu.max() / 3
            central += float(deep.mean()) * each.mask.volume_ml
        values["lesion_calcified_mean_hu"] = np.concatenate(
            [each.hu for each in calcifications]
        ).mean()
    values["lesion_calcified_centre_ml"] = central
    values["lesion_calcified_rim_ml"] = max(calcified_ml(calcifications) - central, 0)
    return values


def _shape(mask: Mask, axes: Axes, patch: Patch, lesion: Array) -> Values:
    largest = mask.voxels[mask.voxels.sum(axis=(1, 2)).argmax()]
    return {
        "lesion_diameter_mm": axes.long.length_mm,
        "lesion_short_axis_mm": axes.short.length_mm,
        "lesion_greatest_mm": max(greatest_diameter_mm(mask), axes.long.length_mm),
        "lesion_inscribed_mm": inscribed_mm(lesion, patch.grid),
        "lesion_section_mm2": largest.sum() * np.prod(mask.grid.spacing_mm[1:]),
        "lesion_ml": mask.volume_ml,
        "lesion_convexity": largest.sum() / convex_hull_image(largest).sum(),
    }


def _place(mask: Mask, anatomy: Anatomy) -> Values:
    values: Values = {}
    if anatomy.is_divided:
        fractions = zip(PARTS, anatomy.fractions(mask), strict=True)
        values = {f"lesion_in_{part}": fraction for part, fraction in fractions}
    if anatomy.main_duct:
        duct = anatomy.main_duct.mask
        rim = Mask(mask.grid, mask.box, mask.voxels & ~ndimage.binary_erosion(mask.voxels))
        apart_mm = KDTree(sample(duct)).query(sample(rim))[0].min()
        # From centres to surfaces.
        halves_mm = (min(duct.grid.spacing_mm) + min(mask.grid.spacing_mm)) / 2
        values["duct_distance_mm"] = max(apart_mm - halves_mm, 0)
    return values


def _contents(
    mask: Mask, interior: Interior, patch: Patch, lesion: Array, calcified: Array
) -> Values:
    solid_fraction = patch.ml(interior.solid) / patch.ml(lesion)
    fluid_fraction = patch.ml(lesion & ~interior.solid & ~calcified) / patch.ml(lesion)
    nodules = [nodule.size_mm for nodule in interior.nodules if nodule.enhances is not False]
    return {
        "lesion_chambers": interior.chambers,
        "fluid_ml": fluid_fraction * mask.volume_ml,
        "fluid_hu": interior.fluid_hu,
        "solid_ml": solid_fraction * mask.volume_ml,
        "solid_ratio": solid_fraction,
        "solid_enhancement_hu": interior.rise_hu,
        "mural_nodules": len(nodules),
        "mural_nodule_mm": max(nodules, default=0),
        "wall_mm": interior.wall.size_mm if interior.wall else 0,
    }


def _attenuation(
    interior: Interior, patches: dict[str, Patch], patch: Patch, lesion: Array
) -> Values:
    solid, named = interior.solid, [name for name in PHASES if name in patches]
    core = patch.points(interior.core, 20_000)
    values: Values = {f"lesion_{name}_hu": patches[name].at(core).mean() for name in named}
    index = (lesion.sum(axis=(1, 2)) * solid.any(axis=(1, 2))).argmax()
    values["solid_section_mm2"] = solid[index].sum() * patch.spacing_mm[1:].prod()
    if solid.any():
        section = np.zeros_like(solid)
        section[index] = solid[index]
        # Away from the rim, where a neighbouring vessel would set the peak.
        in_section, anywhere = (
            patch.points(inner if (inner := voxels & interior.core).any() else voxels)
            for voxels in (section, solid)
        )
        for name in named:
            values[f"solid_section_{name}_hu"] = patches[name].at(in_section).mean()
            values[f"solid_max_{name}_hu"] = patches[name].at(anywhere, smooth=True).max()
    return values

"""Putting grafts and slabs into a training patch."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from pipelines.geometry.volume import Array
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.ct.augmentation import scale_enhancement
from pipelines.training.ct.grafts import Graft
from pipelines.training.ct.scans import TrainingPatch, TrainingScan
from pipelines.training.partial_labels import ANYTHING, LESIONS
from pipelines.training.patches import box_near, sample_at
from pipelines.training.simulator.displacement import REACH, displaced_voxels

MAX_BLOCKED = 0.2  # of a graft, by what it cannot grow into
MIN_CONTRAST_HU, MIN_GLAND_HU = 16.0, 48.0
MIN_GRAFT_ML = 0.15
SLAB_REACH_MM = 36.0
_FIRM = (Tissue.VEIN, Tissue.ARTERY, Tissue.BILE_DUCT)


def _any_of(voxels: Tensor, rng: Generator) -> Array | None:
    flat = np.flatnonzero(voxels.numpy())
    return np.array(np.unravel_index(rng.choice(flat), voxels.shape)) if len(flat) else None


def insert_in_gland(
    patch: TrainingPatch, graft: Graft, size_mm: float, rng: Generator
) -> Array | None:
    """Returns the voxel that it is centred near, or None if there was no place for it.

    A lesion that cannot be seen, in a fatty gland or at the patch's edge, would teach guessing.
    """
    gland, depth_mm = patch.tissue == Tissue.PARENCHYMA, rng.uniform(1.5, 4.5)
    inset = np.ceil((0.3 * size_mm + 6) / patch.spacing_mm).astype(int)
    inner = tuple(slice(n, -n) for n in inset)
    sites = (gland & (patch.from_gland_mm < -depth_mm))[inner]
    for _ in range(4):
        if (site := _any_of(sites, rng)) is None:
            return None
        site = site + inset
        around = tuple(slice(max(n - 5, 0), n + 6) for n in site)
        gland_hu = float(patch.hu[around][gland[around]].median())
        if graft.kind == Tissue.CYST and gland_hu < MIN_GLAND_HU:
            continue
        centre_mm = site * patch.spacing_mm + rng.normal(0, 0.07 * size_mm, 3)
        # A cyst wraps round vessels or moves them; now and then it may hide one.
        avoided = (*LESIONS, *(_FIRM if rng.random() < 0.7 else ()))
        if _insert(patch, graft, centre_mm, size_mm, gland_hu, graft.kind, avoided, rng):
            return np.asarray(site)
    return None


def insert_beside_gland(
    patch: TrainingPatch, graft: Graft, size_mm: float, gland_hu: float, rng: Generator
) -> None:
    """A mimic: the cyst of a kidney or another neighbour, or a loop of bowel full of fluid."""
    away_mm = patch.from_gland_mm - 0.4 * size_mm
    sites = (patch.tissue == Tissue.OTHER) & (patch.hu > 40) & (away_mm > 2) & (away_mm < 12)
    if (site := _any_of(sites, rng)) is not None:
        avoided, centre_mm = (*GLAND, *_FIRM), site * patch.spacing_mm
        _insert(patch, graft, centre_mm, size_mm, gland_hu, Tissue.OTHER, avoided, rng)


def _insert(
    patch: TrainingPatch,
    graft: Graft,
    centre_mm: Array,
    size_mm: float,
    gland_hu: float,
    label: Tissue,
    avoided: tuple[Tissue, ...],
    rng: Generator,
) -> bool:
    turn = Rotation.from_rotvec(rng.normal(0, (2, 0.3, 0.3))).as_matrix() * rng.choice((-1, 1), 3)
    edge_mm = rng.uniform(1.3, 2.4) if graft.kind == Tissue.CYST else rng.uniform(2, 5)
    scale, shape = size_mm / graft.long_axis_mm, patch.hu.shape
    box, hu, fraction = graft.placed(centre_mm, shape, patch.spacing_mm, scale, turn, edge_mm)
    is_blocked = fraction[patch.holds(*avoided)[box]].sum() >= MAX_BLOCKED * fraction.sum()
    if is_blocked or fraction.sum() * patch.spacing_mm.prod() < 1000 * MIN_GRAFT_ML:
        return False
    if label != Tissue.OTHER and rng.random() < 0.6:
        _displace(patch, centre_mm, 0.4 * size_mm, rng.uniform(0.3, 0.85))
    fraction = fraction * ~patch.holds(*avoided)[box]
    texture = (hu - graft.median_hu) * rng.uniform(0.6, 1.3)
    patch.hu[box] = patch.hu[box].lerp(_level_hu(graft, gland_hu, rng) + texture, fraction)
    inside = torch.zeros(shape, dtype=torch.bool)
    inside[box] = fraction > 0.5
    patch.label(inside, label)
    return bool(inside.any())


def _level_hu(graft: Graft, gland_hu: float, rng: Generator) -> float:
    """A tumour enhances in proportion to the gland that holds it. Fluid does not."""
    if graft.kind == Tissue.PARENCHYMA:
        return gland_hu + rng.normal(0, 3)
    if graft.kind == Tissue.CYST:
        return min(graft.median_hu + rng.normal(0, 4), 0.4 * gland_hu)
    if gland_hu < 30 + MIN_CONTRAST_HU:  # in a fatty gland it is the denser of the two
        return max(rng.uniform(40, 70), gland_hu + MIN_CONTRAST_HU)
    return max(gland_hu - max(rng.uniform(0.2, 0.6) * gland_hu, MIN_CONTRAST_HU), 30)


def _displace(
    patch: TrainingPatch, centre_mm: Array, radius_mm: float, displacement: float
) -> None:
    box, offsets = box_near(centre_mm, REACH * radius_mm, patch.hu.shape, patch.spacing_mm)
    moved, source = displaced_voxels(offsets, patch.spacing_mm, radius_mm, displacement)
    patch.hu[box][moved] = sample_at(patch.hu[box][None], source[None, None]).flatten()
    for labels in (patch.tissue[box], patch.possible[box]):
        labels[moved] = labels[source.round().long().unbind(1)]


def paste_slab(patch: TrainingPatch, slab: TrainingScan, rng: Generator) -> None:
    """A few slices of another scan, as they are, with the slices mirrored beyond their ends."""
    shape, on_gland = np.array(patch.hu.shape), rng.random() < 0.5
    site = _any_of(patch.tissue == Tissue.PARENCHYMA, rng) if on_gland else None
    site = rng.uniform(0.15, 0.85, 3) * shape if site is None else site.astype(float)
    focus_mm = (slab.lesion_mm if len(slab.lesion_mm) else slab.gland_mm).mean(axis=0)
    reach_mm = np.array([slab.extent_mm[0] / 2 + rng.uniform(4, 9), *[SLAB_REACH_MM] * 2])
    reach_mm -= patch.spacing_mm  # the box is rounded outwards
    box, offsets = box_near(site * patch.spacing_mm, reach_mm, patch.hu.shape, patch.spacing_mm)
    turn = Rotation.from_rotvec([rng.normal(0, 0.3), 0, 0]).as_matrix()
    matrix = turn * rng.lognormal(0, 0.12) * [rng.choice((-1, 1)), 1, 1]
    places_mm = np.stack(np.meshgrid(*offsets, indexing="ij"), axis=-1) @ matrix + focus_mm
    indices = torch.from_numpy(places_mm / slab.spacing_mm).float()

    last = torch.tensor(slab.hu.shape) - 1
    beyond = (indices[..., 0] < -0.5) | (indices[..., 0] > last[0] + 0.5)
    indices[..., 0] = last[0] - (last[0] - indices[..., 0].abs()).abs()
    rounded = indices.round().long()
    nearest = torch.minimum(rounded.clamp(min=0), last)
    tissue, possible = (
        torch.from_numpy(a)[nearest.unbind(-1)] for a in (slab.tissue, slab.possible)
    )
    there = (rounded == nearest)[..., 1:].all(dim=-1) & (tissue != Tissue.UNKNOWN)
    hu = sample_at(torch.from_numpy(slab.hu)[None], indices)[0]
    hu = scale_enhancement(hu, rng.uniform(0.6, 1.1)).clamp(min=float(patch.hu.min()))
    for own, pasted in (
        (patch.hu, hu),
        (patch.tissue, tissue.masked_fill(beyond, Tissue.UNKNOWN)),
        (patch.possible, possible.masked_fill(beyond, ANYTHING)),
    ):
        own[box] = torch.where(there, pasted, own[box])

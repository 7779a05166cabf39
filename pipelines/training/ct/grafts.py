"""Lesions, and normal tissue, taken from one scan to be put into another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from pipelines import nifti
from pipelines.geometry.components import largest
from pipelines.geometry.diameters import signed_distance_mm, slice_axes
from pipelines.geometry.volume import Array, Box, Grid, Mask, box_of
from pipelines.training.cases import Tissue
from pipelines.training.ct.scans import TrainingScan
from pipelines.training.partial_labels import LESIONS
from pipelines.training.patches import along_patient_axes, box_near, sample_at
from pipelines.training.samples import Sample
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.render import FINE_MM, render

PAD_MM = 5.0
MIN_GRAFT_VOXELS = 20
NO_TURN = np.eye(3)


@dataclass(frozen=True, eq=False)
class Graft:
    channels: Tensor  # HU, carried on beyond the surface; and the signed distance from that in mm
    spacing_mm: Array
    kind: Tissue
    median_hu: float
    long_axis_mm: float

    @staticmethod
    def of(hu: Array, seen: Array, inside: Array, spacing_mm: Array, kind: Tissue) -> Graft:
        """The tissue `inside`. Where it was not `seen`, it mirrors what was."""
        box = box_of(inside)
        pads = [(n, n) for n in np.ceil(PAD_MM / spacing_mm).astype(int)]
        hu, seen, inside = (np.pad(array[box], pads) for array in (hu, seen & inside, inside))
        core = ndimage.binary_erosion(seen, np.ones((1, 3, 3)))  # the rim holds the old neighbours
        core = core if core.any() else seen
        nearest = ndimage.distance_transform_edt(~core, spacing_mm, False, True)
        last = np.reshape(core.shape, (3, 1, 1, 1)) - 1
        mirrored = (2 * nearest - np.indices(core.shape)).clip(0, last)
        filled = hu[tuple(nearest[(slice(None), *mirrored)])].astype(np.float32)
        filled = ndimage.gaussian_filter(filled, 0.45 / spacing_mm)
        distance_mm = signed_distance_mm(inside, spacing_mm).astype(np.float32)
        distance_mm = ndimage.gaussian_filter(distance_mm, (0, 0.7, 0.7))
        return Graft(
            torch.from_numpy(np.stack([filled, distance_mm])),
            spacing_mm,
            kind,
            float(np.median(hu[core])),
            slice_axes(Mask.of(inside, Grid.axial(inside.shape, spacing_mm))).long.length_mm,
        )

    def placed(
        self,
        centre_mm: Array,
        shape: tuple[int, ...],
        spacing_mm: Array,
        scale: float = 1.0,
        turn: Array = NO_TURN,
        edge_mm: float = 1.5,
    ) -> tuple[Box, Tensor, Tensor]:
        """In an image of this shape: its box, its HU there, and its fraction of each voxel."""
        half_mm = (np.array(self.channels.shape[1:]) - 1) * self.spacing_mm / 2
        reach_mm = np.minimum(np.abs(turn) @ half_mm, half_mm.max()) * scale
        box, _ = box_near(centre_mm, reach_mm, shape, spacing_mm)
        z, y, x = (
            torch.arange(axis.start, axis.stop) * mm - middle
            for axis, mm, middle in zip(box, spacing_mm.tolist(), centre_mm.tolist(), strict=True)
        )
        depths = int(np.ceil(spacing_mm[0] / 2.01))  # a thick slice averages several
        z = (z[:, None] + ((torch.arange(depths) + 0.5) / depths - 0.5) * spacing_mm[0]).flatten()
        offsets = torch.stack(torch.meshgrid(z, y, x, indexing="ij"), dim=-1)
        matrix, middle = (
            torch.tensor(each / self.spacing_mm, dtype=torch.float32)
            for each in (turn / scale, half_mm)
        )
        hu, distance_mm = sample_at(self.channels, offsets @ matrix + middle)
        fraction = (0.5 - distance_mm * scale / min(edge_mm, PAD_MM * scale)).clamp(0, 1)
        hu, fraction = (each.unflatten(0, (-1, depths)).mean(dim=1) for each in (hu, fraction))
        return box, hu, fraction


def real_grafts(sample: Sample) -> list[Graft]:
    """The largest lesion of each kind whose kind is sure."""
    (hu, possible), spacing_mm = along_patient_axes([sample.hu, sample.possible], sample.grid)
    grafts = []
    for kind in LESIONS:
        if (seen := largest(possible == 1 << kind)).sum() < MIN_GRAFT_VOXELS:
            continue
        if not sample.case.is_slab:
            grafts.append(Graft.of(hu, seen, seen, spacing_mm, kind))
        elif sample.case.shape:
            grafts.append(_with_whole_mask(sample, kind))
        else:
            grafts.append(_with_rounded_ends(hu, seen, spacing_mm, kind))
    return grafts


def _with_whole_mask(slab: Sample, kind: Tissue) -> Graft:
    assert slab.case.shape
    labels, grid = nifti.read_array(slab.case.shape)
    lesion = slab.tissue == kind
    indices = grid.indices(slab.grid.points(np.argwhere(lesion))).round().astype(int)
    at = tuple(indices.clip(0, np.array(grid.shape) - 1).T)
    hu, seen = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, bool)
    hu[at], seen[at] = slab.hu[lesion], True
    numbered, _ = ndimage.label((labels == 1) | seen)
    inside = numbered == np.bincount(numbered[seen]).argmax()
    (hu, seen, inside), spacing_mm = along_patient_axes([hu, seen, inside], grid)
    return Graft.of(hu, seen, inside, spacing_mm, kind)


def _with_rounded_ends(hu: Array, seen: Array, spacing_mm: Array, kind: Tissue) -> Graft:
    """A slab shows only a lesion's middle, so each end gets half an ellipsoid."""
    slices = np.flatnonzero(seen.any(axis=(1, 2)))
    hu, seen = hu[slices], seen[slices]
    caps = []
    for end in (seen[0], seen[-1]):
        depth_mm = ndimage.distance_transform_edt(np.pad(end, 1), spacing_mm[1:])[1:-1, 1:-1]
        height_mm = max(1.2 * depth_mm.max() - len(seen) * spacing_mm[0] / 2, depth_mm.max() / 2)
        rises = np.arange(1, height_mm / spacing_mm[0]) * spacing_mm[0] / height_mm
        caps.append(depth_mm > depth_mm.max() * (1 - np.sqrt(1 - rises**2))[:, None, None])
    pads = ((len(caps[0]), len(caps[1])), (0, 0), (0, 0))
    inside = np.concatenate([caps[0][::-1], seen, caps[1]])
    return Graft.of(np.pad(hu, pads), np.pad(seen, pads), inside, spacing_mm, kind)


def normal_graft(scan: TrainingScan, rng: Generator) -> Graft | None:
    """A ball of parenchyma, so that a graft's seam is no sign of a lesion."""
    centre_mm, radius_mm = scan.gland_mm[rng.integers(len(scan.gland_mm))], rng.uniform(8, 18)
    box, (z, y, x) = box_near(centre_mm, radius_mm, scan.hu.shape, scan.spacing_mm)
    ball = z[:, None, None] ** 2 + y[:, None] ** 2 + x**2 < radius_mm**2
    seen = ndimage.binary_erosion(scan.tissue[box] == Tissue.PARENCHYMA) & ball
    if seen.sum() < MIN_GRAFT_VOXELS:
        return None
    return Graft.of(scan.hu[box], seen, ball, scan.spacing_mm, Tissue.PARENCHYMA)


def simulated_graft(design: Design, kind: Tissue, rng: Generator) -> Graft:
    """As in a gland of 100 HU."""
    spacing_mm, reach_mm = np.full(3, FINE_MM), 0.65 * design.diameter_mm
    offsets = [np.arange(-reach_mm, reach_mm, FINE_MM)] * 3
    lesion, soft, calcium = render(design, offsets, spacing_mm, rng)
    hu = design.fluid_hu + soft * design.enhancement * (100 - design.fluid_hu) + 400 * calcium
    hu += rng.normal(0, rng.uniform(6, 18), hu.shape)
    return Graft.of(hu, lesion > 0.5, lesion > 0.5, spacing_mm, kind)

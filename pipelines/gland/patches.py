"""Training patches of CT, altered to stand in for the patients and phases that the data lacks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pipelines.resample import antialias
from pipelines.training.cases import GLAND, Tissue
from pipelines.volume import Array, Grid

Shape = tuple[int, int, int]
UNENHANCED_HU = 38.0
FAT_SHEET_MM = 4.0


@dataclass(frozen=True)
class Example:
    """A scan in (z, y, x) order, with what its patches need worked out once."""

    hu: Tensor
    tissue: Tensor
    soft: Tensor  # blurred maps of gland, lesion or duct, vein and artery, from 0 to 255
    fat_pull: Tensor  # a displacement in mm that narrows sheets of fat, on every second voxel
    spacing_mm: Array
    gland_hu: float
    in_gland: Array
    in_body: Array
    has_vessels: bool

    @staticmethod
    def of(
        hu: Array,
        tissue: Array,
        grid: Grid,
        spacing_mm: tuple[float, float, float],
        has_vessels: bool,
    ) -> Example:
        hu, tissue, spacing = _along_patient_axes(
            antialias(np.clip(hu, -200, 400).astype(np.float32), grid, spacing_mm), tissue, grid
        )
        gland = np.isin(tissue, GLAND)
        dark = np.isin(tissue, (Tissue.LESION, Tissue.DUCT))
        maps = (gland, dark, tissue == Tissue.VEIN, tissue == Tissue.ARTERY)
        soft = np.stack([ndimage.gaussian_filter(m * np.float32(255), 1.5 / spacing) for m in maps])
        fat = ((hu < -10) & (hu > -170) & ~gland).astype(np.float32)
        fat = ndimage.gaussian_filter(fat, FAT_SHEET_MM / spacing)[::2, ::2, ::2]
        pull = -(FAT_SHEET_MM**2) * np.stack(np.gradient(fat, *(2 * spacing)))
        normal = hu[gland & ~dark]
        return Example(
            torch.from_numpy(hu),
            torch.from_numpy(tissue),
            torch.from_numpy(soft.astype(np.uint8)),
            torch.from_numpy(pull.astype(np.float32)),
            spacing,
            float(np.median(normal)) if normal.size else UNENHANCED_HU,
            np.argwhere(gland)[::7],
            np.argwhere(hu > -150)[::97],
            has_vessels,
        )


def _along_patient_axes(hu: Array, tissue: Array, grid: Grid) -> tuple[Array, Array, Array]:
    axes = np.stack([grid.normal, grid.row_step, grid.column_step])[:, ::-1]
    order = np.abs(axes / np.linalg.norm(axes, axis=1, keepdims=True)).argmax(axis=0)
    flips = tuple(i for i in range(3) if axes[order[i], i] < 0)
    hu, tissue = (np.flip(a.transpose(order), flips).copy() for a in (hu, tissue))
    return hu, tissue, np.array(grid.spacing_mm)[order]


def draw_patch(
    example: Example, donor: Example, shape: Shape, spacing_mm: Array, rng: Generator
) -> tuple[Tensor, Tensor]:
    """One altered patch in HU, and its tissue map, UNKNOWN outside the scan."""
    where = _warped_indices(example, shape, spacing_mm, rng)
    size = torch.tensor(example.hu.shape)
    corners = where[::4, ::4, ::4].reshape(-1, 3)
    start = torch.minimum((corners.amin(0) - 8).long().clamp(min=0), size - 2)
    stop = torch.minimum(torch.maximum((corners.amax(0) + 9).long(), start + 2), size)
    box = tuple(slice(a, b) for a, b in zip(start.tolist(), stop.tolist(), strict=True))
    soft = example.soft[(slice(None), *box)] / 255
    hu = _change_tissues(example.hu[box], soft, example.gland_hu, rng)
    if rng.random() < 0.2:
        hu = _fill_fat(hu, soft[0], donor, rng)
    hu = _thicken_slices(hu, example.spacing_mm[0], rng)
    padding = "reflection" if rng.random() < 0.3 else "border"
    patch = _sample(hu[None], where - start, padding)[0]
    nearest = where.round().long()
    inside = ((nearest >= 0) & (nearest < size)).all(dim=-1)
    tissue = example.tissue[torch.minimum(nearest.clamp(min=0), size - 1).unbind(-1)]
    return _change_scanner(patch, rng), tissue.masked_fill(~inside, Tissue.UNKNOWN)


def _sample(channels: Tensor, where: Tensor, padding: str = "border") -> Tensor:
    grid = (where * (2 / (torch.tensor(channels.shape[1:]) - 1)) - 1).flip(-1)
    return functional.grid_sample(
        channels[None], grid[None], padding_mode=padding, align_corners=True
    )[0]


def _noise(shape: tuple[int, ...], rng: Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def _stretch(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(field[None], shape, mode="trilinear", align_corners=True)[0]


def _warped_indices(example: Example, shape: Shape, spacing_mm: Array, rng: Generator) -> Tensor:
    """For each voxel of the patch, the fractional index in the scan that it shows."""
    half_mm = (np.array(shape) - 1) * spacing_mm / 2
    extent_mm = (np.array(example.hu.shape) - 1) * example.spacing_mm
    near_gland = len(example.in_gland) and rng.random() < 0.55
    pool = example.in_gland if near_gland else example.in_body
    centre = (
        pool[rng.integers(len(pool))] * example.spacing_mm + rng.uniform(-0.6, 0.6, 3) * half_mm
    )
    inset = np.minimum(half_mm, extent_mm / 2) * rng.uniform(0.75, 1.0, 3)
    centre = np.clip(centre, inset, extent_mm - inset)

    strength = 1.0 if rng.random() < 0.75 else 0.3
    turn = Rotation.from_rotvec(rng.normal(0, (12, 9, 9)) * strength, degrees=True).as_matrix()
    scale = np.exp((rng.normal(0, 0.09) + rng.normal(0, 0.07, 3)) * strength)
    axes = [torch.linspace(-h, h, side // 2) for h, side in zip(half_mm, shape, strict=True)]
    points = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
    points = (
        points @ torch.tensor(turn.T * scale, dtype=torch.float32) + torch.tensor(centre).float()
    )
    bend = _noise((3, 4, 4, 5), rng) * rng.uniform(0, 3.5) * strength
    points += _stretch(bend, points.shape[:3]).movedim(0, -1)
    spacing = torch.tensor(example.spacing_mm).float()
    if rng.random() < 0.35:  # a thin patient, whose organs touch
        amount = rng.uniform(0.2, 0.8)
        for _ in range(2):
            points += amount * _sample(example.fat_pull, points / spacing / 2).movedim(0, -1)
    return _stretch((points / spacing).movedim(-1, 0), shape).movedim(0, -1)


def _change_tissues(hu: Tensor, soft: Tensor, gland_hu: float, rng: Generator) -> Tensor:
    gland, dark, vein, artery = soft
    if rng.random() < 0.3:  # a gland without tumour or dilated duct
        hu = hu + dark * (gland_hu - hu) * rng.uniform(0.5, 0.9)
    phase = rng.random()
    if phase < 0.55:
        if phase < 0.13:  # unenhanced
            overall, gains = rng.uniform(0.05, 0.3), np.zeros(3)
        else:
            overall = np.exp(rng.normal(0, 0.25))
            gains = rng.uniform((-0.4, -0.7, -0.3), (0.6, 0.3, 1.5))
        gain = overall * (1 + gains[0] * gland + gains[1] * vein + gains[2] * artery)
        hu = hu + (hu - UNENHANCED_HU).clamp(min=0) * (gain - 1)
    if rng.random() < 0.15:  # a gland marbled with fat, or replaced by it
        lobules = _stretch(_noise((1, *(side // 3 + 1 for side in hu.shape)), rng), hu.shape)[0]
        share = (rng.uniform(0.15, 0.7) + 0.3 * lobules).clamp(0, 1) * (gland - dark)
        hu = hu + share * (max(float(hu.min()), -100.0) - hu)
    return hu


def _fill_fat(hu: Tensor, gland: Tensor, donor: Example, rng: Generator) -> Tensor:
    """Put another patient's organs, mirrored, where the fat was."""
    centre = donor.in_body[rng.integers(len(donor.in_body))]
    picks = []
    for side, middle, length in zip(hu.shape, centre, donor.hu.shape, strict=True):
        folded = (middle + side // 2 - torch.arange(side)) % (2 * length)
        picks.append(torch.minimum(folded, 2 * length - 1 - folded))
    organs, their_gland = (
        a[picks[0]][:, picks[1]][:, :, picks[2]] for a in (donor.hu, donor.soft[0])
    )
    floor = rng.uniform(-20, 45)
    organs = torch.lerp(
        organs.clamp(floor, 150), torch.tensor(floor), (their_gland / 128).clamp(max=1)
    )
    fat = ((40 - hu) / 70).clamp(0, 1) * (hu > -170) * (1 - gland)
    return torch.lerp(hu, torch.maximum(hu, organs), fat)


def _thicken_slices(hu: Tensor, step_mm: float, rng: Generator) -> Tensor:
    count = round(len(hu) * step_mm / rng.uniform(3, 6))
    if rng.random() > 0.25 or not 2 <= count < len(hu):
        return hu
    columns = hu.flatten(1)[None, None]
    thick = functional.interpolate(
        columns, (count, columns.shape[3]), mode="bilinear", antialias=True
    )
    return functional.interpolate(thick, columns.shape[2:], mode="bilinear").view(hu.shape)


def _change_scanner(hu: Tensor, rng: Generator) -> Tensor:
    fat = rng.random()
    if fat < 0.3:  # undoes a narrow export window
        hu = hu + (hu + 20).clamp(max=0) * rng.uniform(0, 1.5)
    elif fat < 0.45:  # oedema, or little fat
        level = rng.uniform(10, 50)
        hu = hu - (hu - level).clamp(-150, 0) * rng.uniform(0.2, 0.8)
    hu = hu * float(np.exp(rng.normal(0, 0.08))) + rng.normal(0, 6)
    if rng.random() < 0.4:
        hu = hu + _noise(hu.shape, rng) * rng.uniform(0, 14)
    return hu.clamp(-56, 180) if rng.random() < 0.15 else hu

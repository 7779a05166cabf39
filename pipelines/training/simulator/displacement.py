"""Tissue that makes room for a lesion, which drapes the gland around it."""

import torch
from torch import Tensor

from pipelines.geometry.volume import Array

REACH = 1.7  # in the lesion's radii


def displaced_voxels(
    offsets_mm: list[Array], spacing_mm: Array, radius_mm: float, displacement: float
) -> tuple[tuple[Tensor, ...], Tensor]:
    """In a box around a lesion: the voxels that change, and the indices that their values are from.

    The tissue at the centre moves outwards by `displacement` radii.
    """
    z, y, x = (torch.tensor(axis, dtype=torch.float32) for axis in offsets_mm)
    away = (z[:, None, None] ** 2 + y[:, None] ** 2 + x**2).sqrt() / radius_mm
    moved, last = (away < REACH).nonzero(), torch.tensor(away.shape) - 1
    away = away[moved.unbind(1)].clamp(min=1e-3)
    fading = ((REACH - away) / (REACH - 1)).clamp(max=1)
    scale = (away**3 - displacement**3 * fading).clamp(min=0) ** (1 / 3) / away
    centre = -torch.tensor([axis[0] for axis in offsets_mm] / spacing_mm, dtype=torch.float32)
    source = centre + (moved - centre) * scale[:, None]
    return moved.unbind(1), torch.minimum(source.clamp(min=0), last)

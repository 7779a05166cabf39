"""Head, body and tail from a network that finds them in the image, such as a published nnU-Net."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.clinical.structures import PARTS
from pipelines.findings import ModelId
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Mask
from pipelines.inference.device import Compute
from pipelines.inference.segmenter import Segmenter, StructureMaps
from pipelines.models.folder import read_card
from pipelines.models.weights import load_main_segmenter
from pipelines.subregion.model import ROLE
from pipelines.subregion.parts import HEAD, tidy


@dataclass(frozen=True)
class PartLabeller:
    id: ModelId
    segmenter: Segmenter

    @staticmethod
    def load(folder: Path, compute: Compute) -> PartLabeller:
        return PartLabeller(read_card(folder, ROLE).id, load_main_segmenter(folder, compute))

    def divide(self, maps: StructureMaps, gland: Mask) -> Array | None:
        """Labels in the gland's box, or None if it takes most of the gland for something else."""
        parts = np.stack([maps.of(part) for part in PARTS])
        parts = interpolate(parts, maps.grid, gland.grid.crop(gland.box))
        if parts.sum(axis=0)[gland.voxels].mean() < 0.5:
            return None
        return tidy((parts.argmax(axis=0) + HEAD) * gland.voxels)

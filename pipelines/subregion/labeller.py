"""Head, body and tail from a network that finds them in the image, such as a published nnU-Net."""

import numpy as np

from pipelines.clinical.structures import PARTS
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Mask
from pipelines.inference.segmenter import StructureMaps
from pipelines.models.weights import SegmentationModel
from pipelines.subregion.model import ROLE
from pipelines.subregion.parts import HEAD, tidy


class PartLabeller(SegmentationModel):
    role = ROLE

    def divide(self, maps: StructureMaps, gland: Mask) -> Array | None:
        """Labels in the gland's box, or None if it takes most of the gland for something else."""
        parts = np.stack([maps.of(part) for part in PARTS])
        parts = interpolate(parts, maps.grid, gland.grid.crop(gland.box))
        if parts.sum(axis=0)[gland.voxels].mean() < 0.5:
            return None
        return tidy((parts.argmax(axis=0) + HEAD) * gland.voxels)

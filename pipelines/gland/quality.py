"""Whether a CT's values are of the kind that the models learned from, measured around the gland."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.threads import in_threads

SLICES = 7  # through the gland, that are looked at
SMOOTHING_MM = 5.0
GAS_HU, FAT_BELOW_HU = -400.0, -35.0
# Fat has -110 HU at 120 kV, and -135 at 70 kV. At 40 keV it has -150 or less.
MIN_FAT_HU = -145.0
# A thin patient has little fat, but the gland is bright too only if all values are shifted.
MIN_FAT_FRACTION, BRIGHT_GLAND_HU = 0.002, 120.0
# Between neighbouring pixels. Sharp kernels exceed it; no training scan comes near.
MAX_NOISE_HU = 40.0


@dataclass(frozen=True)
class ImageQuality:
    fat_hu: float | None  # its lower quartile, clear of gas; None if there is next to none
    gland_hu: float
    noise_hu: float

    @staticmethod
    def of(volume: Volume, gland: Mask) -> "ImageQuality":
        levels = np.quantile(gland.indices[:, 0], np.linspace(0.1, 0.9, SLICES), method="nearest")
        size = np.ceil(SMOOTHING_MM / np.array(volume.grid.spacing_mm[1:])).astype(int)

        def values_in(level: int) -> tuple[Array, Array, Array]:
            """Of smoothed tissue, of the gland, and of the steps between its pixels."""
            hu = volume.read_slice(level).astype(np.float32)
            smooth, floor = ndimage.uniform_filter(hu, size), float(hu.min())
            gas_hu = max(GAS_HU, floor + 5) if floor < MIN_FAT_HU else GAS_HU  # if it was clipped
            tissue = smooth[ndimage.minimum_filter(smooth, 2 * size + 1) > gas_hu]
            hu, inside = hu[gland.box[1:]], gland.voxels[level - gland.box[0].start]
            return tissue, hu[inside], np.diff(hu, axis=1)[inside[:, 1:]]

        slices = in_threads(values_in, np.unique(levels).tolist())
        values, own, differences = (np.concatenate(each) for each in zip(*slices, strict=True))
        fat = values[values < FAT_BELOW_HU]
        has_fat = len(fat) > MIN_FAT_FRACTION * len(values)
        return ImageQuality(
            float(np.percentile(fat, 25)) if has_fat else None,
            float(np.median(own)),
            _robust_sd(differences) / 2**0.5,
        )

    @property
    def miscalibration(self) -> str | None:
        """Why the scan's values cannot be Hounsfield units."""
        if self.fat_hu is None and self.gland_hu > BRIGHT_GLAND_HU:
            return (
                "the values are not calibrated Hounsfield units: nothing has the attenuation of "
                f"fat, and the gland reads {self.gland_hu:.0f} HU"
            )
        return None

    @property
    def doubt(self) -> str | None:
        """Why a negative result on this scan could not be trusted."""
        if self.fat_hu is not None and self.fat_hu < MIN_FAT_HU:
            return f"fat reads {self.fat_hu:.0f} HU, as at a low energy or with shifted values"
        if self.noise_hu > MAX_NOISE_HU:
            return f"the image has {self.noise_hu:.0f} HU of noise, as from a sharp kernel"
        return None


def _robust_sd(values: Array) -> float:
    return float(np.median(np.abs(values)) / 0.6745) if len(values) else 0.0

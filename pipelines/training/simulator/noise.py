"""A scan's own noise: measured where the image is flat, and drawn afresh."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage, stats

from pipelines.geometry.volume import Array

SOFT_TISSUE_HU = (0, 140)  # clear of the limits to which exported scans are often clipped


@dataclass(frozen=True)
class Noise:
    sd_hu: float
    correlations: tuple[float, ...]  # between neighbours, along each axis

    @staticmethod
    def of(hu: Array, spacing_mm: Array) -> Noise:
        smooth = ndimage.gaussian_filter(hu, 2.5 / spacing_mm)
        slope = np.linalg.norm(np.gradient(smooth, *spacing_mm), axis=0)
        soft = (smooth > SOFT_TISSUE_HU[0]) & (smooth < SOFT_TISSUE_HU[1])
        flat = soft & (slope <= np.percentile(slope[soft], 15))
        rest = hu - smooth

        def variance(axis: int, lag: int) -> float:
            steps = (rest - np.roll(rest, lag, axis))[flat & np.roll(flat, lag, axis)]
            return float(stats.median_abs_deviation(steps, scale="normal") ** 2 / 2)

        whole = max(variance(int(spacing_mm.argmin()), 3), 1.0)
        correlation = (float(np.clip(1 - variance(axis, 1) / whole, 0, 0.7)) for axis in range(3))
        return Noise(whole**0.5, tuple(correlation))

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Array:
        noise = rng.standard_normal(shape, dtype=np.float32) * np.float32(self.sd_hu)
        for axis, correlation in enumerate(self.correlations):
            # The kernel (side, 1, side) gives neighbours a correlation of 2 side / (1 + 2 side²).
            side = correlation / (1 + np.sqrt(1 - 2 * correlation**2))
            kernel = np.array([side, 1, side])
            noise = ndimage.correlate1d(noise, kernel / np.linalg.norm(kernel), axis, mode="wrap")
        return noise

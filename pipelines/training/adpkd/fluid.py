"""How much of each voxel a body of fluid fills, when slices are thicker than the body is wide.

Places are in millimetres along an array's own axes, from the centre of its first voxel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from pipelines.geometry.volume import Array, Box, box_between


class Filling(NamedTuple):
    box: Box
    fraction: Array  # from 0 to 1


@dataclass(frozen=True)
class VoxelGeometry:
    """The voxels of a scan, which shapes of fluid are drawn in."""

    shape: tuple[int, ...]
    spacing_mm: Array
    thickness_mm: float  # of a slice; less than the spacing where there are gaps
    blur_mm: float  # within a slice, as a Gaussian's sigma

    @staticmethod
    def random(shape: tuple[int, ...], spacing_mm: Array, rng: Generator) -> "VoxelGeometry":
        thickness_mm = spacing_mm[0] * min(rng.uniform(0.8, 1.2), 1.0)
        return VoxelGeometry(shape, spacing_mm, thickness_mm, rng.uniform(0.0, 1.1))

    def ellipsoid(self, centre_mm: Array, radii_mm: Array, angle: float = 0.0) -> Filling:
        """The first radius is across the slices; `angle` turns the other two within them."""
        reach_mm = np.array([radii_mm[0], *[radii_mm[1:].max()] * 2])
        box = self._box(centre_mm - reach_mm, centre_mm + reach_mm)
        fine = 1 if radii_mm[1:].min() > 5 * self.spacing_mm[1] else 4
        z, y, x = (
            ((np.arange(axis.start * n, axis.stop * n) + 0.5) / n - 0.5) * step - middle
            for axis, n, step, middle in zip(
                box, (1, fine, fine), self.spacing_mm, centre_mm, strict=True
            )
        )
        turned = (y[:, None] + 1j * x) * np.exp(1j * angle)
        inside = 1 - (turned.real / radii_mm[1]) ** 2 - (turned.imag / radii_mm[2]) ** 2
        half_chord = radii_mm[0] * np.sqrt(inside.clip(0))
        z, half = z[:, None, None], self.thickness_mm / 2
        within = (np.minimum(z + half, half_chord) - np.maximum(z - half, -half_chord)).clip(0)
        fraction = within.reshape(len(z), len(y) // fine, fine, len(x) // fine, fine).mean(
            axis=(2, 4)
        )
        return self._blurred(box, fraction / self.thickness_mm)

    def tube(self, course_mm: Array, radius_mm: float) -> Filling:
        """Along a line through these points."""
        along_mm = np.r_[0, np.linalg.norm(np.diff(course_mm, axis=0), axis=1).cumsum()]
        at, step_mm = np.linspace(0, along_mm[-1], int(along_mm[-1] * 3) + 2, retstep=True)
        line = np.stack([np.interp(at, along_mm, axis) for axis in course_mm.T], axis=1)
        line = ndimage.gaussian_filter1d(line, 8, axis=0, mode="nearest")
        box = self._box(line.min(axis=0) - radius_mm, line.max(axis=0) + radius_mm)
        # The line's length in each voxel, spread over the tube's width.
        layers = np.array([(-0.6, 0, 0), (0, 0, 0), (0.6, 0, 0)]) * radius_mm
        points = (line + layers[:, None]).reshape(-1, 3) / self.spacing_mm
        edges = [np.arange(axis.start, axis.stop + 1) - 0.5 for axis in box]
        length_mm = np.histogramdd(points, edges)[0] * step_mm / len(layers)
        side = np.arange(-(reach := int(radius_mm / self.spacing_mm[1]) + 1), reach + 1)
        apart_mm = np.hypot(side[:, None] * self.spacing_mm[1], side * self.spacing_mm[2])
        disc = ((radius_mm - apart_mm) / self.spacing_mm[1] + 0.5).clip(0, 1)
        fraction = ndimage.convolve(length_mm, disc[None] / disc.sum(), mode="constant")
        fraction *= np.pi * radius_mm**2 / self.spacing_mm.prod()
        return self._blurred(box, fraction.clip(0, 1), min_blur_mm=0.6)

    def _box(self, low_mm: Array, high_mm: Array) -> Box:
        start, last = (np.round(mm / self.spacing_mm) for mm in (low_mm, high_mm))
        return box_between(start - (0, 2, 2), last + (1, 3, 3), self.shape)

    def _blurred(self, box: Box, fraction: Array, min_blur_mm: float = 0.0) -> Filling:
        sigma = max(self.blur_mm, min_blur_mm) / self.spacing_mm[1:]
        return Filling(box, ndimage.gaussian_filter(fraction, sigma, axes=(1, 2), truncate=3))

"""Registering one phase of a CT to another: rigidly, by mutual information, around the gland."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pipelines.geometry.resample import resample
from pipelines.geometry.volume import Array, Grid, Volume

if TYPE_CHECKING:
    import SimpleITK as sitk

SPACING_MM = (2.5, 2.5, 2.5)
AROUND_MM = 12.0  # the fat and vessels that move with the gland, but not the spine
SEARCH_MM = 25.0
WINDOW_HU = (-150, 250)
# Contrast changes little in this range, so two phases of one body look alike in it.
PLAIN_WINDOW_HU = (-110, 30)


@dataclass(frozen=True)
class Motion:
    """From a point of the fixed scan to the same tissue in the moving one."""

    turn: Array  # 3 x 3
    shift: Array

    def __call__(self, points: Array) -> Array:
        return np.asarray(points @ self.turn.T + self.shift)

    @property
    def degrees(self) -> float:
        return float(np.degrees(Rotation.from_matrix(self.turn).magnitude()))

    def undone(self, moving: Volume) -> Volume:
        """The same voxels, placed where their tissue is in the fixed scan. Nothing is resampled."""
        return Volume(moving.grid.turned(self.turn, -self.shift), moving.read_slice)


@dataclass(frozen=True)
class Target:
    """The part of the fixed scan that others are registered to."""

    hu: Array
    counted: Array
    grid: Grid

    @staticmethod
    def around(points: Array, fixed: Volume) -> Target:
        region = fixed.grid.widened((points.min(axis=0), points.max(axis=0)), (AROUND_MM,) * 2)
        grid = Grid.covering(*region, SPACING_MM)
        outside = np.ones(grid.shape, bool)
        cells = grid.indices(points).round().astype(int).clip(0, np.array(grid.shape) - 1)
        outside[tuple(cells.T)] = False
        near = ndimage.distance_transform_edt(outside, SPACING_MM) <= AROUND_MM
        return Target(resample(fixed, grid, WINDOW_HU), near, grid)

    def register(self, moving: Volume, guess: Array) -> Motion | None:
        """From a guess at the shift. None if the scans do not overlap enough to be compared."""
        import SimpleITK as sitk  # slow to import, and few studies need it

        low, high = (corner + guess for corner in self.grid.bounds)
        grid = Grid.covering(*moving.grid.widened((low, high), (SEARCH_MM,) * 2), SPACING_MM)
        rigid = sitk.Euler3DTransform()
        rigid.SetCenter(self.grid.points(np.argwhere(self.counted)).mean(axis=0).tolist())
        rigid.SetTranslation(guess.tolist())

        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # sums in one order, so that a rerun gives the same numbers
        method.SetMetricAsMattesMutualInformation(24)
        method.SetMetricFixedMask(_image(self.counted.astype(np.uint8), self.grid))
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.05, 60, 0.6, 1e-8)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel([2, 1])
        method.SetSmoothingSigmasPerLevel([3.0, 0.0])
        method.SetInitialTransform(rigid, inPlace=True)
        try:
            method.Execute(
                _image(self.hu, self.grid), _image(resample(moving, grid, WINDOW_HU), grid)
            )
        except RuntimeError:  # all that SimpleITK raises
            return None
        return Motion(
            np.reshape(rigid.GetMatrix(), (3, 3)), np.array(rigid.TransformPoint((0.0, 0.0, 0.0)))
        )

    def correlation(self, registered: Volume) -> float:
        """The correlation of the patterns of fat and tissue, which the search did not optimise."""
        both = [
            np.clip(hu[self.counted], *PLAIN_WINDOW_HU)
            for hu in (self.hu, resample(registered, self.grid, WINDOW_HU))
        ]
        return float(np.corrcoef(both)[0, 1]) if min(map(np.ptp, both)) > 0 else 0.0


def _image(array: Array, grid: Grid) -> sitk.Image:
    """Of an array on an axial grid."""
    import SimpleITK as sitk

    image: sitk.Image = sitk.GetImageFromArray(array)
    image.SetOrigin(grid.origins[0].tolist())
    image.SetSpacing(grid.spacing_mm[::-1])
    return image

"""NIfTI files to volumes and back."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pipelines.errors import InputError
from pipelines.volume import Array, Grid, Volume

SUFFIXES = (".nii", ".nii.gz")


def read_array(path: Path) -> tuple[Array, Grid]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        image = sitk.ReadImage(str(path))
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"{path} cannot be read as NIfTI: {cause}") from error
    array = sitk.GetArrayFromImage(image)
    if array.ndim != 3 or image.GetDimension() != 3 or min(array.shape) < 2:
        raise InputError(f"{path} is not one 3D volume: its size is {array.shape[::-1]}")
    if not np.isfinite(array).all():
        raise InputError(f"{path} holds values that are not finite numbers")
    steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1]
    return array, Grid.regular(array.shape, np.array(image.GetOrigin()), steps)


def read_volume(path: Path) -> Volume:
    return Volume.of(*read_array(path))


def write_array(array: Array, grid: Grid, path: Path) -> None:
    """Write an array on an evenly spaced grid without tilt."""
    steps = np.stack([grid.column_step, grid.row_step, grid.origins[1] - grid.origins[0]])
    spacing = np.linalg.norm(steps, axis=1)
    image = sitk.GetImageFromArray(array)
    image.SetOrigin(grid.origins[0].tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing[:, None]).T.ravel().tolist())
    sitk.WriteImage(image, str(path))

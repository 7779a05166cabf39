"""NIfTI files to volumes and back. With nibabel, since ITK reads a truncated file as whole."""

import zlib
from pathlib import Path

import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.nifti1 import Nifti1Image, load
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from pipelines.errors import InputError, as_input_error
from pipelines.geometry.volume import Array, Grid, Volume

SUFFIXES = (".nii", ".nii.gz")
MAX_VOXELS = 2 * 10**9
_SWAP_RAS_AND_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_NIBABEL_ERRORS = (ImageFileError, HeaderDataError, WrapStructError)
_UNREADABLE = (OSError, EOFError, ValueError, zlib.error, *_NIBABEL_ERRORS)


def read_array(path: Path, is_slab: bool = False) -> tuple[Array, Grid]:
    """A slab may have a single slice, which is then doubled."""
    with as_input_error(f"{path} cannot be read as NIfTI", *_UNREADABLE):
        image = load(path)
        shape = image.shape
        if (
            len(shape) < 3
            or min(shape[: 2 if is_slab else 3]) < 2
            or any(side > 1 for side in shape[3:])
        ):
            raise InputError(f"{path} is not one 3D volume: its size is {shape}")
        if np.prod(shape, dtype=float) > MAX_VOXELS:
            raise InputError(f"{path} has over {MAX_VOXELS:,} voxels: its size is {shape}")
        array = np.asarray(image.dataobj).reshape(shape[:3], order="F").T
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{path} holds values that are not finite numbers")
    affine = _SWAP_RAS_AND_LPS @ image.affine
    placed = image.header["sform_code"] or image.header["qform_code"]
    if not placed or not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise InputError(f"{path} has no usable sform or qform, so left and right are unknown")
    array = array.repeat(2, axis=0) if len(array) == 1 else array
    return array, Grid.regular(array.shape, affine[:3, 3], affine[:3, :3].T[::-1])


def read_volume(path: Path) -> Volume:
    return Volume.of(*read_array(path))


def write_array(array: Array, grid: Grid, path: Path) -> None:
    """Write an array on an evenly spaced grid."""
    affine = np.eye(4)
    slice_step = (grid.origins[-1] - grid.origins[0]) / (len(grid.origins) - 1)
    affine[:3] = np.stack([grid.column_step, grid.row_step, slice_step, grid.origins[0]], axis=1)
    image = Nifti1Image(array.T, _SWAP_RAS_AND_LPS @ affine)
    image.set_qform(image.affine, code="scanner")
    image.to_filename(path)

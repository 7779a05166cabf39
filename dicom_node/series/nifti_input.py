"""A NIfTI file as a study, and that study's segmentations as NIfTI again."""

import re
from pathlib import Path

import numpy as np

from dicom_node.series.convert import write_ct_series, write_t2_series
from pipelines import nifti
from pipelines.errors import InputError
from pipelines.findings import Findings
from pipelines.geometry.volume import Array, Grid, Volume

# Slices are at least this much thicker than pixels are wide, before another axis is taken for them.
THICKER = 1.5
SOURCE_FOLDER, LABELS_SUFFIX = "source", "-labels.nii.gz"  # in a study's folder of results


class WrongModality(InputError):
    """The file is intact, but its values are not those of the scan that it was taken for."""


def is_nifti(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(nifti.SUFFIXES)


def _as_acquired(array: Array, grid: Grid) -> tuple[Array, Grid]:
    """A view with the thick axis first: a coronal scan turned to RAS has it in the middle."""
    thick = int(np.argmax(np.array(grid.spacing_mm) * (THICKER, 1, 1)))
    order = [thick, *(axis for axis in range(3) if axis != thick)]
    steps = np.stack([grid.origins[1] - grid.origins[0], grid.row_step, grid.column_step])
    turned = array.transpose(order)
    return turned, Grid.regular(turned.shape, grid.origins[0], steps[order])


def _read(path: Path, is_t2: bool) -> Volume:
    array, grid = nifti.read_array(path)
    if not is_t2:
        if array.min() >= 0:  # in Hounsfield units, air and fat are below zero
            raise WrongModality(
                f"{path} has no value below zero, so it is no CT in Hounsfield units; "
                "if it is T2 MRI, add --t2"
            )
        return Volume.of(array, grid)
    # Resampling leaves a few values a little below zero, and those are cut off harmlessly.
    if np.percentile(array, 5) < -0.02 * array.max():
        raise WrongModality(
            f"{path} has many values below zero, as a CT or a normalised image has; "
            "give a T2 with the scanner's values"
        )
    return Volume.of(*_as_acquired(array, grid))


def patient_of(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", path.name.split(".")[0])[:60]


def as_series(path: Path, folder: Path, seed: str, is_t2: bool = False) -> list[Path]:
    """Write the volume as CT or MR, for the results to refer to. Its UIDs follow from `seed`."""
    write, name = (write_t2_series, "T2 from NIfTI") if is_t2 else (write_ct_series, "From NIfTI")
    return write(_read(path, is_t2), folder, seed, patient_of(path), name)


def write_labels(path: Path, folder: Path, pipeline: str, findings: Findings) -> None:
    """A pipeline's segments as a label map on the input's grid, numbered in their order."""
    segments = [
        segment  # the ducts are in pdac's map alone, and the vessels in none
        for segment in findings.segments
        if segment.is_gland or segment.is_lesion or (pipeline == "pdac" and segment.measurements)
    ]
    if segments:
        grid = nifti.read_array(path)[1]
        labels = np.zeros(grid.shape, np.uint8)
        for number, segment in enumerate(segments, 1):
            points = segment.mask.points
            labels[tuple(np.rint(grid.indices(points)).astype(int).T)] = number
        nifti.write_array(labels, grid, folder / f"{pipeline}{LABELS_SUFFIX}")

"""Views of a stack. Each is a `Grid` whose rows run down the screen and columns to the right."""

from dataclasses import dataclass

import numpy as np

from pipelines.geometry.volume import Array, Grid

# The radiological convention, in patient space: to the right, down, and on to the next slice.
AXES = {
    "axial": np.array([(1, 0, 0), (0, 1, 0), (0, 0, -1)]),
    "coronal": np.array([(1, 0, 0), (0, 0, -1), (0, 1, 0)]),
    "sagittal": np.array([(0, 1, 0), (0, 0, -1), (1, 0, 0)]),
}
MAX_PIXELS = 2048  # along a reformat's side
_LETTERS = ("RL", "AP", "FH")
_NAMED_FROM = 0.25  # of a unit vector: about 15 degrees


@dataclass(frozen=True)
class Reorientation:
    """The transpose and flips that bring stored slices upright. No value is interpolated."""

    transposed: bool
    row_sign: int
    column_sign: int
    slice_sign: int

    @staticmethod
    def of(grid: Grid, plane: str) -> "Reorientation":
        right, down, onward = AXES[plane]
        rows, columns = (step / np.linalg.norm(step) for step in (grid.row_step, grid.column_step))
        if transposed := bool(abs(rows @ right) > abs(columns @ right)):
            rows, columns = columns, rows
        along = (rows @ down, columns @ right, grid.normal @ onward)
        return Reorientation(transposed, *(1 if cosine >= 0 else -1 for cosine in along))

    def pixels(self, stored: Array) -> Array:
        return (stored.T if self.transposed else stored)[:: self.row_sign, :: self.column_sign]

    def grid(self, stored: Grid) -> Grid:
        sides = [(stored.row_step, stored.rows), (stored.column_step, stored.columns)]
        (down, rows), (right, columns) = sides[:: -1 if self.transposed else 1]
        top = rows - 1 if self.row_sign < 0 else 0
        left = columns - 1 if self.column_sign < 0 else 0
        origins = stored.origins[:: self.slice_sign] + (top * down + left * right)
        return Grid(origins, down * self.row_sign, right * self.column_sign, rows, columns)


def reformat_grid(source: Grid, source_plane: str, plane: str) -> Grid:
    """Along the patient's own axes, however the source is tilted."""
    right, down, onward = axes = AXES[plane]
    slice_mm, row_mm, column_mm = source.spacing_mm
    ends = np.stack(source.bounds) @ axes.T
    low, extent = ends.min(axis=0), np.ptp(ends, axis=0)
    # A whole number of pixels to each slice, so that an even stack's values are met exactly.
    source_steps = [column_mm, row_mm, slice_mm / max(1, round(slice_mm / 1.25))]
    steps = np.abs(axes @ AXES[source_plane].T) @ source_steps
    steps = np.maximum(steps, extent / (MAX_PIXELS - 1))
    columns, rows, slices = np.maximum((extent / steps + 1e-3).astype(int) + 1, 2)
    vectors = np.stack([onward * steps[2], down * steps[1], right * steps[0]])
    return Grid.regular((slices, rows, columns), low @ axes, vectors)


def orientation_letters(direction: Array) -> str:
    """As DICOM's PatientOrientation: L for the left, LP for the left and somewhat to the back."""
    unit = direction / np.linalg.norm(direction)
    named = (axis for axis in np.argsort(-np.abs(unit)) if abs(unit[axis]) > _NAMED_FROM)
    return "".join(_LETTERS[axis][int(unit[axis] > 0)] for axis in named)

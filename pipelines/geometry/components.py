"""Connected components of masks. Voxels connect through their faces, unless stated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipelines.geometry.volume import Array, Grid, Mask

ALL_AROUND = np.ones((3, 3, 3), bool)  # through edges and corners too


def largest(mask: Array) -> Array:
    numbered, count = ndimage.label(mask)
    if count < 2:
        return mask.copy()
    return np.asarray(numbered == np.bincount(numbered.ravel())[1:].argmax() + 1)


def split(mask: Array, grid: Grid, min_ml: float, reaching: Array | None = None) -> list[Array]:
    """The components (`ALL_AROUND`) that are this large and have a voxel in `reaching`."""
    numbered, _ = ndimage.label(mask, ALL_AROUND)
    large = np.bincount(numbered.ravel()) * grid.voxel_ml.mean() >= min_ml
    numbers = np.unique(numbered if reaching is None else numbered[reaching])
    return [numbered == number for number in numbers if number and large[number]]


def surfaces(numbered: Array) -> dict[int, Array]:
    """The indices of each numbered component's outer voxels."""
    mask = numbered > 0
    outer = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    owner = numbered[tuple(outer.T)]
    return {int(number): outer[owner == number] for number in np.unique(owner)}


def join(mask: Array, spacing_mm: Sequence[float], reach_mm: float = np.inf) -> Array:
    """The largest component, joined by thin lines to all within reach of it or of each other."""
    numbered, count = ndimage.label(mask)
    if count < 2:
        return mask.copy()
    outer = surfaces(numbered)
    newest = int(np.bincount(numbered.ravel())[1:].argmax() + 1)
    joined = numbered == newest
    nearest: dict[int, tuple[float, Array, Array]] = {}
    while True:
        surface = outer.pop(newest)
        tree = KDTree(surface * spacing_mm)
        for number, voxels in outer.items():
            distances, partners = tree.query(voxels * spacing_mm)
            best = distances.argmin()
            if number not in nearest or distances[best] < nearest[number][0]:
                nearest[number] = (distances[best], voxels[best], surface[partners[best]])
        if not nearest:
            return np.asarray(joined)
        newest = min(nearest, key=lambda number: nearest[number][0])
        distance, start, end = nearest.pop(newest)
        if distance > reach_mm:
            return np.asarray(joined)
        joined |= numbered == newest
        joined[tuple(_voxel_line(start, end).T)] = True


def _voxel_line(start: Array, end: Array) -> Array:
    """The voxels of a straight line that steps along one axis at a time."""
    counts = np.abs(end - start)
    axes = np.repeat(np.arange(3), counts)
    order = np.argsort(np.concatenate([(np.arange(n) + 0.5) / n for n in counts]), kind="stable")
    return np.asarray(start + np.cumsum(np.diag(np.sign(end - start))[axes[order]], axis=0))


def middle_voxel(mask: Mask) -> Array:
    """The deepest point of its largest section, which lies within it whatever its shape."""
    index = int(mask.voxels.sum(axis=(1, 2)).argmax())
    depth = ndimage.distance_transform_edt(np.pad(mask.voxels[index], 1))[1:-1, 1:-1]
    local = np.array([index, *np.unravel_index(depth.argmax(), depth.shape)])
    return np.asarray(local + [axis.start for axis in mask.box])

"""The roles of the models that segment lesions and ducts, and their probabilities combined."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid
from pipelines.inference.segmenter import StructureMaps

SOLID_ROLE, CYST_ROLE = "pdac", "lesions"
STRUCTURES = ("tumour", "cyst", "pancreatic_duct", "bile_duct")


def combined(maps: Sequence[StructureMaps], weights: Sequence[float]) -> dict[str, Array]:
    """On the first one's grid, each structure's weighted mean over the models that know it."""
    grid, means = maps[0].grid, {}
    for name in STRUCTURES:
        knowing = [(m, weight) for m, weight in zip(maps, weights, strict=True) if name in m.names]
        if knowing:
            total = sum(weight * _on(grid, each.of(name), each.grid) for each, weight in knowing)
            means[name] = np.asarray(total / sum(weight for _, weight in knowing))
    return means


def _on(target: Grid, values: Array, source: Grid) -> Array:
    if source.shape == target.shape and np.allclose(source.bounds, target.bounds):
        return values
    return np.asarray(interpolate(values[None], source, target)[0])

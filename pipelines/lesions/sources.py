"""The roles of the models that segment lesions and ducts, and their probabilities combined."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Grid

SOLID_ROLE, CYST_ROLE = "pdac", "lesions"
STRUCTURES = ("tumour", "cyst", "pancreatic_duct", "bile_duct")


class ModelMaps(Protocol):
    """One model's probabilities, as `StructureMaps` gives them."""

    @property
    def names(self) -> Collection[str]: ...

    @property
    def grid(self) -> Grid: ...

    def of(self, structure: str, /) -> Array: ...


def combined(maps: Sequence[ModelMaps], weights: Sequence[float]) -> dict[str, Array]:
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

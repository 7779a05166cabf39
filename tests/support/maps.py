"""Probabilities drawn by hand, in place of the lesion networks'."""

import numpy as np

from pipelines.geometry.volume import Grid
from pipelines.lesions import examination
from pipelines.lesions.kinds import KindModel
from pipelines.lesions.maps import Maps


def points_of(grid):
    return np.stack([grid.slice_points(k) for k in range(grid.shape[0])])


def draw(monkeypatch, probabilities, densenet=None):
    """`probabilities(points, gland)` gives them by structure. The DenseNet agrees, unless told."""

    def read_maps(volume, segment, gland, sources):
        grid = Grid.covering(gland.bounds[0] - 20, gland.bounds[1] + 20, (1.5, 1, 1))
        drawn = probabilities(points_of(grid), gland)
        return Maps({name: np.float32(each) for name, each in drawn.items()}, grid, gland, volume)

    def decide(self, volume, lesion, by_segmenters):
        return self.plan.kind(by_segmenters if densenet is None else densenet, by_segmenters)

    monkeypatch.setattr(examination, "read_maps", read_maps)
    monkeypatch.setattr(KindModel, "decide", decide)

"""The middles of vessels, on a grid of 1 mm along the patient's axes. Points are (z, y, x)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from pipelines.geometry.volume import Array

SHORTEST_BRANCH_MM = 8


@dataclass(frozen=True)
class Centreline:
    points: Array  # about a millimetre apart
    directions: Array

    @staticmethod
    def along(path: Array) -> "Centreline":
        padded = np.pad(path.astype(float), ((12, 12), (0, 0)), mode="reflect", reflect_type="odd")
        tangents = ndimage.gaussian_filter1d(padded, 3.0, axis=0, order=1)[12:-12]
        lengths = np.linalg.norm(tangents, axis=1, keepdims=True).clip(1e-6)
        return Centreline(
            ndimage.gaussian_filter1d(padded, 1.5, axis=0)[12:-12], tangents / lengths
        )

    def __getitem__(self, which: slice | Array) -> "Centreline":
        return Centreline(self.points[which], self.directions[which])

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True)
class Tree:
    """A vessel with its branches, in one piece."""

    voxels: Array

    @cached_property
    def depth_mm(self) -> Array:
        (tight,) = ndimage.find_objects(self.voxels.view(np.uint8))
        box = tuple(slice(max(axis.start - 1, 0), axis.stop + 1) for axis in tight)
        depth = np.zeros(self.voxels.shape, np.float32)
        depth[box] = ndimage.distance_transform_edt(self.voxels[box])
        return depth

    def ways_from(self, start: Array) -> MCP_Geometric:
        """Its `traceback` keeps to the middle."""
        cost = np.where(self.voxels, 1 / self.depth_mm.clip(1) ** 3, -1.0)
        ways = MCP_Geometric(cost)
        ways.find_costs([start.tolist()])
        return ways

    def path(self, ways: MCP_Geometric, end: Array) -> Array:
        """Without its last steps, which leave the middle for the wall."""
        path = np.array(ways.traceback(end.tolist()))
        depths = self.depth_mm[tuple(path.T)]
        return path[: np.flatnonzero(depths >= 0.85 * np.median(depths[-15:]))[-1] + 1]

    def _distances_from(self, start: Array) -> Array:
        distances = MCP_Geometric(np.where(self.voxels, 1.0, -1.0)).find_costs([start.tolist()])[0]
        return np.asarray(distances[self.voxels])

    def branches(self) -> list[Centreline]:
        """From one end to the farthest, then to whatever is still far from all lines so far."""
        voxels = np.argwhere(self.voxels)
        root = voxels[self._distances_from(voxels[0]).argmax()]
        ways, distances = self.ways_from(root), self._distances_from(root)
        covered, lines = np.zeros(len(voxels), bool), []
        known = np.zeros(self.voxels.shape, bool)
        while not covered.all():
            end = np.where(covered, -1, distances).argmax()
            path = self.path(ways, voxels[end])
            depths = self.depth_mm[tuple(path.T)]
            path = path[(depths >= 0.85 * np.median(depths[:15])).argmax() :]
            new = ~known[tuple(path.T)]
            if new.sum() >= SHORTEST_BRANCH_MM:
                lines.append(Centreline.along(path)[new])
            away, nearest = KDTree(path).query(voxels)
            covered |= away <= 1.5 * self.depth_mm[tuple(path[nearest].T)] + 2
            covered |= np.linalg.norm(voxels - voxels[end], axis=1) < SHORTEST_BRANCH_MM
            known[self.voxels] = covered
        return lines


def trees(mask: Array, smallest: int = 50) -> list[Tree]:
    """The largest first."""
    numbered, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(numbered.ravel())[1:]
    return [Tree(numbered == n + 1) for n in np.argsort(-sizes) if sizes[n] >= smallest]

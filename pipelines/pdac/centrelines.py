"""The middles of vessels, on a grid of 1 mm along the patient's axes. Points are (z, y, x)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from pipelines.geometry import components
from pipelines.geometry.volume import Array

SHORTEST_BRANCH_MM = 8


def first(flags: Array) -> int:
    """The index of the first that is true; their number if none is."""
    return int(np.append(flags, True).argmax())


@dataclass(frozen=True, eq=False)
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

    def steps_within(self, length_mm: float) -> int:
        """How many points reach this length from its start. A diagonal step is over 1 mm."""
        steps_mm = np.linalg.norm(np.diff(self.points, axis=0), axis=1)
        return 1 + first(steps_mm.cumsum() > length_mm)

    def steps_along(self, other: "Centreline") -> int:
        """How many points it takes to part from a line with the same start; 0 for another start."""
        return first(KDTree(other.points).query(self.points)[0] > 2)


@dataclass(frozen=True)
class Tree:
    """A vessel with its branches, as one component. Indices are those of the whole grid."""

    probability: Array  # within the component's box, and 0 outside the component
    corner: Array  # of that box

    @cached_property
    def voxels(self) -> Array:
        """The indices of the segmented voxels, without the faint ones that may join them."""
        return np.asarray(np.argwhere(self.probability > 0.5) + self.corner)

    @cached_property
    def _depth_mm(self) -> Array:
        return np.asarray(ndimage.distance_transform_edt(self.probability > 0.5))

    def depth_mm(self, points: Array) -> Array:
        """The distance to the wall, which on a centreline is the vessel's radius."""
        return np.asarray(self._depth_mm[tuple((np.rint(points).astype(int) - self.corner).T)])

    def core(self, depth_mm: float) -> Array:
        """The indices of the largest component that lies deeper than this."""
        return np.asarray(np.argwhere(components.largest(self._depth_mm > depth_mm)) + self.corner)

    def ways_from(self, starts: Array) -> MCP_Geometric:
        """Its `traceback` keeps to the middle, and crosses a faint stretch only if it must."""
        inside = self.probability > 0
        cost = np.full(inside.shape, -1.0)
        cost[inside] = np.maximum(self._depth_mm[inside], self.probability[inside]) ** -3
        ways = MCP_Geometric(cost)
        ways.find_costs((starts - self.corner).tolist())
        return ways

    def path(self, ways: MCP_Geometric, end: Array) -> Array:
        """Without its last steps, which leave the middle for the wall."""
        path = np.array(ways.traceback((end - self.corner).tolist())) + self.corner
        depths = self.depth_mm(path)
        is_central = (depths > 0) & (depths >= 0.85 * np.median(depths[-15:]))
        return np.asarray(path[: np.flatnonzero(is_central)[-1] + 1])

    def _distances_from(self, starts: Array) -> Array:
        flood = MCP_Geometric(np.where(self.probability > 0, 1.0, -1.0))
        distances = flood.find_costs((starts - self.corner).tolist())[0]
        return np.asarray(distances[self.probability > 0.5])

    def paths(self, roots: Array, beyond_mm: float = -1) -> Iterator[tuple[Array, Array]]:
        """From the roots to the farthest end, then to whatever is still far from all paths so far.

        Ends lie `beyond_mm` from the roots. With each path comes which of its points are new.
        """
        ways, distances = self.ways_from(roots), self._distances_from(roots)
        wanted = distances > beyond_mm
        voxels, distances = self.voxels[wanted], distances[wanted]
        covered, known = np.zeros(len(voxels), bool), np.zeros(self.probability.shape, bool)
        while not covered.all():
            end = voxels[np.where(covered, -1, distances).argmax()]
            path = self.path(ways, end)
            yield path, ~known[tuple((path - self.corner).T)]
            away, nearest = KDTree(path).query(voxels)
            covered |= away <= 1.5 * self.depth_mm(path[nearest]) + 2
            covered |= np.linalg.norm(voxels - end, axis=1) < SHORTEST_BRANCH_MM
            known[tuple((voxels - self.corner).T)] = covered

    def branches(self) -> list[Centreline]:
        """Lines that together run through all of it, each stretch once."""
        root = self.voxels[self._distances_from(self.voxels[:1]).argmax()]
        lines = []
        for path, is_new in self.paths(root[None]):
            depths = self.depth_mm(path)
            first = (depths >= 0.85 * np.median(depths[:15])).argmax()
            if is_new[first:].sum() >= SHORTEST_BRANCH_MM:
                lines.append(Centreline.along(path[first:])[is_new[first:]])
        return lines


def trees(probability: Array, smallest: int = 50, joined_at: float = 0.5) -> list[Tree]:
    """Those with `smallest` segmented voxels, the largest first. Fainter voxels may join them."""
    numbered, count = ndimage.label(probability > joined_at, np.ones((3, 3, 3)))
    sizes = np.bincount(numbered[probability > 0.5], minlength=count + 1)[1:]
    boxes, found = ndimage.find_objects(numbered), []
    for index in np.argsort(-sizes)[: (sizes >= smallest).sum()]:
        box = tuple(slice(max(axis.start - 1, 0), axis.stop + 1) for axis in boxes[index])
        own = np.where(numbered[box] == index + 1, probability[box], 0)
        found.append(Tree(own, np.array([axis.start for axis in box])))
    return found

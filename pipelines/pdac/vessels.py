"""The vessels around one gland, and a lesion's contact with them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipelines.clinical.staging import AORTA, BY_KIND, COELIAC, DECISIVE, HEPATIC, PORTAL, SMA
from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Array, Box, Grid, Mask
from pipelines.lesions.maps import mask_on
from pipelines.pdac import naming
from pipelines.pdac.centrelines import Centreline, trees
from pipelines.pdac.contact import widest_arc

NEIGHBOURHOOD_MM = 25
LOST_WITHIN_MM = 8.0
OVAL_MM = 3.0  # by how much a vessel may exceed the round tube that fits in it
# Left of the aorta's middle by this much, what runs along the gland is splenic.
SPLENIC_BEYOND_MM = {"artery": 20.0, "vein": 15.0}
AORTA_FROM_HEAD_MM = 45.0  # at most, for a scan that does not show it
_SPLENIC = {"artery": naming.SPLENIC_ARTERY, "vein": naming.SPLENIC_VEIN}
_KIND = {name: kind for kind, names in BY_KIND.items() for name in names}
# The ends at which a segmentation may have lost the vessel.
_FREE_ENDS = {
    **dict.fromkeys((SMA, COELIAC, HEPATIC), (-1,)),
    PORTAL: (0, -1),
}


@dataclass(frozen=True)
class Contact:
    """In degrees. A vessel or a kind that was not followed has no entry."""

    by_kind: dict[str, float]  # the most with any artery, and any vein, that cannot be splenic
    by_name: dict[str, float]  # of the vessels that were followed past the lesion
    may_be_splenic: dict[str, float]  # by kind, where it is more; this never counts
    # By name, of touched vessels that were lost near the lesion, where they may be touched more.
    at_least: dict[str, float] = field(default_factory=dict)
    # By name and by kind, for each angle over 0: the vessel's middle where it was measured.
    points: dict[str, Array] = field(default_factory=dict)  # in patient space

    @property
    def touched(self) -> dict[str, float]:
        """The named vessels with any contact, whether or not they were followed past it."""
        return {name: angle for name, angle in (self.by_name | self.at_least).items() if angle}


@dataclass(frozen=True)
class Vessels:
    grid: Grid  # 1 mm, along the patient's axes
    probabilities: dict[str, Array]  # of "artery" and "vein"
    head: Array  # indices
    scan: Grid

    @staticmethod
    def around(gland: Mask, arteries: Array, veins: Array, region: Grid) -> Vessels:
        """`arteries` and `veins` are masks or probabilities on `region`."""
        (low, high), points = gland.bounds, gland.points
        grid = Grid.covering(
            np.maximum(low - 50, region.bounds[0]),
            np.minimum(high + 50, region.bounds[1]),
            (1, 1, 1),
        )
        artery, vein = interpolate(np.stack([arteries, veins]), region, grid)
        head = np.median(points[points[:, 0] < low[0] + (high[0] - low[0]) / 4 + 1], axis=0)
        probabilities = {"artery": artery, "vein": vein}
        return Vessels(grid, probabilities, grid.indices(head[None])[0], gland.grid)

    @cached_property
    def named(self) -> dict[str, Centreline]:
        return naming.name_arteries(self.probabilities["artery"]) | naming.name_veins(
            self.probabilities["vein"], self.head
        )

    def contact(self, lesion: Mask) -> Contact:
        padded = Mask.of(lesion.whole(), lesion.grid)
        source = lesion.grid.crop(padded.box)
        box = self.grid.box_around(*source.bounds)
        fraction = np.zeros(self.grid.shape, np.float32)
        fraction[box] = interpolate(padded.voxels[None], source, self.grid.crop(box))[0]
        near = KDTree(self.grid.indices(lesion.points))
        arcs = {
            name: widest_arc([line], self.probabilities[_KIND[name]], fraction)
            for name, line in self.named.items()
            if name in _KIND
        }
        by_name = {name: a.degrees for name, a in arcs.items() if not self._is_lost(name, near)}
        at_least = {
            name: a.degrees for name, a in arcs.items() if a.degrees and name not in by_name
        }
        by_kind, doubtful = {}, {}
        around = self.grid.box_around(*lesion.bounds, margin_mm=NEIGHBOURHOOD_MM)
        for kind, vessel in self.probabilities.items():
            sure, unsure = (
                widest_arc(each, vessel, fraction) for each in self._unnamed(kind, around)
            )
            named = [arc for name, arc in arcs.items() if _KIND.get(name) == kind]
            widest = arcs[kind] = max([*named, sure], key=lambda arc: arc.degrees)
            # No contact can be stated only of vessels that were followed past the lesion.
            if widest.degrees or all(name in by_name for name in DECISIVE if _KIND[name] == kind):
                by_kind[kind] = widest.degrees
            if unsure.degrees > widest.degrees:
                doubtful[kind] = unsure.degrees
        points = {
            name: self.grid.points(np.rint(arc.centre).astype(int))
            for name, arc in arcs.items()
            if arc.centre is not None
        }
        return Contact(by_kind, by_name, doubtful, at_least, points)

    def mask(self, name: str) -> Mask:
        """A vessel of a `Contact`, near the gland, on the scan's grid. No two of them overlap."""
        inside = self.probabilities[_KIND[name]] > 0.5
        voxels = np.argwhere(inside)
        wall = KDTree(np.argwhere(ndimage.binary_dilation(inside) & ~inside))
        # Each voxel goes to the vessel whose tube it lies deepest in, or least far outside.
        outside_mm = {}
        for other, line in self.named.items():
            if _KIND.get(other) == _KIND[name]:
                away_mm, nearest = KDTree(line.points).query(voxels)
                outside_mm[other] = away_mm - wall.query(line.points)[0][nearest]
        own = outside_mm.pop(name)
        is_own = own < np.min([np.full(len(own), OVAL_MM), *outside_mm.values()], axis=0)
        inside[tuple(voxels[~is_own].T)] = False
        return mask_on(self.scan, inside, self.grid, 0.5)

    def _is_lost(self, name: str, lesion: KDTree) -> bool:
        """A mask that stops at or before the lesion may hide an encased or occluded vessel."""
        line = self.named[name]
        fraction = ndimage.map_coordinates(self.probabilities[_KIND[name]], line.points.T, order=1)
        if (lesion.query(line.points[fraction <= 0.5])[0] < LOST_WITHIN_MM).any():
            return True
        if name == HEPATIC and line.steps_within(naming.HEPATIC_LENGTH_MM - 2) < len(line):
            return False
        if name == COELIAC and self.named.keys() & {HEPATIC, naming.SPLENIC_ARTERY}:
            return False
        for end in _FREE_ENDS.get(name, ()):
            point, onwards = line.points[end], line.directions[end] * (1 if end else -1)
            ahead = point + np.arange(NEIGHBOURHOOD_MM)[:, None] * onwards
            if lesion.query(ahead)[0].min() < LOST_WITHIN_MM:
                return True
        lowest = line.points[-1]
        below = lesion.data[lesion.data[:, 0] < lowest[0], 1:] - lowest[1:]
        descends = name in (SMA, PORTAL)
        return descends and bool((np.linalg.norm(below, axis=1) < NEIGHBOURHOOD_MM).any())

    def _unnamed(self, kind: str, box: Box) -> tuple[list[Centreline], list[Centreline]]:
        """All vessels of a kind in a box: what cannot be splenic, and what may be."""
        corner = [axis.start for axis in box]
        lines = [
            Centreline(line.points + corner, line.directions)
            for tree in trees(self.probabilities[kind][box])
            for line in tree.branches()
        ]
        aorta = self.named.get(AORTA)
        middle = np.median(aorta.points[:, 2]) if aorta else self.head[2] + AORTA_FROM_HEAD_MM
        lines = [line[line.points[:, 2] < middle + SPLENIC_BEYOND_MM[kind]] for line in lines]
        if splenic := self.named.get(_SPLENIC[kind]):
            course = KDTree(splenic.points)
            return [line[course.query(line.points)[0] > 4] for line in lines], []
        may_be = [
            (z > self.head[0]) & (x > self.head[2] + 10) for z, _, x in (n.points.T for n in lines)
        ]
        pairs = list(zip(lines, may_be, strict=True))
        return [line[~flags] for line, flags in pairs], [line[flags] for line, flags in pairs]

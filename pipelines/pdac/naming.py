"""Telling the vessels that decide resectability from masks that say only "artery" or "vein".

A vessel is named only where the usual anatomy is plainly there. A variant, or a vessel that the
outline loses, stays unnamed. Points are (z, y, x) on a grid of 1 mm along the patient's axes.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pipelines.geometry import components
from pipelines.geometry.volume import Array
from pipelines.pdac.centrelines import Centreline, Tree, trees

AORTA, COELIAC, HEPATIC, SMA = "aorta", "coeliac", "common hepatic", "SMA"
PORTAL, SPLENIC_ARTERY, SPLENIC_VEIN = "SMV-portal", "splenic artery", "splenic vein"
AORTA_RADIUS_MM = 6.0
HEPATIC_LENGTH_MM = 40


def name_arteries(arteries: Array) -> dict[str, Centreline]:
    """The aorta, and from its front the coeliac trunk above and the SMA below."""
    depth = ndimage.distance_transform_edt(arteries)
    core = components.largest(depth > AORTA_RADIUS_MM)
    levels = np.flatnonzero(core.any(axis=(1, 2)))
    if len(levels) < 30:
        return {}
    middles = np.array([(z, *ndimage.center_of_mass(core[z])) for z in levels])
    named = {AORTA: Centreline.along(middles)}
    from_core = ndimage.distance_transform_edt(~core)
    # The two arise close together, and their outlines often part only some way from the wall.
    for clear_mm in (3, 6, 9):
        beyond_mm = from_core - AORTA_RADIUS_MM - clear_mm
        starts = _front_branches(arteries & (beyond_mm > 0), beyond_mm < 2, depth, middles)
        if len(starts) == 2 and starts[0].tree is not starts[1].tree:
            lower, upper = sorted(starts, key=lambda branch: branch.start[0])
            if 6 <= upper.start[0] - lower.start[0] <= 40:
                return named | _sma(lower, clear_mm) | _coeliac(upper, clear_mm)
    return named


class _Branch(NamedTuple):
    start: Array
    outwards: Array  # from the aorta's middle
    tree: Tree

    def from_the_wall(self, path: Array, clear_mm: int) -> Array:
        """A path from `start`, with the stretch before it taken as straight."""
        steps = np.arange(clear_mm - 2, 0, -1)[:, None]
        return np.concatenate([self.start - steps * self.outwards, path])


def _front_branches(branches: Array, near: Array, depth: Array, middles: Array) -> list[_Branch]:
    mouths, count = ndimage.label(branches & near, np.ones((3, 3, 3)))
    whole, found = trees(branches, smallest=200), []
    for number in range(1, count + 1):
        voxels = np.argwhere(mouths == number)
        start = voxels[depth[tuple(voxels.T)].argmax()]
        outwards = start - middles[np.abs(middles[:, 0] - start[0]).argmin()]
        tree = next((tree for tree in whole if tree.voxels[tuple(start)]), None)
        in_front = -outwards[1] > max(0.6 * abs(outwards[2]), AORTA_RADIUS_MM)
        if tree and in_front and depth[tuple(start)] >= 2:
            found.append(_Branch(start, outwards / np.linalg.norm(outwards), tree))
    return found


def _sma(branch: _Branch, clear_mm: int) -> dict[str, Centreline]:
    start, _, tree = branch
    voxels = np.argwhere(tree.depth_mm >= min(1.4, tree.depth_mm.max()))
    end = voxels[(voxels[:, 0] + 0.5 * np.abs(voxels[:, 2] - start[2])).argmin()]
    # A large branch up and to the right is a hepatic artery that arises here.
    replaced = ((voxels[:, 2] < start[2] - 25) & (voxels[:, 0] > start[0] - 10)).any()
    if replaced or start[0] - end[0] < 25:
        return {}
    path = tree.path(tree.ways_from(start), end)
    return {SMA: Centreline.along(branch.from_the_wall(path, clear_mm))}


def _coeliac(branch: _Branch, clear_mm: int) -> dict[str, Centreline]:
    """It ends where the way to the right, the hepatic artery, parts from that to the left."""
    start, _, tree = branch
    voxels, ways = np.argwhere(tree.voxels), tree.ways_from(start)
    right, left = (
        branch.from_the_wall(tree.path(ways, voxels[pick(voxels[:, 2])]), clear_mm)
        for pick in (np.argmin, np.argmax)
    )
    apart = np.linalg.norm(right[:, None] - left, axis=2).min(axis=1) > 2
    fork = int(apart.argmax())
    # What turns steeply down is the gastroduodenal artery, whose encasement decides nothing.
    down = (Centreline.along(right).directions[:, 0] < -0.75) | (right[:, 0] < right[fork, 0] - 15)
    right = right[: fork + 1 + int(np.append(down[fork + 1 :], True).argmax())]
    if (
        not 3 <= fork <= 50
        or right[fork, 2] - right[-1, 2] < 15
        or left[-1, 2] - right[fork, 2] < 15
    ):
        return {}
    line = Centreline.along(right)
    return {
        COELIAC: line[:fork],
        HEPATIC: line[fork : fork + HEPATIC_LENGTH_MM],
        SPLENIC_ARTERY: Centreline.along(left)[fork:],
    }


def name_veins(veins: Array, head: Array) -> dict[str, Centreline]:
    """The way from below the head to the liver, if it is unbroken. `head` is the head's middle."""
    tree = next(iter(trees(veins, smallest=2000)), None)
    if tree is None or not len(voxels := np.argwhere(tree.depth_mm >= 2.5)):
        return {}
    bottom = voxels[(voxels[:, 0] + 0.5 * np.abs(voxels[:, 2] - head[2] - 15)).argmin()]
    top = voxels[(voxels[:, 0] - voxels[:, 2]).argmax()]
    if bottom[0] > head[0] - 5 or top[0] < head[0] + 15 or top[2] > head[2] + 10:
        return {}
    ways = tree.ways_from(top)
    trunk = tree.path(ways, bottom)
    beside_head = trunk[np.abs(trunk[:, 0] - head[0]).argmin()]
    if not -10 < beside_head[2] - head[2] < 40:
        return {}
    named = {PORTAL: Centreline.along(trunk)}
    left = tree.path(ways, voxels[voxels[:, 2].argmax()])
    apart = np.linalg.norm(left[:, None] - trunk, axis=2).min(axis=1) > 6
    if left[-1, 2] > trunk[:, 2].max() + 20 and left[-1, 0] > head[0] and apart.any():
        named[SPLENIC_VEIN] = Centreline.along(left)[int(apart.argmax()) :]
    return named

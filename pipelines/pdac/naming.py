"""Telling the vessels that decide resectability from maps that say only "artery" or "vein".

A vessel is named only where the usual anatomy is plainly there. A variant, or a vessel that the
segmentation loses, stays unnamed. Points are (z, y, x) on a grid of 1 mm along the patient's
axes: z runs to the head, y to the back and x to the left.
"""

import numpy as np
from scipy.spatial import KDTree

from pipelines.clinical.staging import AORTA, COELIAC, HEPATIC, PORTAL, SMA
from pipelines.geometry.volume import Array
from pipelines.pdac.centrelines import SHORTEST_BRANCH_MM, Centreline, Tree, first, trees

SPLENIC_ARTERY, SPLENIC_VEIN = "splenic artery", "splenic vein"
# A thin artery's segmentation often breaks. It is followed through a gap where the network
# still gives it this probability, for this length.
FAINT, MAX_GAP_MM = 0.03, 15
AORTA_RADIUS_MM, MIN_AORTA_LENGTH_MM = 6.0, 30
MIN_TRUNK_RADIUS_MM = 2.0
MIN_SMA_DESCENT_MM = 25
MAX_MERGED_MM = 12  # the SMA and the coeliac trunk may be segmented as one for this length
MAX_ORIGINS_APART_MM = 40
SIDEWAYS_MM = 15  # a branch that gets this far to the right or the left is hepatic or splenic
USUAL_COELIAC_MM, MAX_COELIAC_MM = 20, 50
HEPATIC_LENGTH_MM = 40


def name_arteries(arteries: Array) -> dict[str, Centreline]:
    """The aorta, and from its front the SMA and, above that, the coeliac trunk."""
    tree = next(iter(trees(arteries, joined_at=FAINT)), None)
    if tree is None or len(np.unique(tree.core(AORTA_RADIUS_MM)[:, 0])) < MIN_AORTA_LENGTH_MM:
        return {}
    # A slender aorta narrows below that radius on its way down, and is no branch there.
    wall_mm = min(AORTA_RADIUS_MM, 0.7 * tree.depth_mm(tree.voxels).max())
    core = tree.core(wall_mm)
    levels = np.unique(core[:, 0])
    aorta = Centreline.along(np.array([core[core[:, 0] == z].mean(axis=0) for z in levels]))
    courses = [c for c in _courses(tree, core, wall_mm) if _is_front_branch(c, aorta, tree)]
    return {AORTA: aorta} | (_name_courses(courses, tree) if courses else {})


def _courses(tree: Tree, core: Array, wall_mm: float) -> list[Centreline]:
    """From the aorta's wall to the end of each branch, so that several may start together."""
    to_core, courses = KDTree(core), []
    for path, _ in tree.paths(core, beyond_mm=wall_mm + SHORTEST_BRANCH_MM):
        path = path[(to_core.query(path)[0] > wall_mm).argmax() :]
        segmented = np.flatnonzero(tree.depth_mm(path))
        gaps_mm = np.linalg.norm(np.diff(path[segmented], axis=0), axis=1)
        last = segmented[first(gaps_mm > MAX_GAP_MM)]
        if last >= SHORTEST_BRANCH_MM:
            courses.append(Centreline.along(path[: last + 1]))
    return courses


def _is_front_branch(course: Centreline, aorta: Centreline, tree: Tree) -> bool:
    start = course.points[:SHORTEST_BRANCH_MM].mean(axis=0)
    _, back, left = start - aorta.points[np.abs(aorta.points[:, 0] - start[0]).argmin()]
    in_front = -back > max(0.6 * abs(left), AORTA_RADIUS_MM)
    # Streaks may cut the aorta in two, and its lower part then descends as the SMA does.
    is_aorta = np.median(tree.depth_mm(course.points)) > AORTA_RADIUS_MM
    return in_front and not is_aorta and _radius_mm(course, tree) >= MIN_TRUNK_RADIUS_MM


def _name_courses(courses: list[Centreline], tree: Tree) -> dict[str, Centreline]:
    # The gastroduodenal artery may descend as far as the SMA, but well to the right.
    lowest = max(courses, key=lambda course: _descent_mm(course) - abs(_leftwards_mm(course)))
    descends = _descent_mm(lowest) >= MIN_SMA_DESCENT_MM
    above = [course for course in courses if _arises_above(course, lowest)]
    separate = [course for course in above if not course.steps_along(lowest)]
    named = {}
    if above:
        widest = max(separate or above, key=lambda course: _radius_mm(course, tree))
        own = [course for course in above if course.steps_along(widest)]
        # A branch of the SMA, or one of two arteries above it, may be a variant hepatic artery.
        is_only_trunk = descends and bool(separate) and all(course in own for course in separate)
        named = _coeliac(own, must_fork=not is_only_trunk)
        # With a second artery to the liver, a clear common hepatic artery would reassure falsely.
        if any(_runs_to_the_liver(course) for course in courses if course not in own):
            named.pop(HEPATIC, None)
    # With no trunk above it, one that also runs sideways may itself be the coeliac trunk.
    runs_straight_down = np.ptp(lowest.points[:, 2]) < _descent_mm(lowest) / 2
    if descends and (separate or COELIAC in named or runs_straight_down):
        return {SMA: lowest} | named
    return named


def _arises_above(course: Centreline, other: Centreline) -> bool:
    shared = course.steps_along(other)
    if shared > other.steps_within(MAX_MERGED_MM):
        return False
    clear = min(shared + SHORTEST_BRANCH_MM, len(course), len(other)) - 1
    return bool(0 < course.points[clear, 0] - other.points[clear, 0] <= MAX_ORIGINS_APART_MM)


def _runs_to_the_liver(course: Centreline) -> bool:
    up, _, left = course.points[-1] - course.points[0]
    return bool(left < -25 and up > -10)


def _coeliac(courses: list[Centreline], must_fork: bool) -> dict[str, Centreline]:
    """It ends where the way to the right, the hepatic artery, parts from that to the left."""
    right, left = (pick(courses, key=_leftwards_mm) for pick in (min, max))
    fork = right.steps_along(left)
    if (
        3 <= fork <= right.steps_within(MAX_COELIAC_MM)
        and min(-_leftwards_mm(right[fork:]), _leftwards_mm(left[fork:])) >= SIDEWAYS_MM
    ):
        return {COELIAC: right[:fork], SPLENIC_ARTERY: left[fork:]} | _hepatic(right[fork:])
    if must_fork:
        return {}
    # One branch is lost. Calling the other coeliac would make its encasement decisive, so the
    # trunk is taken to end where it turns aside, and at its usual length at the latest.
    course = right if _leftwards_mm(right) <= -SIDEWAYS_MM else left
    turn = SHORTEST_BRANCH_MM + first(np.abs(course.directions[SHORTEST_BRANCH_MM:, 2]) > 0.7)
    end = min(turn, course.steps_within(USUAL_COELIAC_MM))
    return {COELIAC: course[:end]} | _hepatic(course[end:])


def _hepatic(course: Centreline) -> dict[str, Centreline]:
    """What turns steeply down is the gastroduodenal artery, whose encasement decides nothing."""
    heights, (up, _, left) = course.points[:, 0], course.directions.T
    down = (up < -0.75) | (heights < heights[:1] - 15)
    # A hepatic artery may sag, but then climbs again towards the liver.
    down &= ~np.logical_or.accumulate(((up > 0.3) & (left < -0.3))[::-1])[::-1]
    course = course[: 1 + first(down[1:])]
    if _leftwards_mm(course) > -SIDEWAYS_MM:
        return {}
    # Its directions are taken anew, so that its end does not point down the turn.
    return {HEPATIC: Centreline.along(course.points)[: course.steps_within(HEPATIC_LENGTH_MM)]}


def _radius_mm(course: Centreline, tree: Tree) -> float:
    """At its start."""
    return float(np.median(tree.depth_mm(course.points[:SHORTEST_BRANCH_MM])))


def _descent_mm(course: Centreline) -> float:
    return float(course.points[0, 0] - course.points[-1, 0])


def _leftwards_mm(course: Centreline) -> float:
    return float(course.points[-1, 2] - course.points[0, 2]) if len(course) else 0.0


def name_veins(veins: Array, head: Array) -> dict[str, Centreline]:
    """The way from below the head to the liver, if it is unbroken. `head` is the head's middle."""
    tree = next(iter(trees(veins, smallest=2000)), None)
    if tree is None or not len(voxels := tree.voxels[tree.depth_mm(tree.voxels) >= 2.5]):
        return {}
    bottom = voxels[(voxels[:, 0] + 0.5 * np.abs(voxels[:, 2] - head[2] - 15)).argmin()]
    top = voxels[(voxels[:, 0] - voxels[:, 2]).argmax()]
    if bottom[0] > head[0] - 5 or top[0] < head[0] + 15 or top[2] > head[2] + 10:
        return {}
    ways = tree.ways_from(top[None])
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

"""Which lesion of an earlier study is this one, and whether that is sure."""

from collections.abc import Sequence
from math import dist, inf
from typing import NamedTuple

from pipelines.clinical.lesion_history import EarlierLesion, Prior, Sighting

REACH_MM = 20.0  # a cyst's place moved by up to 14 mm in `benchmarks/growth.py`
MAX_SIZE_RATIO = 2.0  # eight times the volume


class Match(NamedTuple):
    earlier: EarlierLesion
    doubt: str = ""  # why the two may not be one lesion


def within_reach(one: Sighting, other: Sighting) -> bool:
    """A lesion that grows to one side, or merges with its neighbour, moves by up to its radius."""
    radius_mm = max(one.long_axis_mm, other.long_axis_mm) / 2
    return _distance_mm(one, other) <= max(REACH_MM, radius_mm)


def match(
    sighting: Sighting, sightings: Sequence[Sighting], prior: Prior, is_cystic: bool
) -> Match | str:
    """The match, or why there is none. `sightings` are all of its study's, itself among them."""
    before = [lesion.sighting for lesion in prior.lesions]
    if any(each.offset_mm is None for each in (sighting, *before)):
        return f"the gland's outline is too unsure to match it with the study of {prior.day}"
    near = [lesion for lesion in prior.lesions if within_reach(sighting, lesion.sighting)]
    if not near:
        return f"the node marked none here on {prior.day}, but misses many, so it need not be new"
    accepted = [lesion for lesion in near if not lesion.exclusion_reason]
    if not accepted:
        reason = min(each.exclusion_reason for each in near)
        return f"the lesion marked here on {prior.day} {reason}"
    rivals = [each for each in sightings if any(within_reach(each, n.sighting) for n in near)]
    if len(near) > 1 or len(rivals) > 1:
        doubt = f"lesions lie too close together to match them with those of {prior.day}"
        earlier = _of_the_same_rank(sighting, rivals, accepted)
        return Match(earlier, doubt) if earlier else doubt
    return Match(near[0], _doubt(sighting, sightings, near[0].sighting, before, is_cystic))


def _doubt(
    now: Sighting,
    sightings: Sequence[Sighting],
    then: Sighting,
    before: Sequence[Sighting],
    is_cystic: bool,
) -> str:
    """Being each other's only candidate is not enough: the node misses many lesions."""
    if _may_include_a_neighbour(now, sightings, then, before):
        return "two earlier lesions may have merged in this outline"
    if _may_include_a_neighbour(then, before, now, sightings):
        return "the earlier outline may have held two lesions"
    if _distance_mm(now, then) > (now.long_axis_mm + then.long_axis_mm) / 2:
        return "the two do not overlap, and may be different lesions"
    smaller_mm, larger_mm = sorted((now.size_mm, then.size_mm))
    if is_cystic and larger_mm > MAX_SIZE_RATIO * smaller_mm:
        return "one is over twice as long, and they may be different cysts"
    return ""


def _may_include_a_neighbour(
    whole: Sighting, its_study: Sequence[Sighting], part: Sighting, other_study: Sequence[Sighting]
) -> bool:
    """Whether `whole` is long enough to span `part` and a neighbour that matches nothing else."""
    return any(
        neighbour is not part
        and _distance_mm(part, neighbour) <= whole.long_axis_mm
        and not any(within_reach(neighbour, each) for each in its_study)
        for neighbour in other_study
    )


def _of_the_same_rank(
    sighting: Sighting, rivals: Sequence[Sighting], candidates: Sequence[EarlierLesion]
) -> EarlierLesion | None:
    """Largest with largest: a stable cluster then shows no growth, and one that grows does."""
    by_size = sorted(candidates, key=lambda e: (e.sighting.size_mm, e.label), reverse=True)
    rank = sum(rival.size_mm > sighting.size_mm for rival in rivals)
    if rank < len(by_size):
        return by_size[rank]
    return by_size[-1] if sighting.size_mm > by_size[-1].sighting.size_mm else None


def _distance_mm(one: Sighting, other: Sighting) -> float:
    if one.offset_mm is None or other.offset_mm is None:
        return inf
    return dist(one.offset_mm, other.offset_mm)

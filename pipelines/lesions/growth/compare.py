"""Comparing lesions across dates, and choosing the earlier study that says most about each."""

from collections.abc import Sequence
from datetime import date

from pipelines.clinical.kyoto import FAST_GROWTH_MM_PER_YEAR, judge_growth
from pipelines.clinical.lesion_history import EarlierLesion, Growth, History, Prior, Sighting
from pipelines.lesions.growth.matching import match

# `benchmarks/growth.py` measures what these must cover; see docs/scientist/accuracy.md.
MARGIN_MM = 3.7  # the 90th percentile of the differences between two sizes of one cyst
MAX_SLICE_MM = 5.1  # the margin was measured on none thicker
SHORTEST_DAYS = 60  # a yearly rate would multiply the error by more than six
_MEASURED_OTHERWISE = "readers measured one size and the node the other"


def compare(sightings: Sequence[Sighting], history: History, kind: str) -> list[Growth | None]:
    """For each of a study's lesions of one kind. None if there is no study to compare with."""
    day, priors, is_cystic = history.day, history.priors.get(kind, ()), kind == "cystic"
    earlier = [p for p in priors if day is None or p.day is None or p.day < day]
    earlier.sort(key=lambda prior: (prior.day or date.min, prior.uid), reverse=True)
    by_prior = [_against(sightings, day, prior, is_cystic) for prior in earlier]
    return [_most_informative([each[n] for each in by_prior]) for n in range(len(sightings))]


def _against(
    sightings: Sequence[Sighting], day: date | None, prior: Prior, is_cystic: bool
) -> list[Growth]:
    if day is None or prior.day is None:
        remark = f"{'another' if day else 'this'} study has no readable date"
        return [Growth(prior_study_uid=prior.uid, remark=remark) for _ in sightings]
    dated = Growth(prior_study_uid=prior.uid, prior_date=prior.day, days=(day - prior.day).days)
    growths = []
    for sighting in sightings:
        found = match(sighting, sightings, prior, is_cystic)
        if isinstance(found, str):
            growths.append(dated.model_copy(update={"remark": found}))
        else:
            growth = _measured(dated, sighting, found.earlier, is_cystic)
            growths.append(_in_doubt(growth, found.doubt) if found.doubt else growth)
    return growths


def _in_doubt(growth: Growth, doubt: str) -> Growth:
    """Both sizes stay, so that what may be fast growth still adds a reader."""
    reason = f"and {doubt}" if growth.margin_mm is None else f"no rate is given, since {doubt}"
    remark = ", ".join(filter(None, [growth.remark, reason]))
    unrated = {"prior_label": None, "margin_mm": None, "awaits_reading": False}
    return growth.model_copy(update=unrated | {"remark": remark})


def _measured(dated: Growth, now: Sighting, earlier: EarlierLesion, is_cystic: bool) -> Growth:
    then, is_read = earlier.sighting, earlier.read_mm is not None
    assert dated.days is not None
    for_readers_too = {
        "the error of a solid lesion's size is not known": not is_cystic,
        "the slices are too thick": max(now.slice_step_mm, then.slice_step_mm) > MAX_SLICE_MM,
        "the interval is too short": dated.days < SHORTEST_DAYS,
    }
    obstacles = for_readers_too | {
        _MEASURED_OTHERWISE: is_read,
        "it may go on beyond what was examined": now.may_be_cut or then.may_be_cut,
        "another model made the earlier outline": now.model != then.model,
    }
    obstacle = next((words for words, holds in obstacles.items() if holds), None)
    size_mm, prior_mm = (round(each.size_mm, 0 if obstacle else 1) for each in (now, then))
    return dated.model_copy(
        update={
            "prior_label": earlier.label,
            "prior_size_mm": earlier.read_mm if is_read else prior_mm,
            "size_mm": size_mm,
            "margin_mm": None if obstacle else MARGIN_MM,
            "awaits_reading": is_read and not any(for_readers_too.values()),
            "remark": f"no rate is given, since {obstacle}" if obstacle else "",
        }
    )


def with_size_as_read(growth: Growth, size_mm: float) -> Growth:
    """There is a rate only if readers measured the earlier study too."""
    update: dict[str, object] = {"size_mm": size_mm, "margin_mm": None}
    if growth.awaits_reading:
        update |= {"margin_mm": MARGIN_MM, "remark": "both sizes as corrected in reading"}
    elif growth.margin_mm is not None:
        update["remark"] = f"no rate is given, since {_MEASURED_OTHERWISE}"
    return growth.model_copy(update=update)


def _most_informative(newest_first: list[Growth]) -> Growth | None:
    """The newest that answers the guideline. Stable years must not hide recent growth."""
    sized = [growth for growth in newest_first if growth.prior_size_mm is not None]
    for number, growth in enumerate(sized):
        if (status := judge_growth(growth)[0]) == "present":
            return growth
        if status == "absent":
            return next(filter(_is_alarming, sized[:number]), growth)
    rated = [growth for growth in sized if growth.mm_per_year is not None]
    return next(iter([*filter(_is_alarming, sized), *reversed(rated), *sized, *newest_first]), None)


def _is_alarming(growth: Growth) -> bool:
    """Growth beyond the margin, or two sizes that suggest it fast where there is no rate."""
    if growth.margin_mm is not None:
        return growth.has_grown
    gain_mm = (growth.size_mm or 0) - (growth.prior_size_mm or 0)
    return gain_mm > MARGIN_MM and growth.apparent_mm_per_year >= FAST_GROWTH_MM_PER_YEAR

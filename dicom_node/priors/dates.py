"""Which dates are worth comparing with a study's."""

from dicom_node.config.priors import Priors
from dicom_node.runtime.times import day_of
from pipelines.clinical.lesion_history import DAYS_IN_A_YEAR
from pipelines.lesions.growth.compare import SHORTEST_DAYS


def days_between(earlier_date: str, later_date: str) -> int | None:
    earlier, later = day_of(earlier_date), day_of(later_date)
    return (later - earlier).days if earlier and later else None


def is_too_old(settings: Priors, earlier_date: str, study_date: str) -> bool:
    """A scanner's clock may be decades out, and a rate over decades would hide any growth."""
    return (days_between(earlier_date, study_date) or 0) > settings.oldest_years * DAYS_IN_A_YEAR


def is_comparable(settings: Priors, earlier_date: str, study_date: str) -> bool:
    """Whether to fetch or analyse a prior: its date must allow a growth rate."""
    days = days_between(earlier_date, study_date) or 0
    return days >= SHORTEST_DAYS and not is_too_old(settings, earlier_date, study_date)

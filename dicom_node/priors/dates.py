"""When a study was made, and which dates are worth comparing with it."""

import re
from datetime import date

from dicom_node.config.priors import Priors
from pipelines.clinical.lesion_history import DAYS_IN_A_YEAR
from pipelines.lesions.growth.compare import SHORTEST_DAYS

FIRST_YEAR = 1972  # of CT: an earlier date is a placeholder, such as 1 January 1900


def day_of(study_date: str) -> date | None:
    """None if it is missing or unreadable. Old scanners write 2019.03.01."""
    if not (parts := re.fullmatch(r"([0-9]{4})([-./]?)([0-9]{2})\2([0-9]{2})", study_date)):
        return None
    try:
        day = date(int(parts[1]), int(parts[3]), int(parts[4]))
    except ValueError:
        return None
    return day if day.year >= FIRST_YEAR else None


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

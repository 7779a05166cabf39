"""Stored times and dates. The database has UTC without a zone; people and the API need one."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated

from pydantic import AfterValidator

FIRST_YEAR = 1972  # of CT: an earlier date is a placeholder, such as 1 January 1900
Moment = Annotated[datetime, AfterValidator(lambda stored: stored.replace(tzinfo=UTC))]


def midnight(day: date) -> datetime:
    """The start of a local day, as the database stores it."""
    return datetime.combine(day, time()).astimezone(UTC).replace(tzinfo=None)


def day_of(study_date: str) -> date | None:
    """None if it is missing or unreadable. Old scanners write 2019.03.01."""
    if not (parts := re.fullmatch(r"([0-9]{4})([-./]?)([0-9]{2})\2([0-9]{2})", study_date)):
        return None
    try:
        day = date(int(parts[1]), int(parts[3]), int(parts[4]))
    except ValueError:
        return None
    return day if day.year >= FIRST_YEAR else None

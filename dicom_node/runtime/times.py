"""The database stores UTC without a zone; people and the API need one."""

from datetime import UTC, date, datetime, time
from typing import Annotated

from pydantic import AfterValidator

Moment = Annotated[datetime, AfterValidator(lambda stored: stored.replace(tzinfo=UTC))]


def midnight(day: date) -> datetime:
    """The start of a local day, as the database stores it."""
    return datetime.combine(day, time()).astimezone(UTC).replace(tzinfo=None)

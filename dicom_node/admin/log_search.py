"""A search of the log as people type it: in `log`'s options, the console's form or the API."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field

from dicom_node.config.settings import Settings
from dicom_node.runtime.times import midnight
from pipelines.catalogue import TITLES
from pipelines.errors import InputError
from storage.folding import words_of
from storage.queries import Filters
from storage.tables.core import StudyStatus

MAX_WORDS = 12


class LogSearch(BaseModel):
    """An empty field matches everything."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    study: str = Field(default="", description="A study UID.")
    patient: str = Field(default="", description="A patient ID, or words of a name.")
    accession: str = ""
    status: str = Field(default="", description=f"One of {', '.join(StudyStatus)}.")
    sender: str = Field(default="", description="An AE title or a peer's name.")
    pipeline: str = Field(default="", description=f"Assessed by one of {', '.join(TITLES)}.")
    since: str = Field(default="", description="On or after this local day, YYYY-MM-DD.")
    until: str = Field(default="", description="On or before this local day.")

    def filters(
        self, settings: Settings, limit: int | None, offset: int = 0, prefix: str = ""
    ) -> Filters:
        """An error names the field, after `prefix`."""
        if len(words_of(self.patient)) > MAX_WORDS:
            raise InputError(f"{prefix}patient takes up to {MAX_WORDS} words")
        ae_titles = {peer.name: peer.ae_title for peer in settings.peers if peer.ae_title}
        return Filters(
            study_uid=self.study or None,
            patient=self.patient or None,
            accession=self.accession or None,
            status=_one_of(f"{prefix}status", self.status, list(StudyStatus)),
            sender=ae_titles.get(self.sender, self.sender) or None,
            pipeline=_one_of(f"{prefix}pipeline", self.pipeline, list(TITLES)),
            since=_day(f"{prefix}since", self.since, days_later=0),
            before=_day(f"{prefix}until", self.until, days_later=1),
            limit=limit,
            offset=offset,
        )


def _one_of(field: str, value: str, known: Sequence[str]) -> str | None:
    plain = value.lower().replace(" ", "_").replace("-", "_")
    if plain and plain not in known:
        raise InputError(f"{field} is '{value}'; it takes {', '.join(known)}")
    return plain or None


def _day(field: str, day: str, days_later: int) -> datetime | None:
    try:
        return midnight(date.fromisoformat(day) + timedelta(days_later)) if day else None
    except (ValueError, OverflowError):
        raise InputError(f"{field} is '{day}'; write the day as YYYY-MM-DD or YYYYMMDD") from None

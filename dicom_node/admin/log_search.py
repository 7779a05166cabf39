"""A search of the log as people type it: in `log`'s options, the console's form or the API."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

from pydantic import BaseModel, ConfigDict, Field

from dicom_node.config.settings import Settings
from dicom_node.results.assignment import Lane
from dicom_node.runtime.times import FIRST_YEAR, midnight
from dicom_node.triage.verdicts import CYSTIC, Diagnosis
from pipelines.catalogue import TITLES
from pipelines.errors import InputError
from storage.folding import words_of
from storage.queries import Filters
from storage.tables.core import StudyStatus

MAX_WORDS = 12
# What can be searched for, with the diagnoses that count as it.
_GROUPS: dict[str, list[Diagnosis]] = {
    "any": [d for d in Diagnosis if d not in (Diagnosis.AGREE, Diagnosis.NO_LESION)],
    "solid": [Diagnosis.SOLID, Diagnosis.NEUROENDOCRINE],
    "cyst": list(CYSTIC),
    "duct": [Diagnosis.DUCT, Diagnosis.OBSTRUCTED],
    "dismissed": [Diagnosis.NO_LESION],
}
FINDINGS = _GROUPS | {d.value: [d] for d in _GROUPS["any"] if d not in _GROUPS}


class LogSearch(BaseModel):
    """An empty field matches everything."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    study: str = Field(default="", description="A study UID.")
    patient: str = Field(default="", description="A patient ID, or words of a name.")
    accession: str = ""
    status: str = Field(default="", description=f"One of {', '.join(StudyStatus)}.")
    sender: str = Field(default="", description="An AE title or a peer's name.")
    pipeline: str = Field(default="", description=f"Assessed by one of {', '.join(TITLES)}.")
    lane: str = Field(default="", description=f"One of {', '.join(Lane)}.")
    finding: str = Field(
        default="", description=f"As signed, or else as proposed: {', '.join(FINDINGS)}."
    )
    examined_since: str = Field(default="", description="A study date on or after this day.")
    examined_until: str = Field(default="", description="A study date on or before this day.")
    since: str = Field(default="", description="Received on or after this local day, YYYY-MM-DD.")
    until: str = Field(default="", description="Received on or before this local day.")

    def filters(
        self, settings: Settings, limit: int | None, offset: int = 0, prefix: str = ""
    ) -> Filters:
        """An error names the field, as an option if there is a `prefix`."""

        def fault(field: str, why: str) -> InputError:
            name = prefix + field.replace("_", "-") if prefix else field.replace("_", " ")
            return InputError(f"{name} {why}", field=field)

        def one_of(field: str, known: Iterable[str]) -> str | None:
            value, by_key = getattr(self, field), {_key(name): name for name in known}
            if value and _key(value) not in by_key:
                raise fault(field, f"is '{value}'; it takes {', '.join(by_key.values())}")
            return by_key.get(_key(value))

        def day(field: str) -> date | None:
            if not (value := getattr(self, field)):
                return None
            with suppress(ValueError):
                # Midnight in another time zone must still be a date.
                if date.min.year < (parsed := date.fromisoformat(value)).year < date.max.year:
                    return parsed
            raise fault(field, f"is '{value}'; write the day as YYYY-MM-DD or YYYYMMDD")

        def period(start: str, end: str) -> tuple[date | None, date | None]:
            first, last = day(start), day(end)
            if first and last and last < first:  # or it would seem that nothing was found
                raise fault(end, f"is {last}, which is before the first day, {first}")
            return first, last

        if len(words_of(self.patient)) > MAX_WORDS:
            raise fault("patient", f"takes up to {MAX_WORDS} words")
        finding, (since, until) = one_of("finding", FINDINGS), period("since", "until")
        first, last = period("examined_since", "examined_until")
        if first or last:  # a placeholder for an unknown date is in no period
            first = max(first or date.min, date(FIRST_YEAR, 1, 1))
        return Filters(
            study_uid=self.study or None,
            patient=self.patient or None,
            accession=self.accession or None,
            status=one_of("status", StudyStatus),
            sender=_ae_title(settings, self.sender) or None,
            pipeline=one_of("pipeline", TITLES),
            lane=one_of("lane", Lane),
            diagnoses=FINDINGS[finding] if finding else None,
            examined_since=first,
            examined_until=last,
            since=midnight(since) if since else None,
            before=midnight(until + timedelta(days=1)) if until else None,
            limit=limit,
            offset=offset,
        )


def _ae_title(settings: Settings, sender: str) -> str:
    """Of the peer that has this name. Letter case counts only where it tells two peers apart."""
    by_name = {peer.name: peer.ae_title for peer in settings.peers if peer.ae_title}
    if sender in (*by_name, *by_name.values()):
        return by_name.get(sender, sender)
    return next((by_name[name] for name in by_name if name.lower() == sender.lower()), sender)


def _key(name: str) -> str:
    return name.lower().replace(" ", "_").replace("-", "_")

"""The rows past their retention period, among those that do not leave the log with their study."""

from datetime import datetime

from sqlalchemy import ColumnElement, exists
from sqlalchemy.orm import InstrumentedAttribute

from storage.tables.accounts import AuditEntry, Credential
from storage.tables.core import Event, Study
from storage.tables.priors import Fetch, FetchKind

Old = tuple[type[Credential | Fetch | Event | AuditEntry], ColumnElement[bool]]


def _is_in_log(uid: InstrumentedAttribute[str | None]) -> ColumnElement[bool]:
    return exists().where(Study.uid == uid)


def kinds(moment: datetime, jobs_before: datetime, log_before: datetime | None) -> dict[str, Old]:
    # A retrieval says whether a prior is whole, for as long as the prior is there.
    is_in_use = (Fetch.kind == FetchKind.IMAGES) & _is_in_log(Fetch.wanted)
    old: dict[str, Old] = {
        "expired credentials": (Credential, Credential.expires <= moment),
        "requests to a PACS": (Fetch, (Fetch.finished < jobs_before) & ~is_in_use),
    }
    if log_before:
        for name, table in (("events", Event), ("audit entries", AuditEntry)):
            old[name] = table, (table.at < log_before) & ~_is_in_log(table.study_uid)
    return old

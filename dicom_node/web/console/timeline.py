"""A study's history as steps in chronological order."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from dicom_node.cases.views import case_view
from dicom_node.results.study_result import VERIFIED
from storage.queries import Row, iso_time
from storage.tables.cases import Case, CaseState

RUN_TITLES = {
    "queued": "Waiting for analysis",
    "running": "Being analysed",
    "published": "Analysed: version {version}",
    "unchanged": "Analysed again: the same images were chosen, so nothing was sent",
    "superseded": "Analysis superseded by new images or a rerun",
    "failed": "Analysis failed",
}
DELIVERY_TITLES = {
    "sent": "{what} sent to {peer}",
    "pending": "{what} waits for {peer}",
    "awaiting_reading": "{what} goes to {peer} once a radiologist has signed",
    "awaiting_commitment": "{what} sent to {peer}, which has yet to commit it",
    "withheld": "Withheld from {peer}",
    "cancelled": "{what} withdrawn before it reached {peer}",
    "failed": "{what} did not reach {peer}",
}


@dataclass(frozen=True)
class Step:
    at: str
    title: str
    kind: str = ""  # the macro in `steps.html` that shows `details`
    details: Any = None
    is_error: bool = False


def _run_steps(run: Row) -> Iterator[Step]:
    at = run["finished"] or run["started"] or run["queued"]
    yield Step(at, RUN_TITLES[run["state"]].format(**run), "run", run, run["state"] == "failed")

    # A resend is a step of its own.
    sends: Counter[tuple[str, str]] = Counter()
    groups: dict[tuple[str, str, bool, int], list[Row]] = defaultdict(list)
    for row in run["deliveries"]:
        sends[each := (row["peer"], row["file"])] += 1
        groups[row["peer"], row["state"], row["pipeline"] == VERIFIED, sends[each]].append(row)
    for (peer, state, signed, _), rows in sorted(groups.items()):
        what = "The signed report" if signed else f"Version {run['version']}"
        title = DELIVERY_TITLES[state].format(what=what, peer=peer)
        last = max(row["sent"] or row["due"] for row in rows)
        yield Step(last, title, "deliveries", rows, any(row["error"] for row in rows))


def _message_step(row: Row) -> Step:
    title = DELIVERY_TITLES[row["state"]].format(what=f"The {row['event']} message", peer="the RIS")
    return Step(row["sent"] or row["queued"], title, "message", row, bool(row["error"]))


def _case_steps(session: Session, study_uid: str) -> Iterator[Step]:
    """An administrator may also be a reader, so readings are hidden until the case is closed."""
    if session.get(Case, study_uid) is None:
        return
    case = case_view(session, study_uid)
    listed = case.listed
    yield Step(iso_time(listed.opened), f"Triaged: {listed.lane}", "case", case)
    is_over = listed.state in (CaseState.CLOSED, CaseState.REJECTED)
    for reading in case.readings if is_over else ():
        title = f"{reading.role} by {reading.reader}"
        if reading.reset_by:
            title += f", after a password reset by {reading.reset_by}"
        yield Step(iso_time(reading.at), title, "reading", reading)


def timeline(session: Session, history: Row) -> list[Step]:
    received = f"Received from {history['sender']}"
    series = sorted(history["series"], key=lambda row: row["number"].zfill(12))
    steps = [Step(history["first_received"], received, "series", history | {"series": series})]
    steps += [step for run in history["runs"] for step in _run_steps(run)]
    steps += map(_message_step, history["messages"])
    steps += _case_steps(session, history["study_uid"])
    steps += [Step(e["at"], e["message"], is_error=e["is_error"]) for e in history["events"]]
    # Times are whole seconds. Within one, sending follows whatever caused it.
    return sorted(steps, key=lambda step: (step.at, step.kind in ("deliveries", "message")))

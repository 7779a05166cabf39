"""Tables and progress bars for the terminal."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, TaskID
from rich.progress import Progress as Bars
from rich.table import Table
from rich.text import Text

from pipelines.progress import Progress

if TYPE_CHECKING:
    from dicom_node.results.assignment import Assignment, Subject
    from dicom_node.results.summary import Summary


def printable(value: object) -> str:
    """Tags and file names are untrusted, so no escape sequence in them may reach the terminal."""
    return "".join(c if c.isprintable() else " " for c in ("" if value is None else str(value)))


def say(line: str, style: str = "", error: bool = False) -> None:
    Console(stderr=error).print(Text(printable(line), style), soft_wrap=True)


def say_unused(files: Iterable[tuple[Path | str, str]]) -> None:
    """Each file with the reason."""
    for path, why in files:
        say(f"{path} was not used: {why}", "yellow", error=True)


def show_table(columns: Sequence[str], rows: Iterable[Iterable[object]], title: str = "") -> None:
    console = Console()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if title:
        say(title, "bold")
    # In a pipe, each row stays on one line for grep.
    (console if console.is_terminal else Console(width=10_000)).print(table)
    console.print()


def show_pipeline(name: str, entry: Mapping[str, Any]) -> None:
    """One pipeline's entry from `result.json`."""
    reason = f": {entry['reason']}" if entry["reason"] else ""
    say(f"{name}: {entry['status'].replace('_', ' ')}{reason}", "bold")
    if entry["summary"]:
        say(entry["summary"])
    columns = {
        label: {key: f"{value:g}" for key, value in values.items()}
        for label, values in entry["measurements"].items()
    }
    for label, values in entry["assessments"].items():
        columns.setdefault(label, {}).update(values)
    if keys := list(dict.fromkeys(key for values in columns.values() for key in values)):
        show_table(["", *columns], ([key, *(v.get(key) for v in columns.values())] for key in keys))
    for note in entry["notes"]:
        say(note)
    if entry["models"]:
        say(f"Models: {', '.join(entry['models'])}")


def node_verdict(subject: "Subject") -> str:
    from dicom_node.triage.floors import is_unvalidated
    from dicom_node.triage.verdicts import proposal

    caveat = " (not validated on patients)" if is_unvalidated(subject) else ""
    return f"{proposal(subject)}{caveat}"


def show_summary(summary: "Summary") -> None:
    for heading, paragraphs in summary.sections():
        say(heading.upper(), "bold")
        for paragraph in paragraphs:
            for number, line in enumerate(paragraph.splitlines()):
                say(f"     {line}" if number else f"  {line}")


def show_classes(assignment: "Assignment") -> None:
    """The summary leaves out a class that is not validated, as it goes to the PACS."""
    for subject in assignment.subjects:
        if subject.classification:
            say(f"{subject.label} is classed as {node_verdict(subject)}.")


def show_decisions(decisions: Iterable[Mapping[str, Any]]) -> None:
    rows = [
        (d["pipeline"], d["stack"], "chosen" if d["chosen"] else "skipped", d["reason"])
        for d in decisions
    ]
    if rows:
        show_table(["pipeline", "stack", "decision", "why"], rows)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars on a terminal; elsewhere, a line each minute, and for each tenth of over 500 steps."""
    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    last_line = time.monotonic()
    with Bars(
        *Bars.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=3600,  # it must span several steps, and a study can take minutes
    ) as bars:

        def report(task: str, done: int, total: int) -> None:
            nonlocal last_line
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total, visible=done < total)
            is_a_tenth = total > 500 and done % (total // 10) == 0
            if not console.is_terminal and (is_a_tenth or time.monotonic() - last_line >= 60):
                last_line, seconds = time.monotonic(), bars.tasks[tasks[task]].time_remaining
                left = f", {timedelta(seconds=seconds)} left" if seconds else ""
                say(f"{task}: {done}/{total}{left}", error=True)

        yield report

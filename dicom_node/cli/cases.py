"""Listing and reading cases, and `evaluate triage`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli import evaluation
from dicom_node.cli.display import node_verdict, say, show_table
from dicom_node.cli.options import (
    Config,
    Limit,
    StudyUid,
    database_session,
    readable_text,
    settings_from,
)
from pipelines.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from dicom_node.cases.views import CaseView
    from dicom_node.results.assignment import Subject

cases = typer.Typer(help="List the cases that need reading, and read them.", no_args_is_help=True)

Name = Annotated[str, typer.Option("--reader", help="The radiologist's name, as it is signed.")]
Senior = Annotated[bool, typer.Option("--senior", help="The reader is a senior.")]
Version = Annotated[
    int | None,
    typer.Option(help="The version of the results that was read; needed if there are several."),
]


def register(app: typer.Typer) -> None:
    app.add_typer(cases, name="cases")
    evaluation.evaluate.command("triage")(evaluate_triage)


@cases.command("list")
def list_cases(
    reader: Annotated[str | None, typer.Option(help="Only what this reader may take.")] = None,
    senior: Senior = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Closed and routine ones too, the newest first.")
    ] = False,
    search: Annotated[
        str, typer.Option(help="Words of a name, patient ID or accession.", callback=readable_text)
    ] = "",
    limit: Limit = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
    config: Config = None,
) -> None:
    """The waiting cases: the urgent first, then the oldest."""
    from dicom_node.accounts.users import find_reader
    from dicom_node.cases.worklist import WAITING, worklist
    from storage.queries import iso_time
    from storage.tables.cases import CaseState

    states = list(CaseState) if everything else WAITING
    max_rows = limit or (None if as_json else 100)
    with database_session(settings_from(config)) as session:
        who = None if reader is None else find_reader(session, reader, senior)
        rows = worklist(session, who, states, search=search, limit=max_rows)
    if as_json:
        print(json.dumps([dict(row) for row in rows], indent=1, default=iso_time))
        return
    show_table(
        ["opened", "", "lane", "state", "readings", "patient_id", "accession", "study_uid"],
        (
            (iso_time(r.opened), "URGENT" if r.urgent else "", r.lane, r.outcome or r.state)
            + (f"{r.readings_used} of {r.readings_needed}", r.patient_id, r.accession, r.study_uid)
            for r in rows
        ),
    )
    if len(rows) == max_rows and limit is None:
        say(f"These are the first {max_rows}; see more with --limit.", error=True)


@cases.command()
def show(study_uid: StudyUid, config: Config = None) -> None:
    """A case's findings. Its readings are shown once it awaits no first or second one."""
    from dicom_node.cases.views import case_view
    from storage.queries import iso_time

    with database_session(settings_from(config)) as session:
        view = case_view(session, study_uid.strip())
    listed = view.listed
    say(f"Study {listed.study_uid}, patient {listed.patient_id}, version {listed.version}", "bold")
    say(view.assignment.model_copy(update={"urgent": listed.urgent}).statement)
    if view.assignment.score is not None:
        say(f"Case score: {view.assignment.score:.2f}, from 0 to 1, for a lesion that is no cyst.")
    if view.flagged_by:
        say(f"Flagged by {view.flagged_by}: {view.flag_comment}")
    for number, subject in enumerate(view.assignment.subjects, 1):
        _show_subject(number, subject)
    if view.readings:
        show_table(
            ["at", "version", "reader", "role", "counts", "verdicts", "comment"],
            (
                (iso_time(r.at), r.version, r.reader, r.role, "yes" if r.counts else "no")
                + ("; ".join(f"{k}: {v.in_full}" for k, v in r.verdicts.items()), r.comment)
                for r in view.readings
            ),
            "Readings",
        )
    _show_state(view)


def _show_subject(number: int, subject: Subject) -> None:
    from dicom_node.summary.lesion import explained

    say(f"{number}. {subject.label}: the node says {node_verdict(subject)}", "bold")
    if subject.obstruction:
        say(subject.obstruction)
    for answer in subject.classification.answers if subject.classification else ():
        say(explained(answer))
    rows = [
        (k, t.title, f"{subject.measurements[k]:g} {t.symbol}") for k, t in subject.terms.items()
    ]
    rows += [(c.key, f"{c.title} ({c.grade})", f"{c.status}: {c.basis}") for c in subject.criteria]
    if rows:
        show_table(["key", "item", "value"], rows)


def _show_state(view: CaseView) -> None:
    from dicom_node.triage.wording import finding_in_words, outcome_in_words

    listed = view.listed
    if view.conclusion:
        for finding in view.conclusion.findings:
            say(finding_in_words(finding))
        say(f"The case is closed. {outcome_in_words(view.conclusion)}", "bold")
    elif listed.state == "rejected":
        say("The images of this case were rejected, so its readings no longer count.", "bold")
    elif listed.state == "arbitration":
        say("The case awaits a senior's arbitration.", "bold")
    elif listed.state == "open":
        say(f"The case has {listed.readings_used} of {listed.readings_needed} readings.", "bold")


def _version_read(view: CaseView, version: int | None) -> int:
    if version is None and view.listed.version > 1:
        raise InputError(
            f"the results have {view.listed.version} versions; say which was read, with --version"
        )
    return 1 if version is None else version


@cases.command()
def read(
    study_uid: StudyUid,
    reader: Name,
    verdict: Annotated[
        list[str] | None,
        typer.Option(
            help="agree, 'no lesion', 'IPMN malignant', SCN and so on. With several lesions, "
            "repeat it as NUMBER=VERDICT, by the numbers of `cases show`."
        ),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            help="Correct a measurement or checklist item: long_axis_mm=21, thick_wall=present. "
            "Choose another outcome with outcome=follow-up and reason=TEXT. "
            "With several lesions, NUMBER.KEY=VALUE.",
        ),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            help="Add a missed lesion, also to a routine study: 'series=2; image=41; column=260; "
            "row=214; mm=14; part=tail; verdict=solid tumour'. Columns and rows count from 0."
        ),
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="The values that were queried are right.")
    ] = False,
    only_preview: Annotated[
        bool, typer.Option("--preview", help="Print the report that it gives; record nothing.")
    ] = False,
    comment: Annotated[str, typer.Option(help="It goes into the signed report.")] = "",
    senior: Senior = False,
    arbitrate: Annotated[
        bool, typer.Option("--arbitrate", help="Decide a disagreement; needs --senior.")
    ] = False,
    correct: Annotated[
        bool, typer.Option("--correct", help="Replace your own reading; the old one is kept.")
    ] = False,
    version: Version = None,
    config: Config = None,
) -> None:
    """Record a reading. One that closes the case queues the signed report."""
    import dicom_node.reports.signed  # noqa: F401  (slow, so not while holding the write lock)
    from dicom_node.accounts.users import find_reader
    from dicom_node.cases.places import places_numbered
    from dicom_node.cases.preview import preview
    from dicom_node.cases.record import record
    from dicom_node.cases.signing import drawing_unlocked
    from dicom_node.cases.state import case_of
    from dicom_node.cases.views import case_view
    from dicom_node.cli.typed_verdicts import added_from, verdicts_from
    from dicom_node.triage.machine import ReadingRole
    from dicom_node.triage.plausibility import queries
    from storage.spool import Spool

    if arbitrate and correct:
        raise InputError("choose one of --arbitrate and --correct")
    role = ReadingRole("arbitration" if arbitrate else "correction" if correct else "reading")
    settings, study_uid = settings_from(config), study_uid.strip()
    added = []
    if add:  # it reads every header of a series, so not while holding the write lock
        with database_session(settings) as session:
            find = partial(places_numbered, session, Spool(settings.data_dir), study_uid)
            added = [added_from(typed, find) for typed in add]
    with database_session(settings, write=not only_preview) as session:
        view, who = case_view(session, study_uid), find_reader(session, reader, senior)
        subjects, version = view.assignment.subjects, _version_read(view, version)
        has_subjects = subjects or added
        verdicts = verdicts_from(subjects, verdict or [], set_ or [], added) if has_subjects else {}
        case = case_of(session, study_uid)
        if only_preview:
            own = preview(session, settings, case, who, verdicts)
            for heading, paragraphs in [
                *own.summary.sections(),
                ("Queried", queries(own.conclusion)),
            ]:
                if paragraphs:
                    say(heading, "bold")
                for line in "\n".join(paragraphs).splitlines():
                    say(line)
            return

    def recorded(session: Session) -> CaseView:
        record(
            session, settings, study_uid, version, who, verdicts, comment, role, confirmed=confirm
        )
        return case_view(session, study_uid)

    view = drawing_unlocked(partial(database_session, settings, write=True), recorded)
    say(f"The {role} by {who.name} is recorded.")
    _show_state(view)


@cases.command("flag")
def flag_case(
    study_uid: StudyUid,
    reader: Name,
    comment: Annotated[str, typer.Option(help="Where to look. Every reader sees it.")],
    version: Version = None,
    config: Config = None,
) -> None:
    """Ask for two readings of a study in which the node found nothing."""
    from dicom_node.cases.record import flag
    from dicom_node.cases.views import case_view
    from dicom_node.triage.verdicts import Reader

    settings, study_uid = settings_from(config), study_uid.strip()
    with database_session(settings, write=True) as session:
        version = _version_read(case_view(session, study_uid), version)
        flag(session, settings, study_uid, version, Reader(reader), comment)
    say("The study is flagged, and waits for two readings.")


def evaluate_triage(
    table: Annotated[
        Path, typer.Argument(help="CSV or xlsx with ai_class, reader_1, reader_2 and senior.")
    ],
) -> None:
    """Replay past cases, and count the readings that triage saves against double reading."""
    from dicom_node.triage.replay import CLASSES, replay

    tally = replay(table)
    counts = (tally.cases, tally.arbitrated, tally.readings)
    rows: list[tuple[object, ...]] = [
        (name, *(count[name] for count in counts)) for name in CLASSES
    ]
    rows.append(("all", *(count.total() for count in counts)))
    show_table(["AI's class", "cases", "to a senior", "readings needed"], rows)
    needed, double = tally.readings.total(), tally.double_reading
    say(f"Triage needs {needed} readings; double reading with the same arbitrations, {double}.")
    say(f"Saved: {tally.saved} of {double} readings, {100 * tally.saved / double:.1f} %.", "bold")
    if tally.as_read not in (None, double):
        say(
            "With a senior only where reader_1 and reader_2 differ, double reading takes "
            f"{tally.as_read}."
        )
    if tally.undecided:
        say(f"{tally.undecided} case(s) need a senior and have none in the table; each is counted.")
    say(
        "This replay is without the safety floors, and compares classes, not types. In use both "
        "add readers, and nothing is saved until the classifier is validated on patients."
    )

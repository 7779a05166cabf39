"""What an administrator does to a study or a patient. A running node picks the change up."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import say, show_table
from dicom_node.cli.options import Config, StudyUid, database_session, settings_from
from pipelines.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from dicom_node.config.settings import Settings
    from storage.tables.core import Study


@contextmanager
def _editing(settings: Settings, study_uid: str) -> Iterator[tuple[Session, Study]]:
    from storage.tables.core import Study

    with database_session(settings, write=True) as session:
        if (study := session.get(Study, study_uid.strip())) is None:
            raise InputError(f"the log has no study {study_uid}")
        yield session, study


def _say_if_stopped(settings: Settings, waiting: str = "this") -> None:
    from storage.spool import Spool

    if not Spool(settings.data_dir).is_in_use():
        say(f"The node is not running, so {waiting} waits for `pancreas-node serve`.")


def rerun(study_uid: StudyUid, config: Config = None) -> None:
    """Analyse a study again, and send the results as a new version."""
    from dicom_node.admin import study_actions

    settings = settings_from(config)
    with _editing(settings, study_uid) as (session, study):
        message = study_actions.rerun(session, study, "command")
    say(message)
    _say_if_stopped(settings)


def resend(study_uid: StudyUid, config: Config = None) -> None:
    """Send a study's current results again, unchanged."""
    from dicom_node.admin import study_actions

    settings = settings_from(config)
    with _editing(settings, study_uid) as (session, study):
        message = study_actions.resend(settings, session, study, "command")
    say(message)
    _say_if_stopped(settings)


def cancel(
    study_uid: StudyUid,
    peer: Annotated[
        str, typer.Option(help="The peer's name, as in the log. RIS: its oldest message.")
    ],
    config: Config = None,
) -> None:
    """Cancel a study's outstanding deliveries to one peer."""
    from dicom_node.admin import study_actions

    with _editing(settings_from(config), study_uid) as (session, study):
        message = study_actions.cancel_deliveries(session, study, peer, "command")
    say(message)


def resolve(
    study_uid: StudyUid,
    keep: Annotated[
        list[int] | None, typer.Option(help="The number of an identity to keep; may be repeated.")
    ] = None,
    config: Config = None,
) -> None:
    """List a held study's patient identities, or keep one and set the other images aside."""
    from dicom_node.admin import held_studies
    from storage.spool import Spool

    settings = settings_from(config)
    with _editing(settings, study_uid) as (session, study):
        if not keep:
            held = enumerate(held_studies.held_identities(session, study), 1)
            rows = ((number, each.identity, len(each.images)) for number, each in held)
            show_table(["number", "identity", "images"], rows)
            say("Choose with --keep NUMBER.")
            return
        message = held_studies.resolve(Spool(settings.data_dir), session, study, keep, "command")
    say(message)


class WithdrawalReason(StrEnum):
    PATIENT_SAFETY = "wrong-patient"
    INCORRECT_WORKLIST_ENTRY = "wrong-order"
    QUALITY = "quality"


def withdraw(
    study_uid: StudyUid,
    reason: Annotated[
        WithdrawalReason | None,
        typer.Option(case_sensitive=False, help="Why; needed unless undoing."),
    ] = None,
    series: Annotated[
        list[str] | None, typer.Option(help="Only this series, by number or UID; may be repeated.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back all its rejections.")] = False,
    config: Config = None,
) -> None:
    """Reject a study's images by hand, as a rejection note would."""
    from dicom_node.admin import withdrawals
    from storage.rejection_notes import RejectionReason

    if undo and (reason or series):
        raise InputError(
            "--undo takes back all of a study's rejections, with no --reason or --series"
        )
    if not (undo or reason):
        raise InputError(f"say why, with --reason {' or '.join(WithdrawalReason)}")
    settings = settings_from(config)
    with _editing(settings, study_uid) as (session, study):
        if reason:
            why, names = RejectionReason[reason.name], [name.strip() for name in series or ()]
            message = withdrawals.withdraw(settings, session, study, why, names, "command")
        else:
            message = withdrawals.reinstate(settings, session, study, "command")
    say(message)
    _say_if_stopped(settings, "what follows from this")


def merge(
    old_id: Annotated[str, typer.Argument(help="The patient ID that is given up.")] = "",
    kept_id: Annotated[str, typer.Argument(help="The patient ID that stays.")] = "",
    study_uids: Annotated[
        list[str] | None,
        typer.Option("--study", help="A study of the patient meant, if several share an ID."),
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Merge though names or birth dates differ.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take the merge back.")] = False,
    config: Config = None,
) -> None:
    """Merge two patient IDs, so that priors follow. With no IDs, list the merges."""
    from sqlalchemy import select

    from dicom_node.admin import patient_merges
    from storage.identity import Identity
    from storage.queries import iso_time
    from storage.tables.priors import PatientMerge

    old_id, kept_id = old_id.strip(), kept_id.strip()
    if (old_id or undo) and not kept_id:
        raise InputError("give two patient IDs: the one that is given up, then the one that stays")
    with database_session(settings_from(config), write=bool(kept_id)) as session:
        if not kept_id:
            merges = session.scalars(select(PatientMerge).order_by(PatientMerge.at))
            rows = ((iso_time(m.at), Identity(*m.old), Identity(*m.kept)) for m in merges)
            show_table(["merged", "given up", "kept"], rows)
            return
        if undo:
            message = patient_merges.undo(session, old_id, kept_id, "command")
        else:
            uids = [uid.strip() for uid in study_uids or ()]
            message = patient_merges.merge(session, old_id, kept_id, "command", uids, confirm)
    say(message)

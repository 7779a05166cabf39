"""What an administrator does to one study. A running node picks the change up by itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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


def _queue(config: Config, study_uid: str, is_rerun: bool) -> None:
    from dicom_node.admin import study_actions
    from storage.spool import Spool

    settings = settings_from(config)
    with _editing(settings, study_uid) as (session, study):
        action = study_actions.rerun if is_rerun else partial(study_actions.resend, settings)
        message = action(session, study, "command")
    say(message)
    if not Spool(settings.data_dir).is_in_use():
        say("The node is not running, so this waits for `pancreas-node serve`.")


def rerun(study_uid: StudyUid, config: Config = None) -> None:
    """Analyse a study again, and send the results as a new version."""
    _queue(config, study_uid, is_rerun=True)


def resend(study_uid: StudyUid, config: Config = None) -> None:
    """Send a study's current results again, unchanged."""
    _queue(config, study_uid, is_rerun=False)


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

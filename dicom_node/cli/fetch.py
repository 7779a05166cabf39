"""Pulling a study from a PACS. The running node does it; the command asks, and waits."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import say
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from storage.database import Database
    from storage.tables.priors import Fetch

POLL_SECONDS = 0.25


def fetch(
    accession: Annotated[str | None, typer.Option(help="The accession number, exactly.")] = None,
    study: Annotated[str | None, typer.Option(help="The study's UID, instead.")] = None,
    peer: Annotated[str | None, typer.Option(help="Its name, if several have `retrieve`.")] = None,
    config: Config = None,
) -> None:
    """Pull a study from a PACS, to be analysed and reported as if it had been sent."""
    from dicom_node.network.scu.query_keys import KEYWORDS, invalid_key_reason
    from dicom_node.runtime.database import writable_database
    from storage.spool import Spool
    from storage.tables.priors import Fetch, FetchKind, FetchState

    if (accession is None) == (study is None):
        raise InputError("give either --accession or --study")
    kind = FetchKind.ACCESSION if study is None else FetchKind.STUDY
    wanted = (accession or study or "").strip()
    if reason := invalid_key_reason(KEYWORDS[kind], wanted):
        raise InputError(reason)
    settings = settings_from(config)
    search = Fetch(peer=_peer_name(settings, peer), kind=kind, wanted=wanted)
    with writable_database(settings) as database:
        if database is None or not Spool(settings.data_dir).is_in_use():
            raise InputError("the node is not running; start `pancreas-node serve` first")
        with database.write() as session:
            session.add(search)
        say(f"Asking {search.peer}. The node goes on if you stop this command.")
        ended = _wait(settings, database, search.id)
    for each in ended:
        about = f"Study {each.wanted}" if each.kind == FetchKind.IMAGES else each.peer
        say(f"{about}: {each.message}", error=each.state == FetchState.FAILED)
    if any(each.state == FetchState.FAILED for each in ended):
        raise typer.Exit(1)
    say("What is new is analysed next; `pancreas-node log` shows how that goes.")


def _peer_name(settings: Settings, name: str | None) -> str:
    names = [peer.name for peer in settings.peers if peer.retrieve]
    if not names:
        raise InputError(
            "no peer can be fetched from; give one `retrieve: move` or `retrieve: get`"
        )
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise InputError(f"--peer must name one of those with `retrieve`: {', '.join(names)}")


def _wait(settings: Settings, database: Database, search_id: int) -> list[Fetch]:
    """The search, and the retrievals that it led to, once all have ended."""
    from sqlalchemy import select

    from storage.spool import Spool
    from storage.tables.priors import Fetch

    ours = select(Fetch).where((Fetch.id == search_id) | (Fetch.search_id == search_id))
    ours = ours.where(Fetch.id >= search_id)  # or every poll would read the whole table
    while True:
        with database.read() as session:
            fetches = list(session.scalars(ours.order_by(Fetch.id)))
        if all(each.finished for each in fetches):
            return fetches
        if not Spool(settings.data_dir).is_in_use():
            raise InputError("the node has stopped; it takes the request up again when it starts")
        time.sleep(POLL_SECONDS)

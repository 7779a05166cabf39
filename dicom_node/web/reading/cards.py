"""The card of the model version that made a result, which may have been replaced since."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dicom_node.models.store import ModelStore
from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, CARD, Card, peek_card


@lru_cache(maxsize=64)
def _card(folder: Path, _modified_ns: int) -> Card:
    return peek_card(folder)


def cards_named(data_dir: Path, models: Iterable[str]) -> dict[str, Card | None]:
    """By name and version, as in results. None for a version that is no longer installed."""
    known = {}
    for folder in (*BUNDLED.iterdir(), *ModelStore(data_dir).installed().values()):
        with suppress(OSError, InputError):
            card = _card(folder, (folder / CARD).stat().st_mtime_ns)
            known[str(card.id)] = card
    return {model: known.get(model) for model in models}

"""The pipelines by name. Importing this loads none of them."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.context import Models, Scan
    from pipelines.findings import Drawback, Findings, ModelId, NotAssessed

# Each is a folder with a `pipeline` module. They run, and are reported, in this order.
TITLES = {
    "subregion": "Pancreas parts",
    "pdac": "Solid lesions",
    "pcn": "Cystic lesions",
    "adpkd": "Cysts on T2",
}
ON_MR = ("adpkd",)  # the others take CT


def modality_of(name: str) -> str:
    return "MR" if name in ON_MR else "CT"


def _module(name: str) -> ModuleType:
    return import_module(f"pipelines.{name}.pipeline")


def assess(name: str, scan: Scan, others: Iterable[Scan] = ()) -> Findings | NotAssessed:
    """Once for each scan, so that one pipeline may build on another.

    `others` are the study's further scans that suit the pipeline, the best first. They are decoded
    only as they are asked for.
    """
    if name not in scan.outcomes:
        scan.outcomes[name] = _module(name).assess(scan, others)
    return scan.outcomes[name]


def drawback(name: str, scan: Scan) -> Drawback | None:
    """From the pipeline's `drawback`, if it ranks scans by more than their tags."""
    find_drawback = getattr(_module(name), "drawback", None)
    return find_drawback(scan) if find_drawback else None


def load_models(name: str, models: Models) -> tuple[ModelId, ...]:
    ids: tuple[ModelId, ...] = _module(name).load_models(models)
    return ids

"""The pipelines by name. Importing this loads none of them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.context import Scan
    from pipelines.findings import Drawback, Findings, NotAssessed

# Each is a folder whose `pipeline.assess` takes a scan. Append only: the place of a pipeline
# here sets the series numbers of its results.
TITLES = {"subregion": "Pancreas parts", "pdac": "Solid lesions"}


def assess(name: str, scan: Scan) -> Findings | NotAssessed:
    """Once for each scan, so that one pipeline may build on another."""
    if name not in scan.outcomes:
        scan.outcomes[name] = import_module(f"pipelines.{name}.pipeline").assess(scan)
    return scan.outcomes[name]


def drawback(name: str, scan: Scan) -> Drawback | None:
    """From the pipeline's `drawback`, if it judges scans by more than their tags."""
    judge = getattr(import_module(f"pipelines.{name}.pipeline"), "drawback", None)
    return judge(scan) if judge else None

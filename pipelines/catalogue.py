"""The pipelines by name. Importing this loads none of them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.context import Scan
    from pipelines.findings import Findings, NotAssessed

# Each is a folder whose `pipeline.assess` takes a scan. Append only: the place of a pipeline
# here sets the series numbers of its results.
TITLES = {"subregion": "Pancreas parts"}


def assess(name: str, scan: Scan) -> Findings | NotAssessed:
    outcome: Findings | NotAssessed = import_module(f"pipelines.{name}.pipeline").assess(scan)
    return outcome

"""What a CT's tags suggest of its phase. They are often blank or wrong."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dicom_node.series.stacks import Stack

if TYPE_CHECKING:  # that module loads torch, which the web process never does
    from pipelines.gland.phase import PhaseName

_WORDS: dict[PhaseName, str] = {
    "unenhanced": r"\b(unenhanced|non.?con|native?\b|plain|pre.?con|w/?o contrast)",
    "arterial": r"\b(arteri|art\b|pancreatic phase)",
    "portal": r"\b(portal|veno|pvp?\b)",
    "delayed": r"\b(delay|equilibrium)",
}


def _seconds(values: list[str]) -> int | None:
    time = re.match(r"(\d\d):?(\d\d):?(\d\d)", "".join(values))
    return int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3]) if time else None


def tagged_phase(stack: Stack) -> PhaseName:
    """By the delay after the injection, else by a description that names exactly one phase."""
    tags = stack.middle.tags
    start, scan = (_seconds(tags.get(k)) for k in ("ContrastBolusStartTime", "AcquisitionTime"))
    if start is not None and scan is not None and 10 <= (delay := (scan - start) % 86400) <= 1200:
        return "arterial" if delay < 60 else "portal" if delay <= 100 else "delayed"
    description = " ".join(tags.get("SeriesDescription")).lower().replace("_", " ")
    named = [phase for phase, words in _WORDS.items() if re.search(words, description)]
    return named[0] if len(named) == 1 else "undetermined"

"""What changed routing rules would pick in a study, beside what those in use pick."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dicom_node.config.loading import parse_routing
from dicom_node.config.routing import Routing
from dicom_node.results.study_result import StackDecision
from pipelines.catalogue import TITLES
from pipelines.errors import InputError


class StackComparison(NamedTuple):
    """A decision is None if the pipeline is switched off."""

    stack: str
    in_use: StackDecision | None
    tried: StackDecision | None

    @property
    def differs(self) -> bool:
        return bool(self.in_use and self.in_use.chosen) != bool(self.tried and self.tried.chosen)


@dataclass(frozen=True)
class Trial:
    is_changed: bool  # the rules are not those in use
    groups: list[tuple[list[str], list[StackComparison]]]  # pipelines that decide alike share one
    unusable_images: int


def try_rules(files: list[Path], in_use: Routing, text: str) -> Trial:
    """From the headers alone. `text` is the configuration's `routing` section."""
    try:
        tried = parse_routing(text)
    except InputError as error:
        raise InputError(str(error), field="rules") from error
    # These load the DICOM libraries, which the web process that shows a trial may do without.
    from dicom_node.analysis.decisions import dry_run
    from dicom_node.series.study import read_study

    study = read_study(files)
    if not study.frames:
        raise InputError(f"no image is usable: {next(iter(study.unusable.values()))}")
    before, after = (_by_pipeline(dry_run(study, routing)) for routing in (in_use, tried))
    groups: list[tuple[list[str], list[StackComparison]]] = []
    for pipeline in TITLES:
        old, new = before[pipeline], after[pipeline]
        rows = [StackComparison(key[1], old.get(key), new.get(key)) for key in new | old]
        if alike := next((names for names, others in groups if others == rows), None):
            alike.append(pipeline)
        else:
            groups.append(([pipeline], rows))
    return Trial(tried != in_use, groups, len(study.unusable))


def _by_pipeline(
    decisions: list[StackDecision],
) -> dict[str, dict[tuple[str, str], StackDecision]]:
    found: dict[str, dict[tuple[str, str], StackDecision]] = defaultdict(dict)
    for each in decisions:
        found[each.pipeline][each.series_uid, each.stack] = each.model_copy(update={"pipeline": ""})
    return found

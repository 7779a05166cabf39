"""Readers against the AI and against each other, and the readings that triage saved."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sklearn.metrics import cohen_kappa_score

from dicom_node.evaluation.observations import ClassPair, Observation
from pipelines.training.metrics import Estimate


class ReaderAgreement(NamedTuple):
    who: str
    same: Estimate | None  # the fraction of findings that got the same class
    kappa: float | None


class Workload(NamedTuple):
    cases: int
    read_once: int
    arbitrated: int
    used: int
    saved: int  # against double reading with the same arbitrations

    @property
    def double_reading(self) -> int:
        return self.used + self.saved


def workload(observations: Sequence[Observation]) -> Workload:
    cases = [each.case for each in observations if each.case]
    return Workload(
        len(cases),
        sum(case.readings_used == 1 for case in cases),
        sum(case.was_arbitrated for case in cases),
        sum(case.readings_used for case in cases),
        sum(case.readings_saved for case in cases),
    )


def agreements(observations: Sequence[Observation], with_ai: bool) -> list[ReaderAgreement]:
    """Everyone together, and then each reader against the AI, or else each pair of readers."""
    names: dict[str | None, str] = {}
    pairs: dict[tuple[str, str | None], list[tuple[ClassPair, str]]] = defaultdict(list)
    for each in observations:
        if each.case:
            names |= {reading.reader_key: reading.reader for reading in each.case.readings}
            for pair in each.case.pairs:
                if with_ai == (pair.names[1] is None):
                    pairs[pair.names].append((pair, each.patient))
    own = [
        _agreement(" and ".join(names[key] for key in keys if key), pairs[keys])
        for keys in sorted(pairs)
    ]
    everyone = [pair for each in pairs.values() for pair in each]
    return [_agreement("All", everyone), *own] if len(own) > 1 else own


def _agreement(who: str, pairs: Sequence[tuple[ClassPair, str]]) -> ReaderAgreement:
    ones, others = ([pair.classes[side] for pair, _ in pairs] for side in (0, 1))
    same = (one == other for one, other in zip(ones, others, strict=True))
    # With a single class, chance explains everything and kappa is 0 / 0.
    kappa = float(cohen_kappa_score(ones, others)) if len({*ones, *others}) > 1 else None
    return ReaderAgreement(who, Estimate.proportion(same, [patient for _, patient in pairs]), kappa)

"""Each exported patient's pseudonym and split, which hold from one export to the next."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

SPLITS = "train", "validation", "test"  # a model learns most from the first
_, VALIDATION, TEST = SPLITS


def new_pseudonym() -> str:
    return f"p{secrets.token_hex(5)}"


class EarlierExport(NamedTuple):
    """Of one study."""

    patient: str  # today
    patient_then: str
    pseudonym: str
    split: str


@dataclass(frozen=True)
class Placement:
    pseudonym: str
    split: str
    also_known_as: tuple[str, ...] = ()


class Splitter:
    def __init__(self, earlier: Iterable[EarlierExport], shares: Mapping[str, float]) -> None:
        """`earlier` has the oldest first. `shares` are by split, and apply to new patients."""
        self._shares, self._counts = shares, defaultdict[str, Counter[str]](Counter)
        by_patient = defaultdict(list)
        for each in earlier:
            by_patient[each.patient].append(each)
        # A study that was filed under the wrong patient does not take that patient's name along.
        owners = {
            e.pseudonym: p for p, own in by_patient.items() for e in own if e.patient_then == p
        }
        self._placed: dict[str, Placement] = {}
        for patient, own in by_patient.items():
            names = [e.pseudonym for e in sorted(own, key=lambda e: e.patient_then != patient)]
            free = (name for name in names if owners.setdefault(name, patient) == patient)
            pseudonym = next(free, None) or new_pseudonym()
            # Of two merged patients, the one that a model learned from must never test it.
            split = min((each.split for each in own), key=SPLITS.index)
            self._placed[patient] = Placement(pseudonym, split, (*sorted({*names} - {pseudonym}),))

    def knows(self, patient: str) -> bool:
        return patient in self._placed

    def place(self, patient: str, stratum: str) -> Placement:
        """Once for each patient. A new one joins the split that has too few of their stratum."""
        counts = self._counts[stratum]
        if patient not in self._placed:
            total = counts.total() + 1
            split = max(SPLITS, key=lambda each: self._shares[each] * total - counts[each])
            self._placed[patient] = Placement(new_pseudonym(), split)
        counts[self._placed[patient].split] += 1
        return self._placed[patient]

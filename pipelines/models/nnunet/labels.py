"""A dataset's labels, and which of them are the structures that the node knows."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from pipelines.clinical.structures import (
    AROUND_GLAND,
    GLAND,
    STRUCTURES,
    VESSELS,
    plain,
    structure_called,
)
from pipelines.errors import InputError

LabelMap = Mapping[str, Sequence[int | str]]  # by structure; values, or the dataset's names
_Values = Annotated[list[int], BeforeValidator(lambda n: n if isinstance(n, list) else [n])]
_PART_OF = {"aorta": "arteries", "portal_vein": "veins"}


class Labels(BaseModel):
    """As in dataset.json."""

    labels: dict[str, _Values] = Field(max_length=1000)
    regions_class_order: tuple[int, ...] | None = None

    @model_validator(mode="after")
    def _as_nnunet_needs_them(self) -> Self:
        values = sorted({values[0] for values in self.named.values()})
        if self._has_regions and not self.regions_class_order:
            raise ValueError("labels that are regions need a regions_class_order")
        if not self._has_regions and values != list(range(1, len(values) + 1)):
            raise ValueError("the labels are not numbered 1, 2, 3 and so on")
        return self

    @property
    def named(self) -> dict[str, list[int]]:
        return {name: n for name, n in self.labels.items() if name != "ignore" and any(n)}

    @property
    def _has_regions(self) -> bool:
        return any(len(values) > 1 for values in self.labels.values())

    @property
    def region_labels(self) -> tuple[int, ...] | None:
        return self.regions_class_order if self._has_regions else None

    @property
    def outputs(self) -> tuple[str, ...]:
        if self._has_regions:
            return tuple(self.named)
        by_value = {values[0]: name for name, values in self.named.items()}
        return "background", *(by_value[value] for value in sorted(by_value))

    def __str__(self) -> str:
        names = [f"{name} {'+'.join(map(str, values))}" for name, values in self.named.items()]
        return ", ".join(names[:30]) + (f" and {len(names) - 30} more" if names[30:] else "")

    def structures(self, given: LabelMap) -> dict[str, tuple[int, ...]]:
        """From the user's map, and for what that leaves out, from the dataset's own names."""
        found: dict[str, set[int]] = {}
        for name, entries in given.items():
            if not (structure := structure_called(name)):
                raise InputError(
                    f"the label map names '{name}'; the node knows {', '.join(STRUCTURES)}"
                )
            for entry in entries:
                found.setdefault(structure, set()).update(self._values(structure, entry))
        mapped, claimed = set(found), set().union(*found.values())
        for name, structure in self._plain_names(refuse_doubt=not given).items():
            if structure not in mapped and not claimed & set(self.named[name]):
                found.setdefault(structure, set()).update(self._values(structure, name))
        for one, values in found.items():
            for other in found:
                if one != other and values & found[other] and not _agree(one, other):
                    raise InputError(f"the label map gives one label to both {one} and {other}")
        return {structure: tuple(sorted(values)) for structure, values in found.items()}

    def _plain_names(self, refuse_doubt: bool) -> dict[str, str]:
        """Beside other organs, "tumour" may be the liver's and "body" the whole patient."""
        known = {name: structure_called(name) for name in self.named}
        has_others = any(structure not in AROUND_GLAND for structure in known.values())
        doubtful = [
            name
            for name, structure in known.items()
            if has_others
            and structure in (*GLAND, *VESSELS)
            and not re.search("pancrea|pdac", plain(name))
        ]
        if doubtful and refuse_doubt:
            raise InputError(
                f"'{doubtful[0]}' may or may not belong to the pancreas; say which labels do, "
                f"with --label STRUCTURE=VALUE for each. The model has {self}"
            )
        return {name: found for name, found in known.items() if found and name not in doubtful}

    def _values(self, structure: str, entry: int | str) -> set[int]:
        by_name = {plain(name): values for name, values in self.named.items()}
        values = {entry} if isinstance(entry, int) else set(by_name.get(plain(entry), ()))
        values &= set(self.region_labels or range(1, len(self.outputs)))
        mismatch = f"the label map does not match the model: {structure}={entry}, but"
        if not values:
            raise InputError(f"{mismatch} it has no such label, only {self}")
        for name, own in self.named.items():
            other = structure_called(name)
            if other and set(own) <= values and not _agree(structure, other):
                raise InputError(f"{mismatch} its dataset.json calls that '{name}'")
        return values


def _agree(one: str, other: str) -> bool:
    return _PART_OF.get(one, one) == _PART_OF.get(other, other) or {one, other} <= set(GLAND)


def parse_label_map(options: Sequence[str]) -> LabelMap:
    """From such as `pancreas=4,5`, or several in one: `pancreas=4+5, tumour: lesion`."""
    label_map: dict[str, list[int | str]] = {}
    for option in options:
        entries = None
        for item in filter(None, map(str.strip, re.split(r"[,;+]|(?<=\d)\s", option))):
            name, separator, value = item.replace(":", "=").rpartition("=")
            if separator:
                entries = label_map.setdefault(name.strip(), [])
            if entries is None or not (value := value.strip()):
                raise InputError(f"--label is '{option}'; write it as pancreas=4,5")
            entries.append(int(value) if re.fullmatch("[0-9]{1,9}", value) else value)
    return label_map

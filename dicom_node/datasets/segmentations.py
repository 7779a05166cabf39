"""Segmentations from DICOM SEG and from NIfTI, placed on a stack's own voxels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicom_node.series.segs import SegSegment, read_seg_file
from pipelines import nifti
from pipelines.clinical.structures import CONTEXT_ORGANS, STRUCTURES, plain, structure_called
from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Grid
from pipelines.models.nnunet.labels import parse_label_map

IGNORE = "ignore"


@dataclass(frozen=True)
class Segmentations:
    """By structure, the centres of its voxels. One that was sought and not found has none."""

    points: dict[str, Array]
    voxel_sides_mm: Sequence[float]
    corners: Array  # of the whole file, so that even an empty one has a place
    series_uid: str = ""

    def on(self, grid: Grid) -> dict[str, Array] | None:
        """As indices, or None unless they lie on this grid's own voxels."""
        if not all(np.isclose(grid.spacing_mm, mm, rtol=0.02).any() for mm in self.voxel_sides_mm):
            return None
        indices = {name: grid.indices(points) for name, points in self.points.items()}
        for each in (*indices.values(), grid.indices(self.corners)):
            if (np.abs(each - each.round()) > 0.1).any():
                return None
        rounded = {name: each.round().astype(int) for name, each in indices.items()}
        inside = all(((each >= 0) & (each < grid.shape)).all() for each in rounded.values())
        return rounded if inside else None


class LabelNames:
    """Which structure a segment or a label value is. An unknown one is an error, never dropped."""

    def __init__(self, options: Sequence[str]) -> None:
        self.used: dict[str, str] = {}  # segments' labels, to show the user
        self._given: dict[int | str, str] = {}
        label_map = {name: list(entries) for name, entries in parse_label_map(options).items()}
        for name, _, whole in (option.partition("=") for option in options):
            if name.strip() in label_map:  # a segment's label may hold commas, or be a number
                label_map[name.strip()].append(whole)
        for name, entries in label_map.items():
            structure = IGNORE if plain(name) == IGNORE else structure_called(name)
            if not structure:
                raise InputError(f"--label names '{name}'; known are {', '.join(STRUCTURES)}")
            self._given |= {e if isinstance(e, int) else plain(e): structure for e in entries}

    def guess(self, segments: Sequence[SegSegment]) -> list[str | None]:
        """None for one that is not known."""
        guessed = [structure_called(_stem(segment.label)) for segment in segments]
        # With the liver and without the pancreas, a "mass" is likelier to be the liver's.
        elsewhere = set(guessed) & set(CONTEXT_ORGANS) and "pancreas" not in guessed
        found = []
        for segment, name in zip(segments, guessed, strict=True):
            vague = (
                elsewhere and name in ("tumour", "cyst") and not names_the_pancreas(segment.label)
            )
            found.append(self.given_for(segment) or (None if vague else name))
        return found

    def given_for(self, segment: SegSegment) -> str | None:
        """What `--label` says that it is."""
        return self._given.get(plain(segment.label)) or self._given.get(_stem(segment.label))

    def of_segments(self, segments: Sequence[SegSegment], path: Path) -> list[str]:
        for segment, name in zip(segments, self.guess(segments), strict=True):
            self.used[segment.label] = name or self.refuse(segment, path)
        return [self.used[segment.label] for segment in segments]

    def refuse(self, segment: SegSegment, path: Path) -> str:
        return self._refuse(f"the segment '{segment.label}'", segment.label, path)

    def of_values(self, values: Array, path: Path) -> dict[int, str]:
        """All that were given, since a structure that a file lacks was sought and not found."""
        for value in values[values != 0].tolist():
            if value not in self._given:
                self._refuse(f"the label {value:g}", f"{value:g}", path)
        return {value: name for value, name in self._given.items() if isinstance(value, int)}

    def _refuse(self, what: str, entry: str, path: Path) -> str:
        raise InputError(
            f"{path} has {what}; say what it is with such as --label 'tumour={entry}', "
            f"or --label '{IGNORE}={entry}'"
        )


def names_the_pancreas(label: str) -> bool:
    return bool(re.search("pancrea|pdac", plain(label)))


def _stem(label: str) -> str:
    return re.sub(r"_?\d+$", "", plain(label))


def _joined(parts: Mapping[str, list[Array]]) -> dict[str, Array]:
    return {n: np.concatenate([np.zeros((0, 3)), *own]) for n, own in parts.items() if n != IGNORE}


def read_nifti(path: Path, names: LabelNames) -> Segmentations:
    values, grid = nifti.read_array(path)
    parts: dict[str, list[Array]] = {}
    for value, name in names.of_values(np.unique(values), path).items():
        found = [] if name == IGNORE else [grid.points(np.argwhere(values == value))]
        parts.setdefault(name, []).extend(found)
    corners = grid.points(np.array([(0, 0, 0), np.array(grid.shape) - 1]))
    return Segmentations(_joined(parts), grid.spacing_mm, corners)


def read_seg(path: Path, names: LabelNames) -> Segmentations:
    seg = read_seg_file(path)
    parts: dict[str, list[Array]] = {}
    for segment, name in zip(seg.segments, names.of_segments(seg.segments, path), strict=True):
        parts.setdefault(name, []).append(segment.points)
    return Segmentations(_joined(parts), seg.voxel_sides_mm, seg.origins, seg.series_uid)

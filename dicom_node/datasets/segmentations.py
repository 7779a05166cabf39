"""Segmentations from DICOM SEG and from NIfTI, placed on a stack's own voxels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from dicom_node import NAME
from dicom_node.series.files import as_bad_image, read_dataset, text
from dicom_node.series.pixels import seg_frames, segment_of
from pipelines import nifti
from pipelines.clinical.structures import CONTEXT_ORGANS, STRUCTURES, plain, structure_called
from pipelines.errors import InputError
from pipelines.geometry.volume import Array, Grid
from pipelines.models.nnunet.labels import parse_label_map

IGNORE = "ignore"
_LABEL_MAP_SEG = "1.2.840.10008.5.1.4.1.1.66.7"
SEG_CLASSES = (uid.SegmentationStorage, _LABEL_MAP_SEG)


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

    def of_segments(self, labels: Mapping[int, str], path: Path) -> dict[int, str]:
        stems = {n: re.sub(r"_?\d+$", "", plain(label)) for n, label in labels.items()}
        guessed = {n: structure_called(stem) for n, stem in stems.items()}
        # With the liver and without the pancreas, a "mass" is likelier to be the liver's.
        elsewhere = (
            set(guessed.values()) & set(CONTEXT_ORGANS) and "pancreas" not in guessed.values()
        )
        found = {}
        for n, label in labels.items():
            vague = (
                elsewhere
                and guessed[n] in ("tumour", "cyst")
                and not re.search("pancrea|pdac", stems[n])
            )
            name = self._given.get(plain(label)) or self._given.get(stems[n])
            name = name or (None if vague else guessed[n])
            found[n] = self.used[label] = name or self._refuse(
                f"the segment '{label}'", label, path
            )
        return found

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


def is_own_result(header: Dataset) -> bool:
    """The node's unverified segmentations must not become ground truth."""
    return text(header, "Manufacturer") == NAME


def read_seg(path: Path, names: LabelNames) -> Segmentations:
    seg = read_dataset(path)
    with as_bad_image("its segments"):
        labels = {int(s.SegmentNumber): str(s.SegmentLabel) for s in seg.SegmentSequence}
        series_uid = str(seg.ReferencedSeriesSequence[0].SeriesInstanceUID)
    structures = names.of_segments({n: label for n, label in labels.items() if n}, path)
    parts: dict[str, list[Array]] = {name: [] for name in structures.values()}
    origins, sides = [], []
    with as_bad_image("its frames"):
        for number, marked, origin, steps in _frames(seg):
            parts[structures[number]].append(origin + np.argwhere(marked) @ steps)
            origins.append(origin)
            sides = np.linalg.norm(steps, axis=1).tolist()
    return Segmentations(_joined(parts), sides, np.array(origins).reshape(-1, 3), series_uid)


def _frames(seg: Dataset) -> Iterator[tuple[int, Array, Array, Array]]:
    """Each segment of each frame: its number and pixels, their origin, and the two steps."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    for own, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg_frames(seg), strict=True):
        place, plane, measures = (
            (own.get(keyword) or shared.get(keyword))[0]
            for keyword in (
                "PlanePositionSequence",
                "PlaneOrientationSequence",
                "PixelMeasuresSequence",
            )
        )
        directions = np.array(plane.ImageOrientationPatient, float).reshape(2, 3)[::-1]
        where = (
            np.array(place.ImagePositionPatient, float),
            directions * np.array(measures.PixelSpacing, float)[:, None],
        )
        if seg.SOPClassUID == _LABEL_MAP_SEG:
            for number in np.unique(pixels[pixels > 0]).tolist():
                yield number, pixels == number, *where
        else:
            half = seg.MaximumFractionalValue / 2 if seg.SegmentationType == "FRACTIONAL" else 0
            yield segment_of(seg, own), pixels > half, *where

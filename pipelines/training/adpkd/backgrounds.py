"""Scans without cysts, which teach where the pancreas is and take the simulated cysts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml
from pydantic import ValidationError
from skimage.draw import polygon2mask

from pipelines.errors import InputError, as_input_error
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Array, Grid, Volume
from pipelines.gland.model import GlandModel
from pipelines.progress import Progress, tracked
from pipelines.timing import Timings
from pipelines.training.cases import Recipe, ScanEntry, Tissue, TrainingCase, cases_of


class T2Entry(ScanEntry):
    # The pancreas, where the label file lacks it: by slice, polygons of "row,column row,column".
    outline: dict[int, list[str]] = {}


class BackgroundList(Recipe):
    """`datasets` and `scans` are CT, to be given T2's contrast."""

    t2: list[T2Entry] = []


@dataclass(frozen=True)
class T2Background:
    case: TrainingCase
    is_ct: bool
    image: Array  # Hounsfield units, or multiples of the gland's median
    tissue: Array  # the whole gland is parenchyma, but for its duct
    grid: Grid


@dataclass(frozen=True)
class T2Backgrounds:
    t2: list[TrainingCase]
    ct: list[TrainingCase]
    outlines: list[dict[int, list[str]]]  # of each of `t2`

    @staticmethod
    def listed_in(path: Path, root: Path) -> T2Backgrounds:
        with as_input_error(
            f"{path} is not a list of scans", OSError, yaml.YAMLError, ValidationError
        ):
            listed = BackgroundList.model_validate(yaml.safe_load(path.read_bytes()))
        if not listed.t2:
            raise InputError(f"{path} lists no scans under t2")
        t2 = cases_of(Recipe(scans=[*listed.t2]), root, path)
        return T2Backgrounds(
            t2, cases_of(listed, root, path), [entry.outline for entry in listed.t2]
        )

    def read_t2(self, split: str) -> list[T2Background]:
        pairs = zip(self.t2, self.outlines, strict=True)
        return [_t2_background(case, outline) for case, outline in pairs if case.split == split]

    def read_ct(self, labeller: GlandModel, progress: Progress) -> list[T2Background]:
        """Those for training. `labeller` segments the gland in any that has no labels."""
        cases = [case for case in self.ct if case.split == "train" and case.image]
        return [_ct_background(case, labeller) for case in tracked(cases, "reading", progress)]


def _t2_background(case: TrainingCase, outline: dict[int, list[str]]) -> T2Background:
    image, tissue, grid = case.read_scan()
    for index, polygons in outline.items():
        for polygon in polygons:
            with as_input_error(
                f"{case.name}: bad outline in slice {index}", ValueError, IndexError
            ):
                corners = np.array([corner.split(",") for corner in polygon.split()], float)
                inside = polygon2mask(grid.shape[1:], corners) & (tissue[index] == Tissue.OTHER)
            tissue[index][inside] = Tissue.PARENCHYMA
    if not (gland := image[tissue == Tissue.PARENCHYMA]).any():
        raise InputError(f"{case.name} has no pancreas, in its labels or as an outline")
    return T2Background(case, False, (image / np.median(gland)).astype(np.float32), tissue, grid)


def _ct_background(case: TrainingCase, labeller: GlandModel) -> T2Background:
    hu, tissue, grid = case.read()
    assert hu is not None
    if tissue is None:
        gland = labeller.find(Volume.of(hu, grid), Timings())
        if isinstance(gland, NotAssessed):
            raise InputError(f"{case.name} has no labels, and {gland.reason}")
        tissue = gland.mask.whole() * np.uint8(Tissue.PARENCHYMA)
        case = replace(case, tissues={})
    tissue[np.isin(tissue, (Tissue.LESION, Tissue.CYST))] = Tissue.PARENCHYMA
    return T2Background(case, True, hu.astype(np.float32), tissue, grid)

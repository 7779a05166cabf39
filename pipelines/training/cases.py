"""Training data: an nnU-Net dataset, or a recipe that lists datasets and single scans."""

from __future__ import annotations

import csv
import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from pipelines import nifti
from pipelines.clinical.structures import CONTEXT_ORGANS, structure_called
from pipelines.errors import InputError, as_input_error
from pipelines.geometry.volume import Array, Grid
from pipelines.models.folder import Phase

logger = logging.getLogger(__name__)

Split = Literal["train", "validation", "test"]


class Tissue(IntEnum):
    OTHER = 0
    PARENCHYMA = 1
    LESION = 2
    DUCT = 3
    VEIN = 4
    ARTERY = 5
    HEAD = 6
    BODY = 7
    TAIL = 8
    UNKNOWN = 9
    BILE_DUCT = 10
    DUODENUM = 11
    SPLEEN = 12
    KIDNEY_RIGHT = 13
    KIDNEY_LEFT = 14
    ADRENAL_RIGHT = 15
    ADRENAL_LEFT = 16
    LIVER = 17
    GALLBLADDER = 18
    CYST = 19


PARTS = (Tissue.HEAD, Tissue.BODY, Tissue.TAIL)
GLAND = (Tissue.PARENCHYMA, Tissue.LESION, Tissue.CYST, Tissue.DUCT, *PARTS)
TISSUE_OF: dict[str | None, Tissue] = {
    "pancreas": Tissue.PARENCHYMA,
    "tumour": Tissue.LESION,
    "cyst": Tissue.CYST,
    "pancreatic_duct": Tissue.DUCT,
    "veins": Tissue.VEIN,
    "arteries": Tissue.ARTERY,
    **{n: Tissue[n.upper()] for n in ("head", "body", "tail", "bile_duct", *CONTEXT_ORGANS)},
}
# Labels that cover only some of a tissue.
_PART_OF: dict[str | None, Tissue] = {"aorta": Tissue.ARTERY, "portal_vein": Tissue.VEIN}
_SLAB_KINDS = {"solid": Tissue.LESION, "cyst": Tissue.CYST}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class DatasetEntry(_Strict):
    folder: Path
    validation: list[str] = []


class ScanEntry(_Strict):
    image: Path
    labels: Path | None = None
    label_names: dict[str, int] = {"pancreas": 1}
    no_pancreas: bool = False
    no_tumour: bool = False
    has_tumour: bool = False  # without a segmentation
    patient: str | None = None
    split: Split = "train"


class ShapesEntry(_Strict):
    folder: Path
    label_names: dict[str, int]


class Recipe(_Strict):
    include: Path | None = None  # beside the recipe: another, whose lists come before its own
    name: str = "site-model"
    licence: str = "not stated"
    data: Literal["real", "simulated", "real and simulated"] = "real"
    phases: list[Phase] = []
    sources: list[str] = []
    limits: list[str] = []
    datasets: list[DatasetEntry] = []
    scans: list[ScanEntry] = []
    shapes: list[ShapesEntry] = []
    slabs: list[DatasetEntry] = []  # each case is a few slices through one lesion
    hosts: Path | None = None  # beside the recipe: a list of scans for the models on T2


@dataclass(frozen=True)
class TrainingCase:
    name: str
    patient: str
    group: str
    split: Split
    image: Path | None
    labels: Path | None
    tissues: dict[int, Tissue] = field(default_factory=dict)
    no_pancreas: bool = False
    no_tumour: bool = False
    declared: tuple[int, ...] | None = None  # all label values, where a dataset.json lists them
    partly: frozenset[Tissue] = frozenset()  # those of `tissues` that are not labelled throughout
    has_tumour: bool = False
    is_slab: bool = False
    shape: Path | None = None  # the whole segmentation of a slab's lesion
    model_labelled: frozenset[Tissue] = frozenset()  # outlines that readers only confirmed
    also_known_as: tuple[str, ...] = ()  # the patient's names in earlier datasets

    @property
    def has_model_labelled_gland(self) -> bool:
        return not self.model_labelled.isdisjoint({Tissue.PARENCHYMA, *PARTS})

    @property
    def given(self) -> frozenset[Tissue]:
        """The tissues of which the case says where they are, or that there are none."""
        labelled = set(self.tissues.values()) - self.partly if self.labels else set()
        if self.no_pancreas or labelled & set(PARTS):
            labelled.add(Tissue.PARENCHYMA)
        if self.no_pancreas or self.no_tumour:
            labelled.add(Tissue.LESION)
        return frozenset(labelled)

    def read(self) -> tuple[Array | None, Array | None, Grid]:
        """The image and the map of `Tissue`, where the case has them, and their grid."""
        if self.labels is None:
            assert self.image is not None
            image, grid = nifti.read_array(self.image)
            return image, np.zeros(grid.shape, np.uint8) if self.no_pancreas else None, grid
        values, grid = nifti.read_array(self.labels, self.is_slab)
        if self.declared and len(unknown := values[~np.isin(values, self.declared)]):
            raise InputError(
                f"{self.labels} holds the label {unknown[0]:g}, which dataset.json lacks"
            )
        tissue = np.zeros(grid.shape, np.uint8)
        for value, kind in self.tissues.items():
            tissue[values == value] = kind
        if self.image is None:
            return None, tissue, grid
        image, image_grid = nifti.read_array(self.image, self.is_slab)
        corners = np.array([(0, 0, 0), *np.diag(np.array(grid.shape) - 1)])
        if image.shape != grid.shape or not np.allclose(
            grid.points(corners), image_grid.points(corners), atol=0.1
        ):
            raise InputError(f"{self.labels} is not on the grid of {self.image}")
        return image, tissue, grid

    def read_scan(self) -> tuple[Array, Array, Grid]:
        """For a case with an image. Without labels, all its tissue is `OTHER`."""
        image, tissue, grid = self.read()
        assert image is not None
        return image, np.zeros(grid.shape, np.uint8) if tissue is None else tissue, grid


def load_cases(
    source: Path, root: Path | None = None, of_gland: bool = True
) -> tuple[Recipe, list[TrainingCase]]:
    """Read a dataset folder, or a recipe whose paths start at `root` or beside the recipe.

    With `of_gland`, labels without a pancreas, as of a tumour alone, count as none.
    """
    if source.is_dir():
        recipe, root = Recipe(datasets=[DatasetEntry(folder=source.resolve())]), source
    else:
        recipe, root = _read_recipe(source), root or source.parent
        if recipe.include:
            recipe = _merged(_read_recipe(source.parent / recipe.include), recipe)
    cases = cases_of(recipe, root, source)
    if of_gland:
        whole = {Tissue.PARENCHYMA, *PARTS}
        cases = [c if whole & set(c.tissues.values()) else replace(c, labels=None) for c in cases]
        cases = [case for case in cases if (case.image or case.labels) and not case.is_slab]
    return recipe, cases


def _read_recipe(path: Path) -> Recipe:
    with as_input_error(
        f"{path} is not a dataset folder or a recipe", OSError, yaml.YAMLError, ValidationError
    ):
        return Recipe.model_validate(yaml.safe_load(path.read_bytes()))


def _merged(included: Recipe, recipe: Recipe) -> Recipe:
    if included.include:
        raise InputError(f"{recipe.include} is included, so it cannot include another recipe")
    own = {key: getattr(recipe, key) for key in recipe.model_fields_set}
    lists = {key: getattr(included, key) + v for key, v in own.items() if isinstance(v, list)}
    return included.model_copy(update=own | lists)


def cases_of(recipe: Recipe, root: Path, source: Path) -> list[TrainingCase]:
    """`source` is the file to name in messages."""
    cases = [case for d in recipe.datasets for case in _dataset(root / d.folder, d.validation)]
    cases += [_scan(root, entry) for entry in recipe.scans]
    cases += [case for d in recipe.slabs for case in _slabs(root / d.folder, d.validation)]
    for shapes in recipe.shapes:
        tissues = _tissues(shapes.label_names, source)
        cases += [
            TrainingCase(_stem(path), _stem(path), shapes.folder.name, "train", None, path, tissues)
            for path in _volumes_in(root / shapes.folder)
        ]
    _check(cases)
    return cases


def with_unlabelled(cases: list[TrainingCase], folder: Path) -> list[TrainingCase]:
    """Add a folder of NIfTI images. Their patients are as in a dataset.json in or above it."""
    patients: dict[str, str] = {}
    for description in (folder.parent / "dataset.json", folder / "dataset.json"):
        if description.is_file():
            patients |= _description(description).patients
    named = [(_stem(image).removesuffix("_0000"), image) for image in _volumes_in(folder)]
    cases = cases + [
        TrainingCase(name, patients.get(name, name), folder.name, "train", image, None)
        for name, image in named
    ]
    _check(cases)
    return cases


class _Description(BaseModel):
    """A dataset.json. All keys but `labels` are our additions to nnU-Net's."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: dict[str, int] = {}
    patients: dict[str, str] = {}
    outlined: dict[str, list[str]] = {}
    model_labelled: dict[str, list[str]] = {}
    validation: list[str] = []
    also_known_as: dict[str, list[str]] = {}  # by patient


def _description(path: Path) -> _Description:
    with as_input_error(f"{path} does not give the labels", OSError, ValueError):
        return _Description.model_validate(json.loads(path.read_bytes()))


def _check(cases: list[TrainingCase]) -> None:
    first: dict[str, TrainingCase] = {}
    for case in cases:
        for path in (case.image, case.labels):
            if path and not path.is_file():
                raise InputError(f"case {case.name} needs {path}, which does not exist")
        other = first.setdefault(case.patient, case)
        if other.split != case.split:
            raise InputError(
                f"patient {case.patient} is in two splits: {other.image or other.labels} "
                f"({other.split}) and {case.image or case.labels} ({case.split})"
            )


def _stem(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".nii")


def _volumes_in(folder: Path) -> list[Path]:
    paths = sorted(p for p in folder.glob("[!.]*") if p.name.endswith(nifti.SUFFIXES))
    if not paths:
        raise InputError(f"{folder} holds no NIfTI files")
    return paths


def _tissues(label_names: dict[str, int], source: Path) -> dict[int, Tissue]:
    kinds = {name: (TISSUE_OF | _PART_OF).get(structure_called(name)) for name in label_names}
    kinds |= {name: Tissue.UNKNOWN for name in label_names if name == "ignore"}
    if dropped := [name for name, kind in kinds.items() if not kind and label_names[name]]:
        logger.warning("%s: these labels count as background: %s", source, ", ".join(dropped))
    tissues = {int(label_names[name]): kind for name, kind in kinds.items() if kind}
    if not set(tissues.values()) & {Tissue.PARENCHYMA, Tissue.LESION, Tissue.CYST, *PARTS}:
        raise InputError(
            f"{source}: none of the labels {list(label_names)} is 'pancreas' or 'tumour' or 'cyst'"
        )
    return tissues


def _partly(label_names: Iterable[str]) -> frozenset[Tissue]:
    structures = set(map(structure_called, label_names))
    whole = {TISSUE_OF.get(name) for name in structures}
    return frozenset(_PART_OF[name] for name in structures & set(_PART_OF)) - whole


def _scan(root: Path, entry: ScanEntry) -> TrainingCase:
    name, image = _stem(entry.image), root / entry.image
    labels = root / entry.labels if entry.labels else None
    tissues = _tissues(entry.label_names, image)
    patient, group = entry.patient or name, entry.image.parent.name or "scans"
    case = TrainingCase(name, patient, group, entry.split, image, labels, tissues)
    flags = entry.model_dump(include={"no_pancreas", "no_tumour", "has_tumour"})
    return replace(case, partly=_partly(entry.label_names), **flags)


class _SlabRow(BaseModel):
    case: str
    kind: Literal["solid", "cyst"]
    split: Split
    gland_labelled: bool = False


def _slabs(folder: Path, validation: list[str]) -> list[TrainingCase]:
    """Labels: 1 is the lesion, 4 the gland, and 255 where the image has no pixel."""
    with as_input_error(f"{folder}/cases.csv does not list slabs", OSError, ValueError):
        lines = (folder / "cases.csv").read_text(encoding="utf-8-sig").splitlines()
        rows = [_SlabRow.model_validate(row) for row in csv.DictReader(lines)]
    cases = []
    for row in rows:
        tissues = {1: _SLAB_KINDS[row.kind], 255: Tissue.UNKNOWN}
        tissues |= {4: Tissue.PARENCHYMA} if row.gland_labelled else {}
        split = "validation" if row.split == "train" and row.case in validation else row.split
        image, labels, shape = (
            folder / f"{row.case}{suffix}.nii.gz" for suffix in ("", "_labels", "_shape")
        )
        case = TrainingCase(
            row.case, row.case, folder.name, split, image, labels, tissues, is_slab=True
        )
        cases.append(replace(case, shape=shape if shape.is_file() else None))
    _check_validation(folder, validation, cases)
    return cases


def _check_validation(folder: Path, validation: list[str], cases: list[TrainingCase]) -> None:
    if unknown := set(validation) - {case.name for case in cases if case.split == "validation"}:
        raise InputError(f"{folder} has no training cases named {sorted(unknown)}")


def _dataset(folder: Path, validation: list[str]) -> list[TrainingCase]:
    description = _description(folder / "dataset.json")
    tissues = _tissues(description.labels, folder / "dataset.json")
    declared, patients = (0, *description.labels.values()), description.patients
    cases, validation = [], [*validation, *description.validation]
    has_tests = any((folder / "labelsTs").glob("*"))
    has_training = (folder / "imagesTr").exists() or not has_tests
    for suffix in compress(("Tr", "Ts"), (has_training, has_tests)):
        for image in _volumes_in(folder / f"images{suffix}"):
            name = _stem(image).removesuffix("_0000")
            split: Split = (
                "test" if suffix == "Ts" else "validation" if name in validation else "train"
            )
            labels = folder / f"labels{suffix}" / (name + image.name.removeprefix(_stem(image)))
            patient, given = patients.get(name, name), tissues
            if (outlined := description.outlined.get(name)) is not None:
                values = {description.labels.get(label) for label in outlined}
                given = {value: kind for value, kind in tissues.items() if value in values}
            case = TrainingCase(
                name, patient, folder.name, split, image, labels, given, declared=declared
            )
            confirmed = {
                description.labels.get(n) for n in description.model_labelled.get(name, ())
            }
            cases.append(
                replace(
                    case,
                    partly=_partly(outlined or description.labels),
                    model_labelled=frozenset(t for v, t in tissues.items() if v in confirmed),
                    also_known_as=tuple(description.also_known_as.get(patient, ())),
                )
            )
    _check_validation(folder, validation, cases)
    return cases

"""Writing a dataset in nnU-Net's layout. Only a separate key file names the patients."""

import json
import os
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dicom_node.datasets.gather import DatasetCase
from dicom_node.datasets.splits import new_pseudonym
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.series.pixels import Decoder, UndecodableFrame
from pipelines import nifti
from pipelines.clinical.structures import STRUCTURES
from pipelines.errors import InputError
from pipelines.progress import Progress, tracked

UNLABELLED = "imagesUnlabelled"
_KEY_TAGS = (
    "PatientID",
    "IssuerOfPatientID",
    "AccessionNumber",
    "StudyInstanceUID",
    "SeriesInstanceUID",
)
# Where segments overlap, the later of these wins, and each of them wins over any other.
_ON_TOP = (
    "pancreas",
    "head",
    "body",
    "tail",
    "veins",
    "arteries",
    "pancreatic_duct",
    "cyst",
    "tumour",
)


def choose(
    found: list[DatasetCase], test_fraction: float, seed: int, leave_out: Callable[[str], None]
) -> dict[DatasetCase, str]:
    """The folder of each case: all labelled stacks, and the best of each study with no label."""
    labelled_studies = {f.tag("StudyInstanceUID") for f in found if f.segments}
    patients = sorted({f.patient for f in found if f.segments})
    tested = set(random.Random(seed).sample(patients, round(test_fraction * len(patients))))
    chosen = {}
    for each in found:
        stands_for_study = each.is_best and each.tag("StudyInstanceUID") not in labelled_studies
        if not (each.segments or stands_for_study):
            continue
        if not each.stack.grid.is_even:
            leave_out(f"series {each.stack.series_uid}: its slices are unevenly spaced")
        elif each.segments:
            chosen[each] = "imagesTs" if each.patient in tested else "imagesTr"
        elif each.patient in tested:
            leave_out(f"series {each.stack.series_uid}: it is a test patient's, without labels")
        else:
            chosen[each] = UNLABELLED
    return chosen


def write_dataset(chosen: dict[DatasetCase, str], out: Path, key: Path, progress: Progress) -> None:
    structures = [s for s in STRUCTURES if any(s in each.segments for each in chosen)]
    pseudonyms = {each.patient: new_pseudonym() for each in chosen}
    # So that not even the order of the files tells who is who.
    cases = sorted(chosen, key=lambda each: pseudonyms[each.patient])
    with new_dataset(out, key, structures) as writer:
        for each in tracked(cases, "writing", progress):
            writer.add(each, pseudonyms[each.patient], chosen[each])


class DatasetWriter:
    """Writes each case as it is added, and keeps only what describes it."""

    def __init__(self, folder: Path, structures: Iterable[str]) -> None:
        self.validation: list[str] = []
        self.also_known_as: dict[str, tuple[str, ...]] = {}
        self._folder, self._scans = folder, Counter[str]()
        self._labels = {name: value for value, name in enumerate(("background", *structures))}
        self._patients: dict[str, str] = {}
        self._outlined: dict[str, list[str]] = {}
        self._model_labelled: dict[str, list[str]] = {}
        self._key: list[list[str]] = []

    def add(self, case: DatasetCase, pseudonym: str, folder: str) -> str:
        """Returns the case's name."""
        name = f"{pseudonym}_{self._scans[pseudonym] + 1}"
        for structure in case.segments:
            self._labels.setdefault(structure, len(self._labels))
        _write_case(case, self._folder / folder, name, self._labels)
        self._scans[pseudonym] += 1
        self._patients[name], self._outlined[name] = pseudonym, list(case.segments)
        if case.model_labelled:
            self._model_labelled[name] = sorted(case.model_labelled)
        self._key.append([name, *map(case.tag, _KEY_TAGS)])
        return name

    def finish(self, key: Path) -> None:
        description = {
            "channel_names": {"0": "CT"},
            "labels": self._labels,
            "numTraining": len(list(self._folder.glob("imagesTr/*"))),
            "file_ending": ".nii.gz",
            "patients": self._patients,
            "outlined": self._outlined,
            "model_labelled": self._model_labelled,
            "validation": self.validation,
            "also_known_as": self.also_known_as,
        }
        content = json.dumps(description, indent=1)
        (self._folder / "dataset.json").write_text(content, encoding="utf-8")
        with open(key, "x", encoding="utf-8", newline="", opener=_private) as file:
            write_csv(file, ("case", *_KEY_TAGS), sorted(self._key))


@contextmanager
def new_dataset(out: Path, key: Path, structures: Iterable[str]) -> Iterator[DatasetWriter]:
    """It appears atomically. `structures` get the first label values."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".writing-") as scratch:
        staged = Path(scratch, "dataset")
        writer = DatasetWriter(staged, structures)
        yield writer
        writer.finish(key)
        staged.replace(out)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _write_case(found: DatasetCase, folder: Path, name: str, labels: dict[str, int]) -> None:
    volume = Decoder().volume(found.stack)
    try:
        hu = volume.read((slice(None),) * 3).round().clip(-32768, 32767).astype(np.int16)
    except UndecodableFrame as error:
        raise InputError(f"an image of series {found.stack.series_uid}: {error}") from error
    folder.mkdir(parents=True, exist_ok=True)
    nifti.write_array(hu, volume.grid, folder / f"{name}_0000.nii.gz")
    if found.segments:
        values = np.zeros(hu.shape, np.uint8)
        for structure in sorted(
            found.segments, key=lambda s: _ON_TOP.index(s) if s in _ON_TOP else -1
        ):
            values[tuple(found.segments[structure].T)] = labels[structure]
        folder = folder.with_name(folder.name.replace("images", "labels"))
        folder.mkdir(exist_ok=True)
        nifti.write_array(values, volume.grid, folder / f"{name}.nii.gz")

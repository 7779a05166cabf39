"""Writing a dataset in nnU-Net's layout. Only a separate key file names the patients."""

import json
import os
import random
import secrets
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dicom_node.datasets.gather import DatasetCase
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
    """The dataset appears atomically."""
    structures = [s for s in STRUCTURES if any(s in each.segments for each in chosen)]
    labels = {name: value for value, name in enumerate(("background", *structures))}
    pseudonyms = {each.patient: f"p{secrets.token_hex(5)}" for each in chosen}
    counts: Counter[str] = Counter()
    cases = {}
    for each in chosen:
        counts[each.patient] += 1
        cases[f"{pseudonyms[each.patient]}_{counts[each.patient]}"] = each
    cases = dict(sorted(cases.items()))  # so that not even the order tells who is who
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".importing-") as scratch:
        staged = Path(scratch, "dataset")
        for name, each in tracked(cases.items(), "writing", progress):
            _write_case(each, staged / chosen[each], name, labels)
        description = {
            "channel_names": {"0": "CT"},
            "labels": labels,
            "numTraining": list(chosen.values()).count("imagesTr"),
            "file_ending": ".nii.gz",
            "patients": {name: pseudonyms[each.patient] for name, each in cases.items()},
            "outlined": {name: list(each.segments) for name, each in cases.items()},
        }
        (staged / "dataset.json").write_text(json.dumps(description, indent=1), encoding="utf-8")
        with open(key, "x", encoding="utf-8", newline="", opener=_private) as file:
            rows = ([name, *map(each.tag, _KEY_TAGS)] for name, each in cases.items())
            write_csv(file, ("case", *_KEY_TAGS), rows)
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

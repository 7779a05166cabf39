"""The studies in folders of DICOM and NIfTI."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dicom_node.series import nifti_input
from dicom_node.series.convert import derived_uid
from dicom_node.series.study import files_under, find_studies
from pipelines.checksums import file_digest
from pipelines.errors import InputError
from pipelines.progress import Progress, tracked
from storage.spool import is_uid


@dataclass(frozen=True)
class DicomInput:
    study_uid: str
    files: list[Path]  # oldest first

    @property
    def name(self) -> str:
        return self.study_uid

    @property
    def source(self) -> Path:
        """The deepest folder that holds all its files."""
        try:
            return Path(os.path.commonpath({file.parent for file in self.files}))
        except ValueError:  # some paths are absolute, and some are not
            return Path(os.path.commonpath({file.parent.absolute() for file in self.files}))

    def digests(self) -> list[str]:
        return [file_digest(file) for file in self.files]

    def as_dicom(self, folder: Path) -> list[Path]:
        return self.files


@dataclass(frozen=True)
class NiftiInput:
    source: Path
    seed: str  # of its UIDs
    is_t2: bool

    @property
    def name(self) -> str:
        return str(self.source)

    @property
    def study_uid(self) -> str:
        return derived_uid(self.seed, "study")

    def digests(self) -> list[str]:
        """The seed stands for its contents, and its name is the patient's in the results."""
        return [self.seed, nifti_input.patient_of(self.source)]

    def as_dicom(self, folder: Path) -> list[Path]:
        return nifti_input.as_series(self.source, folder, self.seed, self.is_t2)


StudyInput = DicomInput | NiftiInput


def find_inputs(
    paths: Sequence[Path], progress: Progress, is_t2: bool = False, out: Path | None = None
) -> tuple[list[StudyInput], dict[Path, str]]:
    """The studies, and the damaged files of no known study.

    What two paths both hold counts once. What an earlier run wrote to `out` is no input.
    """
    if absent := [path for path in paths if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist")
    series: dict[str, list[Path]] = {}
    volumes: list[Path] = []
    damaged: dict[Path, str] = {}
    for path in paths:
        found, unusable = find_studies(path, progress)
        damaged |= unusable
        for study_uid, files in found.items():
            if not _is_output(files[0], path, out):
                series.setdefault(study_uid, []).extend(files)
        niftis = filter(nifti_input.is_nifti, files_under(path))
        volumes += [file for file in niftis if not _is_output(file, path, out)]
    if is_t2 and not volumes:
        raise InputError("--t2 is for a NIfTI file; DICOM says by itself which series are T2")
    if not series and not volumes:
        where = ", ".join(map(str, paths))
        raise InputError(f"{where} holds no usable CT or MR images in DICOM or NIfTI format")
    if len(paths) > 1:
        series, volumes = {uid: _once(files) for uid, files in series.items()}, _once(volumes)
    # A copy of the DICOM that was made from a NIfTI file has that file's UID.
    studies: dict[str, StudyInput] = {uid: DicomInput(uid, files) for uid, files in series.items()}
    studies |= {each.study_uid: each for each in _nifti_inputs(volumes, is_t2, progress)}
    return list(studies.values()), damaged


def _nifti_inputs(volumes: list[Path], is_t2: bool, progress: Progress) -> Iterable[NiftiInput]:
    """A file's UIDs follow from its contents. An identical file is a further study."""
    copies = Counter[str]()
    for path in tracked(volumes, "reading NIfTI files", progress):
        try:
            seed = file_digest(path) + (" T2" if is_t2 else "")
        except OSError:  # its analysis fails, with the cause
            seed = "unreadable"
        copies[seed] += 1
        yield NiftiInput(path, f"{seed} copy {copies[seed]}" if copies[seed] > 1 else seed, is_t2)


def _once(files: list[Path]) -> list[Path]:
    return list({file.parent.resolve() / file.name: file for file in files}.values())


def _is_output(file: Path, searched: Path, out: Path | None) -> bool:
    """A label map, or the DICOM made from NIfTI, unless the user has named that study's folder."""
    if file.name.endswith(nifti_input.LABELS_SUFFIX):
        folder = file.parent.resolve()
    elif file.parent.name == nifti_input.SOURCE_FOLDER:
        folder = file.parent.parent.resolve()
    else:
        return False
    is_a_result = out is not None and folder.parent == out.resolve() and is_uid(folder.name)
    return is_a_result and not searched.resolve().is_relative_to(folder)

"""Sorting files into studies."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dicom_node.series import limits
from dicom_node.series.files import (
    IMAGE_CLASSES,
    BadImage,
    NotASlice,
    read_dataset,
    read_validated,
    text,
)
from dicom_node.series.frames import Frame, frames_of
from dicom_node.series.validation import PixelPlace, validate_file, validate_stream
from pipelines.errors import InputError
from pipelines.progress import Progress, tracked
from storage.identity import Identity
from storage.spool import is_uid


@dataclass
class DicomStudy:
    frames: list[Frame] = field(default_factory=list)
    identities: set[Identity] = field(default_factory=set)
    unusable: dict[Path, str] = field(default_factory=dict)  # with the reason for each
    has_damage: bool = False


def read_study(paths: Iterable[Path]) -> DicomStudy:
    """Of two files with one instance UID, the later in `paths` is used."""
    study = DicomStudy()
    by_uid: dict[str, list[Frame]] = {}
    paths = list(paths)
    frame_count = header_bytes = 0
    for path in paths:
        try:
            with path.open("rb") as file:
                validated = validate_stream(file)
                place = PixelPlace.of(file, validated)
            frame_count += validated.description.frames
            header_bytes += place.offset
            if limit := _limit_passed(len(paths), frame_count, header_bytes):
                # A part of a study must not be taken for the whole.
                why = f"its study is past the limit of {limit}"
                return DicomStudy(unusable={path: why}, has_damage=True)
            header = read_validated(path, header_only=True)
            study.identities.add(validated.description.identity)
            frames = frames_of(path, header, place)
        except BadImage as error:
            study.unusable[path] = str(error)
            study.has_damage |= not isinstance(error, NotASlice)
            continue
        instance_uid = text(header, "SOPInstanceUID")
        if earlier := by_uid.get(instance_uid):
            study.unusable[earlier[0].path] = f"{path} has the same SOPInstanceUID and is newer"
        by_uid[instance_uid] = frames
    study.frames = [frame for frames in by_uid.values() for frame in frames]
    return study


def _limit_passed(images: int, frames: int, header_bytes: int) -> str | None:
    if images > limits.MAX_STUDY_IMAGES:
        return f"{limits.MAX_STUDY_IMAGES} images"
    if frames > limits.MAX_STUDY_FRAMES:
        return f"{limits.MAX_STUDY_FRAMES} frames"
    if header_bytes > limits.MAX_STUDY_HEADER_BYTES:
        return f"{limits.MAX_STUDY_HEADER_BYTES >> 20} MiB of headers"
    return None


def find_studies(source: Path, progress: Progress) -> tuple[dict[str, list[Path]], dict[Path, str]]:
    """The CT and MR files of each study, oldest first, and the damaged files of no known study."""
    studies: dict[str, list[Path]] = {}
    damaged = {}
    for path in tracked(list(files_under(source)), "reading headers", progress):
        try:
            if (study_uid := _study_of(path)) is not None:
                studies.setdefault(study_uid, []).append(path)
        except (BadImage, OSError) as error:
            damaged[path] = str(error)
    for files in studies.values():
        files.sort(key=lambda path: path.stat().st_mtime_ns)
    return studies, damaged


def files_under(source: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot search {error.filename}: {error.strerror}")

    if source.is_file():
        yield source
        return
    seen = set()
    for folder, subfolders, names in os.walk(source, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        # "._" files are macOS's notes on the file of that name.
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("._"))
        yield from (path for path in paths if path.is_file())


def _study_of(path: Path) -> str | None:
    """None for a file that is not a CT or MR image."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] != b"DICM" and not start.startswith(b"\x08\x00"):  # the latter lacks a preamble
        if path.suffix.lower() == ".dcm":
            raise BadImage("it is not a DICOM file")
        return None
    with suppress(BadImage):  # only a file that is no sound image needs its whole header parsed
        return validate_file(path).description.labels["StudyInstanceUID"]
    header = read_dataset(path, header_only=True)
    kind = text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID")
    if is_uid(kind) and kind not in IMAGE_CLASSES:
        return None
    if not is_uid(study_uid := text(header, "StudyInstanceUID")):
        validate_file(path)  # raises, with the cause
    return study_uid

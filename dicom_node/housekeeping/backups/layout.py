"""The format of a backup, and checking that it is complete.

backup.json          written last; it has the digest of the next file
contents.jsonl       a line for each file and study folder below, with digests and times
log/<table>.jsonl    a line for each row
files/               as in the data_dir
"""

import hashlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated

from pydantic import AfterValidator, BaseModel, ValidationError

from dicom_node import NAME, __version__
from pipelines.checksums import file_digest
from pipelines.errors import InputError
from storage.database import REVISION
from storage.spool import sync

FORMAT = 1
MANIFEST, CONTENTS, LOG, FILES = "backup.json", "contents.jsonl", "log", "files"
FOLDERS = ("spool", "results", "set-aside", "rejections", "models")
CHUNK_BYTES = 2**20


class Versioned(BaseModel):
    format: int = FORMAT


class Manifest(Versioned):
    software: str = f"{NAME} {__version__}"
    log_revision: str = REVISION
    taken: datetime  # UTC
    studies: int
    incomplete: int = 0  # studies whose images or results the log names, but the node lacked
    files: int
    size_bytes: int
    contents_sha256: str


def _within_backup(path: str) -> str:
    parts = path.split("/")
    is_ours = parts[0] == LOG or any(path.startswith(f"{FILES}/{name}/") for name in FOLDERS)
    if not is_ours or {"", ".", ".."} & set(parts):
        raise ValueError("it lies outside the backup")
    return path


class BackupEntry(BaseModel):
    """Times are kept here, since a copy to tape and back may lose those of the files."""

    path: Annotated[str, AfterValidator(_within_backup)]
    modified_ns: int | None = None
    size_bytes: int = 0
    sha256: str | None = None  # None for a study's folder, which follows its images
    left_out: bool = False  # of such a folder


def damaged(backup: Path, how: str) -> InputError:
    return InputError(f"the backup {backup} is damaged: {how}")


def copy(source: IO[bytes], target: Path) -> str:
    """To a new file, on the disk when this returns. Gives the digest of what was written."""
    target.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with target.open("xb") as file:
        while chunk := source.read(CHUNK_BYTES):
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def sync_folders(root: Path) -> None:
    for folder, _, _ in os.walk(root):
        sync(Path(folder))
    sync(root.parent)


def read_manifest(backup: Path) -> Manifest:
    if not (backup / MANIFEST).is_file():
        raise InputError(f"{backup} has no {MANIFEST}, so it is no backup, or an unfinished one")
    text = (backup / MANIFEST).read_bytes()
    try:
        if (
            Versioned.model_validate_json(text).format != FORMAT
            or (manifest := Manifest.model_validate_json(text)).log_revision > REVISION
        ):
            raise InputError(f"the backup {backup} is from a newer release than this one")
    except ValidationError:
        raise damaged(backup, f"{MANIFEST} cannot be understood") from None
    if (
        not (backup / CONTENTS).is_file()
        or file_digest(backup / CONTENTS) != manifest.contents_sha256
    ):
        raise damaged(backup, f"{CONTENTS} is missing or has changed")
    return manifest


def entries(backup: Path) -> Iterator[BackupEntry]:
    with (backup / CONTENTS).open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield BackupEntry.model_validate_json(line)
            except ValidationError:
                raise damaged(backup, f"line {number} of {CONTENTS} cannot be used") from None


def check_file(backup: Path, entry: BackupEntry, copy_to: Path | None = None) -> None:
    if not (path := backup / entry.path).is_file():
        raise damaged(backup, f"{entry.path} is missing")
    with path.open("rb") as file:
        if (copy(file, copy_to) if copy_to else file_digest(path)) != entry.sha256:
            raise damaged(backup, f"{entry.path} has changed")

"""The files: received images and finished results. What is here is the truth; the log follows.

spool/<study UID>/<instance UID>.dcm
results/<study UID>/<run>-<attempt>/
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# Leading zeros break the standard, but real scanners write them and they are harmless in a name.
_UID = re.compile(r"[0-9]+(\.[0-9]+)*")


def is_uid(text: str) -> bool:
    return len(text) <= 64 and _UID.fullmatch(text) is not None


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _name(uid: str) -> str:
    if not is_uid(uid):
        raise ValueError(f"{uid!r} is not a UID")
    return uid


@dataclass(frozen=True)
class Spool:
    root: Path

    def lock(self) -> IO[str]:
        """Claim the folder while the file stays open. `BlockingIOError` if a node has it."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (self.root / "node.lock").open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        return file

    def is_in_use(self) -> bool:
        try:
            if (self.root / "node.lock").exists():
                self.lock().close()
        except BlockingIOError:
            return True
        return False

    def prepare(self) -> None:
        """Make the folders, and drop files that were never acknowledged."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.rmtree(self.root / "incoming", ignore_errors=True)
        for name in ("incoming", "spool", "results", "set-aside"):
            (self.root / name).mkdir(mode=0o700, exist_ok=True)
        sync(self.root)
        sync(self.root.parent)

    def study_folder(self, study_uid: str) -> Path:
        return self.root / "spool" / _name(study_uid)

    def image_path(self, study_uid: str, instance_uid: str) -> Path:
        return self.study_folder(study_uid) / f"{_name(instance_uid)}.dcm"

    def stage(self, chunks: Iterable[bytes | memoryview]) -> Path:
        """Write a file to disk, not yet as part of any study."""
        descriptor, name = tempfile.mkstemp(dir=self.root / "incoming")
        try:
            with open(descriptor, "wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(descriptor)
        except OSError:
            os.unlink(name)
            raise
        return Path(name)

    def commit(self, staged: Path, image: Path) -> None:
        """Give a staged file its place, in one step."""
        image.parent.mkdir(mode=0o700, exist_ok=True)
        staged.replace(image)
        self.settle(image)

    def settle(self, image: Path) -> None:
        """Make sure that an image's name survives a power cut, whichever thread wrote it."""
        sync(image.parent)
        sync(image.parent.parent)

    def study_uids(self) -> list[str]:
        return [name for name in os.listdir(self.root / "spool") if is_uid(name)]

    def images(self, study_uid: str) -> dict[str, os.stat_result]:
        """The study's instance UIDs, with the size and time of each file."""
        if not self.study_folder(study_uid).is_dir():
            return {}
        with os.scandir(self.study_folder(study_uid)) as entries:
            return {
                entry.name.removesuffix(".dcm"): entry.stat()
                for entry in entries
                if entry.name.endswith(".dcm") and is_uid(entry.name.removesuffix(".dcm"))
            }

    def set_aside(self, study_uid: str, instance_uids: list[str]) -> Path:
        """Take images out of their study without deleting them."""
        folder = Path(tempfile.mkdtemp(prefix=f"{_name(study_uid)}-", dir=self.root / "set-aside"))
        for image in (self.image_path(study_uid, uid) for uid in instance_uids):
            if image.exists():
                image.replace(folder / image.name)
        sync(folder)
        sync(self.study_folder(study_uid))
        return folder

    def result_folder(self, study_uid: str, run_id: int, attempt: int) -> Path:
        return self.root / "results" / _name(study_uid) / f"{run_id}-{attempt}"

    def seal(self, folder: Path) -> None:
        """Put a result folder on the disk before the log points to it."""
        for path in (*folder.iterdir(), folder, folder.parent, folder.parent.parent):
            sync(path)

"""The files: received images and finished results. What is here is the truth; the log follows.

spool/<study UID>/<instance UID>.dcm
spool/<study UID>/<AE title, percent-encoded>.sender
rejections/<study UID>/<digest>.json
results/<study UID>/<run>-<attempt>/
results/<study UID>/references/<instance UID>.dcm
"""

import ctypes
import fcntl
import hashlib
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import IO, Literal
from urllib.parse import quote, unquote

from storage.rejection_notes import RejectionNote, RejectionReason

# Leading zeros break the standard, but real scanners write them and they are harmless in a name.
_UID = re.compile(r"[0-9]+(\.[0-9]+)*")
# A new folder has this bit until its name is synced. Any thread or process can see that for itself.
_UNSYNCED = stat.S_ISVTX
# Only names that begin so are cleared: the folder may have been somebody's before the node came.
_UNWANTED = ".unacknowledged-"
_SENDER = ".sender"
_LIBC, _BEGIN_WRITING = ctypes.CDLL(None), 2  # Linux's SYNC_FILE_RANGE_WRITE


def is_uid(text: str) -> bool:
    return len(text) <= 64 and _UID.fullmatch(text) is not None


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def append(staged: Path, chunk: bytes) -> None:
    _write_and_close(os.open(staged, os.O_WRONLY | os.O_APPEND), [chunk])


def _write_and_close(descriptor: int, chunks: Iterable[bytes | memoryview]) -> None:
    try:
        for chunk in chunks:
            while chunk:
                chunk = memoryview(chunk)[os.write(descriptor, chunk) :]
            # Only a hint, so that the disk works meanwhile. `sync` waits, and reports any error.
            _LIBC.sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _BEGIN_WRITING)
    finally:
        os.close(descriptor)  # a share may say only now that it is full


class HeldFolder:
    """A study's folder, locked. What its methods have done survives a power cut."""

    def __init__(self, descriptor: int, status: os.stat_result) -> None:
        self._descriptor, self.status = descriptor, status

    def put(self, staged: Path, image: Path) -> os.stat_result:
        """Give a staged file its place, in one step."""
        sync(staged)
        written = staged.stat()
        os.replace(staged, image)
        os.fsync(self._descriptor)
        return written

    def note_sender(self, ae_title: str) -> None:
        """For one whom no image's file may name. `put` or `note_resend` then syncs it."""
        name = f"{quote(ae_title, safe='')}{_SENDER}"
        os.close(os.open(name, os.O_CREAT | os.O_WRONLY, 0o600, dir_fd=self._descriptor))

    def note_resend(self) -> None:
        """An image came again unchanged. Another thread may have named it only just now."""
        os.utime(self._descriptor)
        os.fsync(self._descriptor)


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[HeldFolder | None]:
    """None if the folder is not there, or went while we waited for it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        yield None
        return
    try:
        fcntl.flock(descriptor, how)
        held = None
        with suppress(FileNotFoundError):
            if os.path.samestat(status := os.fstat(descriptor), folder.stat()):
                held = HeldFolder(descriptor, status)
        yield held
    finally:
        os.close(descriptor)


def _name(uid: str) -> str:
    if not is_uid(uid):
        raise ValueError(f"{uid!r} is not a UID")
    return uid


@lru_cache(maxsize=256)  # asked for twice with every image
def _folder(root: Path, study_uid: str) -> Path:
    return root / "spool" / _name(study_uid)


@dataclass(frozen=True)
class Room:
    free_gb: float
    is_low: bool


@dataclass(frozen=True)
class Spool:
    root: Path

    def room(self, min_free_gb: float) -> Room:
        """The space left on the folder's disk. While it is low, images are refused."""
        free_gb = shutil.disk_usage(self.root).free / 1e9
        return Room(free_gb, free_gb < min_free_gb)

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
        """Make the folders, and drop files that were never acknowledged. Only under `lock`."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in (self.root / "incoming").glob(f"{_UNWANTED}*"):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        for name in ("incoming", "spool", "results", "set-aside"):
            (self.root / name).mkdir(mode=0o700, exist_ok=True)
        sync(self.root)
        sync(self.root.parent)

    def study_folder(self, study_uid: str) -> Path:
        return _folder(self.root, study_uid)

    def image_path(self, study_uid: str, instance_uid: str) -> Path:
        return self.study_folder(study_uid) / f"{_name(instance_uid)}.dcm"

    def stage(self, chunks: Iterable[bytes | memoryview]) -> Path:
        """Begin a file that is not yet part of any study."""
        descriptor, name = tempfile.mkstemp(prefix=_UNWANTED, dir=f"{self.root}/incoming")
        try:
            _write_and_close(descriptor, chunks)
        except OSError:
            os.unlink(name)
            raise
        return Path(name)

    @contextmanager
    def holding(self, study_uid: str) -> Iterator[HeldFolder]:
        """The study's folder, with its name on the disk. Meanwhile `remove_images` waits."""
        folder, is_new = self.study_folder(study_uid), False
        while True:
            with _locked(folder, fcntl.LOCK_SH) as held:
                if held:
                    if is_new or held.status.st_mode & _UNSYNCED:
                        sync(folder.parent)
                        with suppress(PermissionError):  # some shares keep no modes
                            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~_UNSYNCED)
                    yield held
                    return
            folder.mkdir(mode=0o700 | _UNSYNCED, exist_ok=True)
            is_new = True

    def remove_images(self, study_uid: str, untouched_since: datetime) -> bool:
        """Delete all of a study's images, or none if one has come since that time, in UTC."""
        folder = self.study_folder(study_uid)
        with _locked(folder, fcntl.LOCK_EX) as held:
            if not held:
                return True
            if held.status.st_mtime > untouched_since.replace(tzinfo=UTC).timestamp():
                return False
            # In one step, and with no new folder to make, since the disk may be full.
            removed = folder.replace(self.root / "incoming" / f"{_UNWANTED}{uuid.uuid4().hex}")
        sync(folder.parent)
        shutil.rmtree(removed)
        return True

    def study_uids(self, of: Literal["spool", "results", "rejections"] = "spool") -> list[str]:
        folder = self.root / of
        return sorted(filter(is_uid, os.listdir(folder))) if folder.is_dir() else []

    def modified_ns(self, study_uid: str) -> int | None:
        """When an image last came or left. None if the study has no folder."""
        try:
            return self.study_folder(study_uid).stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def images(self, study_uid: str, with_rejected: bool = False) -> dict[str, os.stat_result]:
        """The study's instance UIDs, with the size and time of each file.

        A rejected image stays in its folder until retention clears that, but is hidden here.
        """
        found = {}
        with suppress(FileNotFoundError), os.scandir(self.study_folder(study_uid)) as entries:
            for entry in entries:
                if entry.name.endswith(".dcm") and is_uid(uid := entry.name.removesuffix(".dcm")):
                    with suppress(FileNotFoundError):  # it left just now
                        found[uid] = entry.stat()
        for uid in () if with_rejected else self.rejected(study_uid):
            found.pop(uid, None)
        return found

    def _note_folder(self, study_uid: str) -> Path:
        """Apart from the images, since a note may come before them and must outlive them."""
        return self.root / "rejections" / _name(study_uid)

    def keep_note(self, study_uid: str, note: RejectionNote) -> None:
        """It is named by its content, so a note that comes twice is kept once."""
        encoded, folder = note.encode(), self._note_folder(study_uid)
        path = folder / f"{hashlib.sha256(encoded).hexdigest()[:32]}.json"
        if not path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            staged = self.stage([encoded])
            sync(staged)
            staged.replace(path)
        self.seal(folder)

    def note_names(self, study_uid: str) -> list[str]:
        """The oldest first."""
        paths = self._note_folder(study_uid).glob("*.json")
        return [path.name for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]

    def rejection_notes(self, study_uid: str) -> dict[str, RejectionNote]:
        folder, names = self._note_folder(study_uid), self.note_names(study_uid)
        return {name: RejectionNote.decode((folder / name).read_bytes()) for name in names}

    def rejected(
        self, study_uid: str, reasons: Collection[RejectionReason] = tuple(RejectionReason)
    ) -> set[str]:
        """The UIDs of the instances that notes name in this study, whether they came or not."""
        notes = self.rejection_notes(study_uid).values()
        return {uid for note in notes if note.reason in reasons for uid in note.instances}

    def remove_notes(self, study_uid: str) -> None:
        folder = self._note_folder(study_uid)
        shutil.rmtree(folder)
        sync(folder.parent)

    def noted_senders(self, study_uid: str) -> set[str]:
        with suppress(FileNotFoundError):
            names = os.listdir(self.study_folder(study_uid))
            return {unquote(n.removesuffix(_SENDER)) for n in names if n.endswith(_SENDER)}
        return set()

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

    def result_segs(self, study_uid: str) -> list[Path]:
        """The SEGs of all finished attempts."""
        finished = (self.root / "results" / _name(study_uid)).glob("*/result.json")
        return sorted(seg for each in finished for seg in each.parent.glob("*-seg*.dcm"))

    def reference_folder(self, study_uid: str) -> Path:
        return self.root / "results" / _name(study_uid) / "references"

    def references(self, study_uid: str) -> list[Path]:
        """The SEGs that came with a person's outlines, unless a note has rejected them."""
        paths = sorted(self.reference_folder(study_uid).glob("*.dcm"))
        rejected = self.rejected(study_uid) if paths else set()
        return [path for path in paths if path.stem not in rejected]

    def keep_reference(self, staged: Path, study_uid: str, instance_uid: str) -> None:
        folder = self.reference_folder(study_uid)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync(staged)
        staged.replace(folder / f"{_name(instance_uid)}.dcm")
        self.seal(folder)

    def seal(self, folder: Path) -> None:
        """Put a result folder on the disk before the log points to it."""
        for path in (*folder.iterdir(), folder, folder.parent, folder.parent.parent):
            sync(path)

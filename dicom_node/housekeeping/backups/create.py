"""Backing up a node, which may be running.

The log is read first, at one moment. The results that it names never change, and retention waits.
Images that came after that moment are copied too, and a restored node finds them as after a crash.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.housekeeping import retention_rules
from dicom_node.housekeeping.backups import layout
from dicom_node.housekeeping.backups.layout import (
    CONTENTS,
    FILES,
    LOG,
    MANIFEST,
    BackupEntry,
    Manifest,
)
from dicom_node.housekeeping.disks import disks_of
from dicom_node.housekeeping.retention_lock import retention_paused
from dicom_node.models.store import ModelStore
from pipelines.checksums import file_digest
from pipelines.errors import InputError
from pipelines.progress import Progress, tracked
from storage import dump
from storage.database import REVISION, Database, revision_of
from storage.spool import Spool, sync
from storage.tables.core import ResultObject, Run, RunState, Study, now

_KEPT_RESULTS = select(Run.study_uid, Run.id, Run.attempt).where(
    Run.state == RunState.PUBLISHED, Run.files_removed.is_(None)
)


def back_up(
    settings: Settings, database: Database, backup: Path, progress: Progress, lean: bool = False
) -> Manifest:
    """`lean` leaves out the images that retention would remove if they were old.

    An earlier release's log keeps its format, so that release can restore it, and all its images.
    """
    if backup.resolve().is_relative_to(settings.data_dir.resolve()):
        raise InputError(f"{backup} is inside the data_dir, and would be lost with it")
    if backup.exists() and (not backup.is_dir() or any(backup.iterdir())):
        raise InputError(f"{backup} is there already; name a new or empty folder")
    backup.mkdir(parents=True, exist_ok=True)
    (backup / LOG).mkdir()  # of two backups into one folder, this stops the second
    try:
        with retention_paused(settings.data_dir):
            return _BackupWriter(settings, backup, progress).write(database, lean)
    except BaseException:
        for name in (LOG, FILES):
            shutil.rmtree(backup / name, ignore_errors=True)
        for name in (CONTENTS, MANIFEST):
            (backup / name).unlink(missing_ok=True)
        raise


class _BackupWriter:
    def __init__(self, settings: Settings, backup: Path, progress: Progress) -> None:
        self._settings, self._backup, self._progress = settings, backup, progress
        self._spool = Spool(settings.data_dir)
        disks = {disk.stat().st_dev for disk in disks_of(settings.data_dir)}
        self._is_on_the_nodes_disk = backup.stat().st_dev in disks

    def write(self, database: Database, lean: bool) -> Manifest:
        taken, files, size_bytes = now(), 0, 0
        with dump.snapshot(database) as session:
            # An older log lacks columns, so whole rows are loaded only from a current one.
            revision = revision_of(session.connection())
            assert revision is not None
            dump.write_tables(session, self._backup / LOG)
            studies = session.scalars(select(func.count(Study.uid))).one()
            results = [self._spool.result_folder(*row) for row in session.execute(_KEPT_RESULTS)]
            incomplete = len(set(self._incomplete(session)))
            left_out = dict(self._finished(session)) if lean and revision == REVISION else {}
        if incomplete and not self._spool.study_uids() and not any(map(Path.exists, results)):
            raise InputError(
                f"the log names images or results, and {self._spool.root} has none of them; "
                "is it mounted, and the data_dir of this database?"
            )
        with (self._backup / CONTENTS).open("x") as contents:
            for entry in self._entries(results, left_out):
                print(entry.model_dump_json(exclude_defaults=True), file=contents)
                self._check_free_space()
                files, size_bytes = files + bool(entry.sha256), size_bytes + entry.size_bytes
        sync(self._backup / CONTENTS)
        layout.sync_folders(self._backup)
        manifest = Manifest(
            log_revision=revision,
            taken=taken,
            studies=studies,
            incomplete=incomplete,
            files=files,
            size_bytes=size_bytes,
            contents_sha256=file_digest(self._backup / CONTENTS),
        )
        (self._backup / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")
        sync(self._backup / MANIFEST)
        sync(self._backup)
        return manifest

    def _check_free_space(self) -> None:
        min_gb = self._settings.node.min_free_gb
        if self._is_on_the_nodes_disk and Spool(self._backup).room(min_gb).is_low:
            raise InputError(
                f"{self._backup} is on the node's own disk, where it would leave less than "
                f"node.min_free_gb ({min_gb:g}); back up to another disk"
            )

    def _incomplete(self, session: Session) -> Iterator[str]:
        """A study without its folder of images, or without one of its results."""
        with_images = select(Study.uid).where(Study.images_removed.is_(None), Study.images > 0)
        yield from set(session.scalars(with_images)) - set(self._spool.study_uids())
        objects = _KEPT_RESULTS.join(ResultObject).add_columns(ResultObject.file)
        for uid, run_id, attempt, file in session.execute(objects):
            if not (self._spool.result_folder(uid, run_id, attempt) / file).exists():
                yield uid

    def _finished(self, session: Session) -> Iterator[tuple[str, int]]:
        """With the time of each one's folder, which shows whether an image comes afterwards."""
        for uid in self._spool.study_uids():
            modified_ns = self._spool.study_folder(uid).stat().st_mtime_ns
            if (study := session.get(Study, uid)) and not (
                retention_rules.why_images_stay(self._settings, session, study, now())
                or retention_rules.has_unlogged_images(self._spool, session, uid)
            ):
                yield uid, modified_ns

    def _entries(self, results: list[Path], left_out: dict[str, int]) -> Iterator[BackupEntry]:
        for table in sorted((self._backup / LOG).iterdir()):
            sync(table)
            size_bytes, sha256 = table.stat().st_size, file_digest(table)
            yield BackupEntry(path=f"{LOG}/{table.name}", size_bytes=size_bytes, sha256=sha256)
        models = ModelStore(self._spool.root)
        with models.unchanging():
            yield from self._copy_folder(models.root)
        for folder in tracked(results, "copying results", self._progress):
            yield from self._copy_folder(folder)
        for uid in self._spool.study_uids("results"):
            yield from self._copy_folder(self._spool.reference_folder(uid))
        for uid in tracked(self._spool.study_uids(), "copying images", self._progress):
            yield from self._images(self._spool.study_folder(uid), left_out.get(uid))
        yield from self._copy_folder(self._spool.root / "rejections")
        # Last, so that an image that `resolve` moves meanwhile is in one place or the other.
        yield from self._copy_folder(self._spool.root / "set-aside")

    def _name(self, path: Path) -> str:
        return f"{FILES}/{path.relative_to(self._spool.root)}"

    def _images(self, folder: Path, finished_at_ns: int | None) -> Iterator[BackupEntry]:
        modified_ns = folder.stat().st_mtime_ns
        if modified_ns == finished_at_ns:
            yield BackupEntry(path=self._name(folder), left_out=True)
            return
        yield from self._copy_folder(folder)
        # With its old time, a folder that has changed would pass for one that the log knows.
        if folder.stat().st_mtime_ns == modified_ns:
            yield BackupEntry(path=self._name(folder), modified_ns=modified_ns)

    def _copy_folder(self, folder: Path) -> Iterator[BackupEntry]:
        for path in sorted(folder.iterdir()) if folder.exists() else ():
            if path.name.startswith("."):  # a lock, or a model that is half installed
                continue
            if path.is_dir():
                yield from self._copy_folder(path)
                continue
            try:
                source = path.open("rb")
            except FileNotFoundError:
                continue
            with source:
                file = os.fstat(source.fileno())
                sha256 = layout.copy(source, self._backup / self._name(path))
            yield BackupEntry(
                path=self._name(path),
                modified_ns=file.st_mtime_ns,
                size_bytes=file.st_size,
                sha256=sha256,
            )

"""Restoring a backup into an empty data_dir and an empty database."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.housekeeping.backups import layout
from dicom_node.housekeeping.backups.layout import FILES, FOLDERS, LOG, BackupEntry, Manifest
from dicom_node.housekeeping.disks import disks_of
from dicom_node.housekeeping.permissions import RESTORING
from dicom_node.housekeeping.retention_lock import note_round
from dicom_node.runtime.database import connect
from pipelines.errors import InputError
from pipelines.progress import Progress
from storage import dump, retries, ris_messages
from storage.database import Database, migrate
from storage.queries import iso_time
from storage.spool import Spool, sync
from storage.status import UNFINISHED
from storage.tables.core import Image, Run, Study, log_event, now


def check_backup(backup: Path, progress: Progress) -> Manifest:
    manifest = layout.read_manifest(backup)
    files = (entry for entry in layout.entries(backup) if entry.sha256)
    for done, entry in enumerate(files, 1):
        layout.check_file(backup, entry)
        progress("checking", done, manifest.files)
    return manifest


def restore_backup(settings: Settings, backup: Path, progress: Progress) -> Manifest:
    manifest, spool = layout.read_manifest(backup), Spool(settings.data_dir)
    try:
        lock = spool.lock()
    except BlockingIOError:
        raise InputError(f"a node is running on {spool.root}; stop it first") from None
    database = connect(settings)
    try:
        with lock:
            _refuse_to_overwrite(settings, database)
            free_bytes = sum(shutil.disk_usage(disk).free for disk in disks_of(spool.root))
            if free_bytes < manifest.size_bytes:
                raise InputError(
                    f"the backup holds {manifest.size_bytes / 1e9:.1f} GB, and {spool.root} has "
                    f"room for {free_bytes / 1e9:.1f}"
                )
            _restore(settings, database, backup, manifest, progress)
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise InputError(f"the log cannot be restored: {cause}") from error
    finally:
        database.engine.dispose()
    return manifest


def _contents(root: Path) -> list[Path]:
    """Not the folders themselves, since one may be a link or a mount."""
    return [path for name in FOLDERS for path in root.glob(f"{name}/[!.]*")]


def _refuse_to_overwrite(settings: Settings, database: Database) -> None:
    root = settings.data_dir
    if there := [*root.glob("*.sqlite"), *_contents(root)]:
        raise InputError(
            f"{there[0]} is there already, and a restore overwrites nothing; "
            "move the data_dir away, or name another"
        )
    if settings.database_url and database.revision():
        raise InputError(
            "the database holds a log already, and a restore overwrites nothing; "
            "name an empty one in database_url"
        )


def _restore(
    settings: Settings, database: Database, backup: Path, manifest: Manifest, progress: Progress
) -> None:
    """While the staging folder exists, no other command takes the data_dir for a node's."""
    root, staging = settings.data_dir, settings.data_dir / RESTORING
    made = [root / name for name in FOLDERS if not (root / name).exists()]
    staging.mkdir()
    sync(root)
    try:
        rounded, left_out = _unpack(backup, root, manifest, progress)
        with database.write() as session:
            migrate(session.connection(), manifest.log_revision)
            dump.load_tables(session.connection(), staging / LOG)
            migrate(session.connection())
            _adjust_log(session, rounded, left_out)
            message = f"restored from the backup of {iso_time(manifest.taken)}"
            log_event(session, None, message)
    except BaseException:
        database.engine.dispose()
        for path in (*_contents(root), *root.glob(f"{settings.sqlite_file.name}*")):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        shutil.rmtree(staging)
        raise
    note_round(root, manifest.taken)  # or the first round might remove all that was restored
    shutil.rmtree(staging)
    sync(root)


def _unpack(
    backup: Path, root: Path, manifest: Manifest, progress: Progress
) -> tuple[list[tuple[BackupEntry, int]], list[str]]:
    """Gives the images whose times this disk has rounded, and the studies without images."""
    rounded, left_out, done = [], [], 0
    for entry in layout.entries(backup):
        top, _, rest = entry.path.partition("/")
        path = root / rest if top == FILES else root / RESTORING / entry.path
        if entry.sha256:
            layout.check_file(backup, entry, copy_to=path)
            progress("restoring", done := done + 1, manifest.files)
        if entry.left_out:
            left_out.append(path.name)
        if entry.modified_ns is not None:
            with suppress(FileNotFoundError):  # a study's folder that was empty
                os.utime(path, ns=(entry.modified_ns, entry.modified_ns))
                kept_ns = path.stat().st_mtime_ns
                if kept_ns != entry.modified_ns and path.parent.parent.name == "spool":
                    rounded.append((entry, kept_ns))
    for name in FOLDERS:
        layout.sync_folders(root / name)
    return rounded, left_out


def _adjust_log(
    session: Session, rounded: list[tuple[BackupEntry, int]], left_out: list[str]
) -> None:
    # An image with another time than the log's would be taken for a correction.
    for entry, kept_ns in rounded:
        path = Path(entry.path)
        image = update(Image).filter_by(study_uid=path.parent.name, uid=path.stem)
        session.execute(image.filter_by(modified_ns=entry.modified_ns).values(modified_ns=kept_ns))
    for uid in left_out:
        session.execute(update(Study).filter_by(uid=uid).values(images_removed=now()))
        message = "restored without its images; the PACS can send them again"
        log_event(session, uid, message)
    # The job queue is no part of a backup. Under its old ID, a job might pass for finished.
    for run in session.scalars(select(Run).where(Run.state.in_(UNFINISHED))).all():
        retries.requeue(run)
    ris_messages.follow_restore(session)

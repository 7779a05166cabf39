"""One round of retention: a study's images, then its results, then its record in the log.

Files are first marked as removed in the log, in the transaction that checks the rules, and then
deleted. A round starts from the folders that exist, so it finishes what a kill cut short, and
never visits a study that is clean already.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Select, delete, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node.config.settings import Settings
from dicom_node.housekeeping import retention_rules
from dicom_node.housekeeping.retention_lock import modified_at
from storage import old_entries, tombstones
from storage.database import Database, in_batches
from storage.spool import Spool
from storage.status import UNFINISHED
from storage.tables.core import Run, RunState, Study, log_event, now

logger = logging.getLogger(__name__)

IMAGES, RESULTS, ABANDONED, RECORD = "images", "results", "abandoned results", "record"
# A superseded attempt may still be writing.
ABANDONED_AFTER = timedelta(days=1)

T = TypeVar("T")
Rule = Callable[[Session, Study], str]


@dataclass(frozen=True)
class RetentionDecision:
    what: str
    study_uid: str | None = None  # None for entries that belong to no study
    stays_because: str = ""
    count: int = 1
    size_bytes: int = 0


def _size_bytes(folder: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in folder.iterdir())
    return 0


class RetentionRound:
    """Iterating does the work, a study at a time. With `dry_run`, it only gives the decisions."""

    def __init__(
        self, settings: Settings, database: Database, moment: datetime, dry_run: bool = False
    ) -> None:
        self._settings, self._database, self._spool = settings, database, Spool(settings.data_dir)
        self._moment, self._dry_run = moment, dry_run
        self._results = settings.data_dir / "results"
        self._would_go: set[tuple[str, str]] = set()

    def __iter__(self) -> Iterator[RetentionDecision | None]:
        """It yields None where the caller may pause."""
        periods = self._settings.retention
        for uids in in_batches(self._spool.study_uids()):
            yield from self._abandoned(uids)
            yield from self._each(IMAGES, self._images, uids, periods.images_days)
        for uids in in_batches(self._spool.study_uids("results")):
            yield from self._stray_references(uids)
            yield from self._each(RESULTS, self._result_files, uids, periods.results_days)
        if periods.log_days:
            old = select(Study.uid).where(Study.last_received < self._ago(periods.log_days))
            for uids in in_batches(self._listed(old)):
                yield from self._each(RECORD, self._record, uids, periods.log_days)
        yield from self._entries()

    def _ago(self, days: float) -> datetime:
        return self._moment - timedelta(days=days)

    def _listed(self, query: Select[T]) -> Sequence[T]:
        with self._database.read() as session:
            return session.scalars(query).all()

    def _each(
        self,
        what: str,
        remove: Callable[[str, datetime], RetentionDecision],
        uids: Sequence[str],
        days: float | None,
    ) -> Iterator[RetentionDecision | None]:
        yield None
        if days is None:
            return
        old = select(Study.uid).where(Study.uid.in_(uids), Study.last_received < self._ago(days))
        for uid in self._listed(old):
            try:
                decision = remove(uid, self._ago(days))
            except OperationalError:
                raise
            except Exception as error:  # one study must not hold up the others
                logger.error("study %s: retention fails on its %s: %s", uid, what, error)
                decision = RetentionDecision(
                    what, uid, f"it cannot be removed ({type(error).__name__})"
                )
            if self._dry_run and not decision.stays_because:
                self._would_go.add((what, uid))
            yield decision

    def _mark_unless_kept(
        self, rule: Rule, uid: str, mark: Callable[[Session, Study], None]
    ) -> str:
        """Why the study is kept, if it is. The rule is checked again under the write lock."""
        with self._database.read() as session:
            why = rule(session, session.get_one(Study, uid))
        if why or self._dry_run:
            return why
        with self._database.write() as session:
            study = session.get_one(Study, uid)
            if not (why := rule(session, study)):
                mark(session, study)
        return why

    def _images(self, uid: str, before: datetime) -> RetentionDecision:
        folder, resent = self._spool.study_folder(uid), "it was sent again too recently"

        def rule(session: Session, study: Study) -> str:
            return retention_rules.why_images_stay(self._settings, session, study, before)

        def mark(session: Session, study: Study) -> None:
            study.images_removed = now()
            message = "retention removed the images; the PACS can send them again"
            log_event(session, uid, message)

        with self._database.read() as session:
            study = session.get_one(Study, uid)
            is_marked, why = study.images_removed is not None, rule(session, study)
            if not why and retention_rules.has_unlogged_images(self._spool, session, uid):
                why = "its folder has images that the log does not know"
        why = why or (resent if modified_at(folder) > before else "")
        size_bytes = _size_bytes(folder) if self._dry_run or not why else 0
        why = why or self._mark_unless_kept(rule, uid, mark)
        if not (why or self._dry_run):
            is_marked = True
            why = "" if self._spool.remove_images(uid, before) else resent
        if why and is_marked and not self._dry_run:
            with self._database.write() as session:
                session.get_one(Study, uid).images_removed = None
                message = f"retention kept the images after all: {why}"
                log_event(session, uid, message)
        return RetentionDecision(IMAGES, uid, why, size_bytes=size_bytes)

    def _result_files(self, uid: str, before: datetime) -> RetentionDecision:
        references = self._spool.reference_folder(uid)

        def mark(session: Session, study: Study) -> None:
            if runs := [run for run in study.published if not run.files_removed]:
                for run in runs:
                    run.files_removed = now()
                message = "retention removed the result files; the findings stay in the log"
                log_event(session, uid, message)

        def rule(session: Session, study: Study) -> str:
            if references.exists() and modified_at(references) > before:
                return "a reference outline came too recently"
            return retention_rules.why_results_stay(session, study, before)

        size_bytes = sum(map(_size_bytes, (self._results / uid).iterdir()))
        why = self._mark_unless_kept(rule, uid, mark)
        if not (why or self._dry_run):
            for folder in self._unwanted_folders([uid]):
                shutil.rmtree(folder)
            shutil.rmtree(references, ignore_errors=True)
            # Under the write lock, no attempt can begin and want this folder as its parent.
            with self._database.write() as session, suppress(OSError):
                if not any(run.state in UNFINISHED for run in session.get_one(Study, uid).runs):
                    (self._results / uid).rmdir()
        return RetentionDecision(RESULTS, uid, why, size_bytes=size_bytes)

    def _abandoned(self, uids: Sequence[str]) -> Iterator[RetentionDecision]:
        for folder in self._unwanted_folders(uids):
            size_bytes = _size_bytes(folder)
            if not self._dry_run:
                shutil.rmtree(folder, ignore_errors=True)
            yield RetentionDecision(ABANDONED, folder.parent.name, size_bytes=size_bytes)

    def _stray_references(self, uids: Sequence[str]) -> Iterator[RetentionDecision]:
        """A SEG may come ahead of its images, but the images of these never followed."""
        for uid in set(uids) - set(self._listed(select(Study.uid).where(Study.uid.in_(uids)))):
            folder = self._spool.reference_folder(uid)
            if folder.exists() and modified_at(folder) < self._moment - ABANDONED_AFTER:
                size_bytes = _size_bytes(folder)
                if not self._dry_run:
                    shutil.rmtree(folder, ignore_errors=True)
                    with suppress(OSError):
                        folder.parent.rmdir()
                yield RetentionDecision(ABANDONED, uid, size_bytes=size_bytes)

    def _unwanted_folders(self, uids: Sequence[str]) -> list[Path]:
        """Of attempts that are over and were not published, and of versions marked as removed."""
        runs = select(Run.study_uid, Run.id, Run.attempt, Run.state, Run.files_removed)
        with self._database.read() as session:
            rows = session.execute(runs.where(Run.study_uid.in_(uids))).all()
        unwanted = []
        for uid, run_id, last, state, removed in rows:
            is_wanted = state in (RunState.PUBLISHED, *UNFINISHED) and not removed
            for attempt in range(1, last + (not is_wanted)):
                folder = self._spool.result_folder(uid, run_id, attempt)
                with suppress(OSError):  # one that cannot be looked at must not end the round
                    if modified_at(folder) < self._moment - ABANDONED_AFTER or removed:
                        unwanted.append(folder)
        return unwanted

    def _record(self, uid: str, before: datetime) -> RetentionDecision:
        folders = {IMAGES: self._spool.study_folder(uid), RESULTS: self._results / uid}

        def rule(session: Session, study: Study) -> str:
            for what, folder in folders.items():
                if folder.exists() and (what, uid) not in self._would_go:
                    return f"its {what} stay"
            return retention_rules.why_record_stays(session, study, before)

        return RetentionDecision(RECORD, uid, self._mark_unless_kept(rule, uid, tombstones.purge))

    def _entries(self) -> Iterator[RetentionDecision]:
        periods = self._settings.retention
        log_before = self._ago(periods.log_days) if periods.log_days else None
        kinds = old_entries.kinds(self._moment, self._ago(periods.jobs_days), log_before)
        for what, (table, is_old) in kinds.items():
            for batch in in_batches(self._listed(select(table.id).where(is_old))):
                if not self._dry_run:
                    with self._database.write() as session:
                        session.execute(delete(table).where(table.id.in_(batch), is_old))
                yield RetentionDecision(what, count=len(batch))

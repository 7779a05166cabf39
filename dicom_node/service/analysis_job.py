"""Carrying out one queued run: analyse in the inference process, save, then publish."""

import errno
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sqlalchemy.exc import OperationalError

from dicom_node.cases import versions
from dicom_node.config.settings import Settings
from dicom_node.delivery.recipients import addressed
from dicom_node.priors.history import history_of
from dicom_node.results.compression import compress
from dicom_node.results.study_result import SavedObject, StudyResult
from dicom_node.runtime.child_process import ChildProcess, Crashed
from pipelines.clinical.lesion_history import History
from pipelines.errors import InputError
from storage import retries, runs, studies, tombstones
from storage.database import Database
from storage.error_kinds import ErrorKind
from storage.spool import Spool
from storage.tables.core import Decision, PipelineOutcome, Run, Study, log_event

logger = logging.getLogger(__name__)

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class AnalysisInputs(NamedTuple):
    """A study's images, and what the log adds to them."""

    study_uid: str
    files: list[Path]
    version: int
    earlier: list[SavedObject]
    history: History | None
    is_prior: bool


def inputs_of(
    settings: Settings,
    spool: Spool,
    database: Database,
    study_uid: str,
    version: int,
    forced: bool = False,
) -> AnalysisInputs:
    files = _files(spool, database, study_uid, forced)
    with database.read() as session:
        study = session.get_one(Study, study_uid)
        earlier = [
            SavedObject.model_validate(saved, from_attributes=True)
            for run in study.published
            for saved in run.objects
            if not saved.is_note
        ]
        history = None if study.is_prior else history_of(settings, session, study)
        return AnalysisInputs(study_uid, files, version, earlier, history, study.is_prior)


def _files(spool: Spool, database: Database, study_uid: str, forced: bool) -> list[Path]:
    """What is left of a study that was cleared from the spool must not replace its results.

    A rerun may do without the series that they do not rest on.
    """
    with database.read() as session:
        study = session.get_one(Study, study_uid)
        needed = set(studies.logged_files(session, study.uid))
        lacking = max(tombstones.lacking(session, study.uid) - len(spool.rejected(study.uid)), 0)
        if forced:
            needed = studies.images_reported_on(session, study)
            # Which images a purged study was signed on is no longer known.
            if not any(result.is_signed for run in study.published for result in run.objects):
                lacking = 0
    present = set(spool.images(study_uid))
    missing = len(needed - present) or lacking
    if missing or not present:
        raise InputError(f"{missing or 'its'} images are no longer in the spool; resend the study")
    return [spool.image_path(study_uid, uid) for uid in sorted(present)]


def analyse_into(inputs: AnalysisInputs, out: Path, settings: Settings) -> StudyResult:
    """Runs in the inference process, which alone imports torch."""
    from dicom_node.analysis.study_analysis import analyse

    study_uid, files, version, earlier, history, is_prior = inputs
    result = analyse(study_uid, files, out, settings, version, earlier, history, is_prior)
    compress(out, result.objects)
    return result


class AnalysisJob:
    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        database: Database,
        process: ChildProcess,
        take_early: Callable[[AnalysisInputs, Path], StudyResult | None] = lambda *_: None,
    ) -> None:
        self._settings, self._spool, self._database = settings, spool, database
        self._process, self._take_early = process, take_early

    def attempt(self, claim: runs.Claim) -> None:
        """Ends the run, unless the inference process crashes or the database or disk raises."""
        for abandoned in range(1, claim.attempt):
            shutil.rmtree(
                self._spool.result_folder(claim.study_uid, claim.run_id, abandoned),
                ignore_errors=True,
            )
        out = self._spool.result_folder(claim.study_uid, claim.run_id, claim.attempt)
        has_files = False
        try:
            settings, spool, uid = self._settings, self._spool, claim.study_uid
            inputs = inputs_of(settings, spool, self._database, uid, claim.version, claim.forced)
            result = self._take_early(inputs, out) or self._process.call(
                settings.analysis.timeout_seconds, analyse_into, inputs, out, settings
            )
            self._spool.seal(out)
            has_files = self._publish(claim, result) and not inputs.is_prior
        except Crashed as error:
            logger.error("study %s: %s", claim.study_uid, error)
            with self._database.write() as session:
                retries.count_crash(session, claim, str(error))
        except OperationalError:
            raise  # the commit may have gone through, so the files stay
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                logger.error("the disk is full; study %s waits for room", claim.study_uid)
                shutil.rmtree(out, ignore_errors=True)
                raise
            logger.error("study %s failed; `pancreas-node log` has the cause", claim.study_uid)
            with self._database.write() as session:
                runs.fail(session, claim, str(error))
        if not has_files:
            shutil.rmtree(out, ignore_errors=True)

    def _publish(self, claim: runs.Claim, result: StudyResult) -> bool:
        outcomes = [
            PipelineOutcome(
                pipeline=name,
                status=entry.status,
                reason=entry.reason or "",
                details=entry.model_dump(mode="json"),
            )
            for name, entry in result.pipelines.items()
        ]
        with self._database.write() as session:
            published = runs.publish(
                session,
                claim,
                result.source_hash,
                result.timings,
                [Decision(**decision.model_dump()) for decision in result.decisions],
                outcomes,
                addressed(self._settings, session, claim.study_uid, result.objects),
                result.header_hash,
                result.images_hash,
            )
            run = session.get_one(Run, claim.run_id)
            if published and not run.study.is_prior:
                versions.follow(session, self._settings, run, result.triage)
            for path, why in result.unusable_images.items():
                unused = f"image {Path(path).stem} was not used"
                logger.warning("study %s: %s", claim.study_uid, unused)
                log_event(
                    session, run.study_uid, f"{unused}: {why}", error=ErrorKind.IMAGE_UNUSABLE
                )
        summary = "; ".join(f"{o.pipeline} {o.status}" for o in outcomes)
        logger.info("study %s: %s", claim.study_uid, summary if published else "no new results")
        return published

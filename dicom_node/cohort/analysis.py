"""Analysing a cohort, so that one bad study stops nothing and a second run resumes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dicom_node.cohort.inputs import StudyInput
from dicom_node.cohort.study_folder import StudyFolder
from dicom_node.config.settings import Settings
from dicom_node.results.study_result import AnalysisStatus, PipelineResult, StudyResult
from dicom_node.runtime.child_process import ChildProcess, Crashed
from dicom_node.runtime.startup import heavy_imports
from dicom_node.series.nifti_input import WrongModality
from pipelines.errors import InputError, in_brief
from pipelines.progress import Progress, tracked

logger = logging.getLogger(__name__)

# More are analysed in a child process. It keeps a crash to one study, but takes time to start.
FEW_STUDIES = 4


class NoResult(NamedTuple):
    status: AnalysisStatus
    reason: str


STOPPED = NoResult("not_assessed", "the run stopped before this study; the same command resumes it")


def _load_models(settings: Settings) -> None:
    with heavy_imports():
        from dicom_node.models.cache import load_all

    load_all(settings)


class CohortAnalysis:
    """Results stay on disk, in `out/<study UID>`, so that memory does not grow with the cohort."""

    def __init__(
        self, studies: Sequence[StudyInput], out: Path, settings: Settings, with_objects: bool
    ) -> None:
        self._settings = settings
        self._folders = [StudyFolder(s, out / s.study_uid, settings, with_objects) for s in studies]
        self._process = ChildProcess("inference") if len(studies) > FEW_STUDIES else None
        self._unfinished: set[str] | None = None  # not known until earlier results are checked
        self.without_result: dict[str, NoResult] = {}  # by study UID
        self.reused = 0

    def load_models(self) -> None:
        self._call(_load_models, self._settings)

    def _call(self, function: Callable[..., object], *arguments: object) -> None:
        """In the process that holds the models."""
        if self._process:
            self._process.call(self._settings.analysis.timeout_seconds, function, *arguments)
        else:
            function(*arguments)

    def run(self, progress: Progress) -> None:
        """A disk that takes no results ends it, since every further study would fail too."""
        # Apart from the analyses, so that the time left is reckoned from those alone.
        checked = tracked(self._folders, "checking earlier results", progress)
        pending = [folder for folder in checked if not folder.is_current()]
        self.reused = len(self._folders) - len(pending)
        self._unfinished = {folder.study.study_uid for folder in pending}
        progress("analysing", 0, len(pending))
        for folder in tracked(pending, "analysing", progress):
            if no_result := self._analyse(folder):
                self.without_result[folder.study.study_uid] = no_result
            self._unfinished.discard(folder.study.study_uid)

    @property
    def has_begun(self) -> bool:
        """Before that, the tables of an earlier run say more than new ones could."""
        return self._unfinished is not None

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _analyse(self, folder: StudyFolder) -> NoResult | None:
        try:
            self._call(folder.fill)
        except WrongModality as error:  # such as a label map beside its scan
            return NoResult("not_assessed", str(error))
        except (InputError, Crashed) as error:
            return NoResult("failed", str(error))
        except OSError:
            raise
        except Exception as error:
            logger.exception("study %s failed", folder.study.study_uid)
            return NoResult("failed", f"{type(error).__name__}: {in_brief(error)}")
        return None

    def results(self) -> Iterator[tuple[StudyInput, StudyResult]]:
        """Of every study. Without a result, every pipeline gives the reason."""
        for folder in self._folders:
            study_uid = folder.study.study_uid
            is_finished = self._unfinished is not None and study_uid not in self._unfinished
            if no_result := self.without_result.get(study_uid) if is_finished else STOPPED:
                entry = PipelineResult(status=no_result.status, reason=no_result.reason)
                pipelines = dict.fromkeys(self._settings.routing.enabled(), entry)
                yield folder.study, StudyResult(study_uid=study_uid, pipelines=pipelines)
            else:
                yield folder.study, folder.result()

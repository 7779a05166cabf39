"""One study's folder of results: filling it, and knowing whether it is still current."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from dicom_node import __version__
from dicom_node.cohort.inputs import DicomInput, NiftiInput, StudyInput
from dicom_node.config.settings import Settings
from dicom_node.models.store import ModelStore, cards_of
from dicom_node.results.study_result import FILE_NAME, StudyResult
from dicom_node.runtime.startup import heavy_imports
from dicom_node.series.nifti_input import LABELS_SUFFIX, SOURCE_FOLDER, write_labels
from pipelines.errors import as_input_error

# Raising the limit for the one study that met it must not cost the results of the others.
_SHAPE_NO_RESULT = {"analysis": {"timeout_seconds", "on_serve", "takeover_seconds", "stop_seconds"}}


@cache
def _import_analysis() -> None:
    """Only once, since the garbage collector never frees what is alive during `heavy_imports`."""
    with heavy_imports():
        import dicom_node.analysis.study_analysis  # noqa: F401


@dataclass(frozen=True)
class StudyFolder:
    study: StudyInput
    path: Path
    settings: Settings
    with_objects: bool

    def result(self) -> StudyResult:
        return StudyResult.model_validate_json((self.path / FILE_NAME).read_bytes())

    def is_current(self) -> bool:
        """Whether analysing the study again would give what is here. A failure is tried again."""
        try:
            result = self.result()
            digests = self.study.digests()
        except (OSError, ValidationError):
            return False
        if result.status == "failed":
            return False
        if self.with_objects and not all((self.path / o.file).exists() for o in result.objects):
            return False
        # A result with DICOM objects also serves a run that wants none.
        return any(
            result.resume_hash == self._resume_hash(result, digests, self._setup(), with_objects)
            for with_objects in {True, self.with_objects}
        )

    def fill(self) -> None:
        """Raises `InputError` if the input gives no result, and `OSError` if none can be saved."""
        _import_analysis()
        from dicom_node.analysis.study_analysis import analyse
        from dicom_node.reports.write import remove_report

        study, saved = self.study, self.path / FILE_NAME
        for stale in (saved, *self.path.glob(f"*{LABELS_SUFFIX}")):
            stale.unlink(missing_ok=True)
        remove_report(self.path)
        # Taken first, so that whatever changes during the analysis makes the result outdated.
        with as_input_error("a file cannot be read", OSError):
            digests = study.digests()
        setup = self._setup()
        is_nifti = isinstance(study, NiftiInput)
        with TemporaryDirectory() as scratch:
            result = analyse(
                study.study_uid,
                study.as_dicom(self.path / SOURCE_FOLDER if self.with_objects else Path(scratch)),
                self.path,
                self.settings,
                plain_pdf=True,
                on_findings=partial(write_labels, study.source, self.path) if is_nifti else None,
                with_objects=self.with_objects,
            )
        result.resume_hash = self._resume_hash(result, digests, setup, self.with_objects)
        saved.write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def _setup(self) -> list[object]:
        """All that shapes a result, other than its input."""
        sections = {"routing", "analysis", "results", "triage"}
        cards = cards_of(ModelStore(self.settings.data_dir).in_use())
        settings = self.settings.model_dump(mode="json", include=sections, exclude=_SHAPE_NO_RESULT)
        return [__version__, settings, [card.hex() for card in cards]]

    def _resume_hash(
        self, result: StudyResult, digests: list[str], setup: list[object], with_objects: bool
    ) -> str:
        """Files may be moved or copied, unless the result names some that were left out."""
        files = sorted(digests)
        if result.unusable_images and isinstance(self.study, DicomInput):
            files = [*digests, *map(str, self.study.files)]
        text = json.dumps([files, setup, with_objects], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

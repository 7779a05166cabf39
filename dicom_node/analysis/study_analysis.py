"""From a study's files to its results. The node and `pancreas-node run` both come through here."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dicom_node.analysis.pipeline_run import PipelineRun, StudyContext, run_pipeline
from dicom_node.config.settings import Settings
from dicom_node.models.cache import models_for
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.reports.triaged import with_triage
from dicom_node.reports.write import write_reports
from dicom_node.results.assignment import Term
from dicom_node.results.study_result import FILE_NAME, PipelineResult, SavedObject, StudyResult
from dicom_node.series import digests
from dicom_node.series.files import IMAGE_CLASSES, text
from dicom_node.series.study import read_study
from dicom_node.triage.lanes import assign
from pipelines.clinical.lesion_history import History
from pipelines.errors import InputError
from pipelines.findings import Findings, NotAssessed
from pipelines.timing import Timings

logger = logging.getLogger(__name__)


def analyse(
    study_uid: str,
    files: Sequence[Path],
    out: Path,
    settings: Settings,
    version: int = 1,
    earlier: Sequence[SavedObject] = (),
    history: History | None = None,
    as_prior: bool = False,
) -> StudyResult:
    """Write the DICOM objects and `result.json` to `out`. `earlier` is from previous versions.

    `history` has the patient's earlier studies. A prior is measured, but gets no DICOM objects.
    """
    timings = Timings()
    with timings.stage("read"):
        study = read_study(study_uid, files)
    work = StudyContext(
        study, models_for(settings), settings.routing, timings, history or History()
    )
    result = StudyResult(study_uid=study_uid, version=version)
    out.mkdir(parents=True, exist_ok=True)
    answers: dict[str, PipelineRun] = {}
    editions: dict[str, SeriesInfo] = {}
    for name, rule in settings.routing.enabled().items():
        predecessors = [o for o in earlier if o.pipeline == name and o.kind == "sr"]
        with _failing_alone(name, result):
            answer = run_pipeline(work, name, rule, bool(predecessors))
            result.pipelines[name], answers[name] = _entry(answer), answer
            result.decisions += answer.decisions
            editions[name] = SeriesInfo(name, version, predecessors)

    # A report that cannot be written fails its pipeline, which changes what the others must say.
    while not as_prior and (
        failed := _triage_and_write(work, answers, editions, settings, out, result)
    ):
        del answers[failed]
        for partial in out.glob(f"{failed}-*.dcm"):
            partial.unlink()

    # A new reason why one pipeline is silent is no cause to send the others' results again.
    speaking = {saved.pipeline for saved in result.objects} or answers
    sources = {name: answer.fingerprint for name, answer in answers.items() if name in speaking}
    result.source_hash = hashlib.sha256(repr(sources).encode()).hexdigest()
    _hash_what_was_read(work, [answers[name] for name in sources], result)
    result.unusable_images = {str(path): why for path, why in study.unusable.items()}
    result.timings = dict(timings)
    (out / FILE_NAME).write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return result


def _hash_what_was_read(
    work: StudyContext, answers: list[PipelineRun], result: StudyResult
) -> None:
    assessed = [answer for answer in answers if isinstance(answer.outcome, Findings)]
    frames = {f for a in assessed if a.stack for s in (a.stack, *a.also_used) for f in s.frames}
    cited = [answer.stack.first.header for answer in answers if answer.stack and result.objects]
    result.header_hash = digests.header_hash(frames, cited)
    result.images_hash = digests.images_hash(frames, work.decoder)


@contextmanager
def _failing_alone(name: str, result: StudyResult) -> Iterator[None]:
    """Record an error as this pipeline's failure. What it found before that is still read."""
    try:
        yield
    except OSError:
        raise  # a full disk is no verdict on the study
    except Exception as error:
        reason = str(error)
        if not isinstance(error, InputError):
            logger.exception("pipeline %s failed on study %s", name, result.study_uid)
            reason = f"{type(error).__name__}: {error}"
        entry = result.pipelines.setdefault(name, PipelineResult(status="failed"))
        entry.status, entry.reason, entry.summary = "failed", reason, ""


def _triage_and_write(
    work: StudyContext,
    answers: dict[str, PipelineRun],
    editions: dict[str, SeriesInfo],
    settings: Settings,
    out: Path,
    result: StudyResult,
) -> str | None:
    """Stops at a pipeline whose reports cannot be written, and returns its name."""
    modalities = {IMAGE_CLASSES[text(frame.header, "SOPClassUID")] for frame in work.study.frames}
    trusting = settings.triage.trust_unvalidated
    result.triage = assign(result.pipelines, modalities, trusting)
    public = assign(result.pipelines, modalities, trusting, for_pacs=True)
    result.objects = []
    explaining = _explaining(settings, modalities)
    for name, answer in answers.items():
        outcome, stack = answer.outcome, answer.stack
        edition, found = (
            replace(editions[name], urgent=public.urgent),
            isinstance(outcome, Findings),
        )
        # Numbers that went out earlier must be withdrawn, whatever the setting.
        if not stack or not (found or name in explaining or edition.predecessors):
            continue
        with _failing_alone(name, result):
            result.objects += write_reports(
                with_triage(outcome, name, public),
                stack,
                work.decoder.volume(stack) if found else None,
                edition,
                settings.results,
                out,
                work.timings,
                [(other, work.decoder.volume(other)) for other in answer.also_used],
            )
        if result.pipelines[name].status == "failed":
            return name
    return None


def _explaining(settings: Settings, modalities: set[str]) -> list[str]:
    """Who reports "not assessed": the pipelines for the study's modalities, else only the first."""
    rules = settings.routing.enabled() if settings.results.send_not_assessed else {}
    return [name for name, rule in rules.items() if rule.modality in modalities] or [*rules][:1]


def _entry(answer: PipelineRun) -> PipelineResult:
    outcome = answer.outcome
    models = [str(model) for model in outcome.models]
    if isinstance(outcome, NotAssessed):
        return PipelineResult(status="not_assessed", reason=outcome.reason, models=models)
    assert answer.stack is not None
    return PipelineResult(
        status="assessed",
        series_uid=answer.stack.series_uid,
        further_phases=answer.further_phases,
        models=models,
        summary=outcome.summary,
        measurements={
            s.label: {m.quantity.key: m.value for m in s.measurements}
            for s in outcome.structures
            if s.measurements
        },
        terms={
            m.quantity.key: Term.model_validate(m.quantity, from_attributes=True)
            for s in outcome.structures
            for m in s.measurements
        },
        assessments={
            s.label: {a.key: a.value for a in s.assessments}
            for s in outcome.structures
            if s.assessments
        },
        notes=list(outcome.notes),
        concerns=outcome.concerns,
    )

"""From a study's files to its results. The node and `pancreas-node run` both come through here."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dicom_node.analysis.pipeline_run import PipelineRun, StudyContext, run_pipeline
from dicom_node.config.settings import Settings
from dicom_node.models.cache import models_for
from dicom_node.reports.content import Assessed, ReportContent
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.reports.source import study_header
from dicom_node.reports.write import remove_report, write_report
from dicom_node.results.assignment import Assignment, Term
from dicom_node.results.study_result import (
    FILE_NAME,
    VERIFIED,
    PipelineResult,
    SavedObject,
    StudyResult,
)
from dicom_node.series import digests
from dicom_node.series.stacks import Stack
from dicom_node.series.study import read_study
from dicom_node.summary.study import summarise
from dicom_node.triage.lanes import assign
from pipelines.clinical.lesion_history import History
from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.findings import Findings, NotAssessed
from pipelines.lesions.growth.describe import middle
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
    plain_pdf: bool = False,
    on_findings: Callable[[str, Findings], None] | None = None,
    with_objects: bool = True,
    models: Models | None = None,
) -> StudyResult:
    """Write the DICOM objects and `result.json` to `out`. `earlier` is from previous versions.

    `history` has the patient's earlier studies. A prior is measured, but gets no DICOM objects.
    `on_findings` is given each pipeline's masks, which the result does not hold. `models` take
    the place of those in use.
    """
    timings = Timings()
    with timings.stage("read"):
        study = read_study(files)
    context = StudyContext(
        study, models or models_for(settings), settings.routing, timings, history or History()
    )
    result = StudyResult(study_uid=study_uid, version=version)
    out.mkdir(parents=True, exist_ok=True)
    predecessors = [o for o in earlier if o.kind == "sr" and o.pipeline != VERIFIED]
    runs: dict[str, PipelineRun] = {}
    assessed: dict[str, Assessed] = {}
    for name, rule in settings.routing.enabled().items():
        with _recording_failure([name], result):
            run = run_pipeline(context, name, rule, bool(predecessors))
            found = None
            if run.stack and isinstance(run.outcome, Findings):
                found = Assessed(run.outcome, [run.stack, *run.also_used])
            result.pipelines[name], runs[name] = _entry(run, found), run
            result.decisions += run.decisions
            assessed |= {name: found} if found else {}

    # Numbers that went out earlier must be withdrawn, whatever the setting.
    reports = bool(assessed or predecessors or settings.results.send_not_assessed)
    stack = next((run.stack for run in runs.values() if run.stack), None)
    public = None if as_prior else _summarise(context, settings, result, predecessors)
    if stack and reports and with_objects and public:
        report = partial(_report, context, settings, result, out, predecessors, stack, plain_pdf)
        with _recording_failure(list(assessed or runs), result):
            report(assessed, public)
        if assessed and not result.objects:  # a lesion that was found must still be read
            runs, assessed = {name: run for name, run in runs.items() if name not in assessed}, {}
            public = _summarise(context, settings, result, predecessors)
            with _recording_failure([], result):
                report(assessed, public)
        if not result.objects:
            remove_report(out)  # the part that was written
    if on_findings:
        for name in assessed:
            on_findings(name, assessed[name].findings)

    # A new reason why one pipeline is silent is no cause to send the others' results again.
    speaking = {*assessed, *_explaining(settings, context), *(o.pipeline for o in predecessors)}
    sources = {
        name: run for name, run in runs.items() if name in speaking and result.objects
    } or runs
    fingerprints = {name: run.fingerprint for name, run in sources.items()}
    result.source_hash = hashlib.sha256(repr(fingerprints).encode()).hexdigest()
    _hash_what_was_read(context, list(sources.values()), result)
    result.unusable_images = {str(path): why for path, why in study.unusable.items()}
    result.timings = dict(timings)
    (out / FILE_NAME).write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return result


def _hash_what_was_read(
    context: StudyContext, runs: list[PipelineRun], result: StudyResult
) -> None:
    assessed = [run for run in runs if isinstance(run.outcome, Findings)]
    frames = {f for a in assessed if a.stack for s in (a.stack, *a.also_used) for f in s.frames}
    cited = [run.stack.first.header for run in runs if run.stack and result.objects]
    result.header_hash = digests.header_hash(frames, cited)
    result.images_hash = digests.images_hash(frames, context.decoder)


@contextmanager
def _recording_failure(names: list[str], result: StudyResult) -> Iterator[None]:
    """Record an error as these pipelines' failure. What they found before it is still read."""
    try:
        yield
    except OSError:
        raise  # a full disk is no verdict on the study
    except Exception as error:
        reason = str(error)
        if not isinstance(error, InputError):
            logger.exception(
                "%s failed on study %s", ", ".join(names) or "the report", result.study_uid
            )
            reason = f"{type(error).__name__}: {error}"
        for name in names:
            entry = result.pipelines.setdefault(name, PipelineResult(status="failed"))
            entry.status, entry.reason, entry.summary = "failed", reason, ""


def _summarise(
    context: StudyContext, settings: Settings, result: StudyResult, predecessors: list[SavedObject]
) -> Assignment:
    """Returns the triage without the classes that may not go to the PACS."""
    triage = partial(
        assign, result.pipelines, context.modalities, settings.triage.trust_unvalidated
    )
    result.triage, public = triage(), triage(for_pacs=True)
    result.summary = summarise(result.pipelines, public)
    if predecessors:
        result.summary.replaces = f"Version {result.version}: replaces the earlier results."
    return public


def _report(
    context: StudyContext,
    settings: Settings,
    result: StudyResult,
    out: Path,
    predecessors: list[SavedObject],
    fallback: Stack,
    plain_pdf: bool,
    assessed: dict[str, Assessed],
    public: Assignment,
) -> None:
    remove_report(out)
    content = ReportContent(assessed, fallback, public.subjects)
    info = SeriesInfo(
        study_header(content.stacks[0]),
        out,
        result.version,
        result.summary.urgent,
        predecessors,
        content.models,
    )
    result.objects = write_report(
        result.summary, content, context.decoder.volume, info, settings, context.timings, plain_pdf
    )


def _explaining(settings: Settings, context: StudyContext) -> list[str]:
    """Whose "not assessed" is sent: the pipelines for the study's modalities, else the first."""
    rules = settings.routing.enabled() if settings.results.send_not_assessed else {}
    fitting = [name for name, rule in rules.items() if rule.modality in context.modalities]
    return fitting or [*rules][:1]


def _entry(run: PipelineRun, found: Assessed | None) -> PipelineResult:
    outcome = run.outcome
    models = [str(model) for model in outcome.models]
    if isinstance(outcome, NotAssessed):
        return PipelineResult(
            status="not_assessed", reason=outcome.reason, acquisition=run.acquisition, models=models
        )
    assert run.stack and found
    gland = outcome.gland
    return PipelineResult(
        status="assessed",
        series_uid=run.stack.series_uid,
        acquisition=run.acquisition,
        further_phases=run.further_phases,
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
        limits=list(outcome.limits),
        remarks=list(outcome.remarks),
        key_images={located.label: located.key_image for located in found.located},
        contact_points={
            s.label: {
                m.quantity.key: m.point.round(2).tolist()
                for m in s.measurements
                if m.point is not None
            }
            for s in outcome.structures
            if any(m.point is not None for m in s.measurements)
        },
        gland_centre=middle(gland).round(2).tolist() if gland and gland.voxels.any() else None,
        concerns=outcome.concerns,
    )

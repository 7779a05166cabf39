"""A study's series, and the places in them that its results name."""

from pydantic import BaseModel, Field

from dicom_node.results.study_result import PipelineResult
from dicom_node.results.summary import Point
from dicom_node.triage.lanes import GLAND
from pipelines.pcn.feature_list import PHASES
from storage.tables.core import Decision, Run, Study


class SeriesRow(BaseModel):
    uid: str
    number: str
    modality: str
    description: str
    images: int
    analysed: bool
    phase: str = Field(description="Empty unless a pipeline judged it.")


class Landmark(BaseModel):
    label: str
    series_uid: str
    point: Point
    is_lesion: bool = False


def _phase(series_uid: str, decisions: list[Decision], results: dict[str, PipelineResult]) -> str:
    """A series of several stacks may hold several phases, so it is named by none."""
    stacks = {decision.stack for decision in decisions if decision.series_uid == series_uid}
    named = {
        result.assessments.get(GLAND, {}).get("phase")
        if result.series_uid == series_uid
        else result.further_phases.get(series_uid)
        for result in results.values()
    }
    phases = [phase for phase in PHASES if phase in named]
    return phases[0] if len(phases) == len(stacks) == 1 else ""


def series_rows(
    study: Study, run: Run | None, results: dict[str, PipelineResult]
) -> list[SeriesRow]:
    """A prior that was only filed has no run."""
    decisions = run.decisions if run else []
    analysed = {decision.series_uid for decision in decisions if decision.chosen}
    return [
        SeriesRow(
            uid=row.uid,
            number=row.number,
            modality=row.modality,
            description=row.description,
            images=row.images,
            analysed=row.uid in analysed,
            phase=_phase(row.uid, decisions, results),
        )
        for row in sorted(study.series, key=lambda row: row.number.zfill(12))
    ]


def landmarks(results: dict[str, PipelineResult]) -> list[Landmark]:
    """The gland's centre, and where each other structure was measured. They need no SEG."""
    found = []
    for result in results.values():
        if result.series_uid and (centre := result.gland_centre):
            found.append(Landmark(label=GLAND, series_uid=result.series_uid, point=centre))
        lesions = {lesion.label for lesion in result.concerns.lesions}
        found += [
            Landmark(
                label=label,
                series_uid=image.series_uid,
                point=image.point,
                is_lesion=label in lesions,
            )
            for label, image in result.key_images.items()
            if image.point and label != GLAND
        ]
    return found

"""The triage table: from the pipelines' results to a lane and a number of readers."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from dicom_node.results.assignment import (
    BILE_CALIBRE,
    CALIBRE,
    Assignment,
    Kind,
    Lane,
    Subject,
    on_mr,
)
from dicom_node.results.study_result import PipelineResult
from dicom_node.triage.floors import (
    DILATED_DUCT,
    OBSTRUCTED_DUCT,
    StudyFacts,
    floor_reasons,
    is_unvalidated,
    stigmata,
)
from pipelines.clinical.codes import private
from pipelines.clinical.concerns import Lesion
from pipelines.clinical.lesion_history import MARGIN_KEY, RATE_KEY

DUCT, BILE_DUCT, GLAND = "Pancreatic duct", "Bile duct", "Pancreas"


class TriageRow(NamedTuple):
    readers: int
    urgent: bool
    reason: str


TABLE = {
    Lane.SOLID: TriageRow(2, True, "a solid lesion was found"),
    Lane.INDETERMINATE: TriageRow(2, True, "a lesion was found that may be solid or cystic"),
    Lane.OBSTRUCTED: TriageRow(2, True, OBSTRUCTED_DUCT),
    Lane.MALIGNANT: TriageRow(2, True, "a cyst was classed as mucinous and malignant"),
    Lane.UNCLASSIFIED: TriageRow(2, False, "a cystic lesion was found, and no class is given"),
    Lane.PRECANCEROUS: TriageRow(1, False, "a cyst was classed as mucinous and precancerous"),
    Lane.NON_MUCINOUS: TriageRow(1, False, "a cyst was classed as non-mucinous"),
    Lane.MR_CYST: TriageRow(1, False, "a cyst was found on MR"),
    Lane.DUCT: TriageRow(2, False, DILATED_DUCT),
    Lane.FLAGGED: TriageRow(2, False, "a reader flagged the study"),
    Lane.WITHDRAWN: TriageRow(2, False, "the node no longer reports an earlier finding"),
    Lane.NOT_ASSESSED: TriageRow(0, False, "nothing is marked, though the search was incomplete"),
}
_LANES = {
    "solid": Lane.SOLID,
    "indeterminate": Lane.INDETERMINATE,
    "cystic": Lane.UNCLASSIFIED,
    "cystic on MR": Lane.MR_CYST,
    "duct": Lane.DUCT,
}
# For each pipeline that seeks lesions: the modality that it must assess, and what it seeks.
SEEKERS = {
    "pdac": ("CT", "solid lesions"),
    "pcn": ("CT", "cystic lesions"),
    "adpkd": ("MR", "cysts on T2"),
}


def assign(
    pipelines: Mapping[str, PipelineResult],
    modalities: Collection[str],
    trust_unvalidated: bool = False,
    for_pacs: bool = False,
) -> Assignment:
    """`for_pacs` removes unvalidated classes first, so that nothing returned depends on one."""
    subjects = list(_subjects(pipelines))
    if for_pacs and not trust_unvalidated:
        subjects = [_withheld(s) if is_unvalidated(s) else s for s in subjects]
    assessed = [name for name in SEEKERS if name in pipelines and pipelines[name].is_assessed]
    unseen = [
        sought
        for name, (modality, sought) in SEEKERS.items()
        if modality in modalities and name not in assessed
    ]
    doubts = [doubt for entry in pipelines.values() for doubt in entry.concerns.doubts]
    scores = (pipelines[name].concerns.score for name in assessed)
    score = max((each for each in scores if each is not None), default=None)
    if not subjects:
        if unseen or doubts or not assessed:
            return _in_lane(Lane.NOT_ASSESSED, not_assessed=unseen, score=score)
        sought = " and ".join(SEEKERS[name][1] for name in assessed)
        reason = f"the search for {sought} found none"
        return Assignment(lane=Lane.NO_LESION, reason=reason, score=score)

    assignment = by_the_table(subjects)
    missing = [phase for entry in pipelines.values() for phase in entry.concerns.missing_phases]
    floors = floor_reasons(subjects, StudyFacts(missing, doubts, unseen, trust_unvalidated))
    return assignment.model_copy(
        update={
            "readers": 2 if floors else assignment.readers,
            "urgent": assignment.urgent or any(map(stigmata, subjects)),
            "floors": floors,
            "not_assessed": unseen,
            "trusts_unvalidated": trust_unvalidated and any(map(is_unvalidated, subjects)),
            "score": score,
        }
    )


def by_the_table(subjects: list[Subject]) -> Assignment:
    """Without the floors. The worst lesion decides."""
    subjects = sorted(subjects, key=lambda subject: list(Lane).index(_lane(subject)))
    return _in_lane(_lane(subjects[0]), subjects=subjects)


def unmarked(lane: Lane, not_assessed: list[str]) -> Assignment:
    """For a study that needs reading although the node marks nothing in it."""
    return _in_lane(
        lane, subjects=[Subject(label=GLAND, kind="unmarked")], not_assessed=not_assessed
    )


def _in_lane(lane: Lane, **more: object) -> Assignment:
    return Assignment.model_validate({"lane": lane, **TABLE[lane]._asdict(), **more})


def _lane(subject: Subject) -> Lane:
    if subject.kind == "cystic" and subject.classification:
        return Lane(subject.classification.cyst_class)
    return Lane.OBSTRUCTED if subject.obstruction else _LANES[subject.kind]


def _withheld(subject: Subject) -> Subject:
    return subject.model_copy(update={"classification": None, "class_withheld": True, "model": ""})


def _subjects(pipelines: Mapping[str, PipelineResult]) -> Iterator[Subject]:
    labels = set()
    for name, entry in pipelines.items():
        for lesion in entry.concerns.lesions:
            subject = _subject(name, entry, lesion.label, lesion.kind, lesion)
            if subject.label in labels:
                subject.label = on_mr(subject.label)
            labels.add(subject.label)
            yield subject
    # It is a subject of its own, so that rejecting a lesion does not dismiss the duct with it.
    if ducts := [
        _duct(name, pipelines) for name, e in pipelines.items() if e.concerns.dilated_duct
    ]:
        yield max(ducts, key=lambda d: (bool(d.obstruction), d.measurements.get(CALIBRE, 0)))


def _duct(pipeline: str, pipelines: Mapping[str, PipelineResult]) -> Subject:
    """An obstructed one is read with the bile duct's calibre, whichever pipeline measured that."""
    duct = _subject(pipeline, pipelines[pipeline], DUCT, "duct")
    duct.obstruction = pipelines[pipeline].concerns.obstruction
    measured = (e for e in pipelines.values() if CALIBRE in e.measurements.get(BILE_DUCT, {}))
    if duct.obstruction and (entry := next(measured, None)):
        # The signed report has it in the pancreatic duct's group, so its code must name the duct.
        title = "Bile duct calibre"
        named = {"title": title, "concept": tuple(private(title))}
        duct.measurements[BILE_CALIBRE] = entry.measurements[BILE_DUCT][CALIBRE]
        duct.terms[BILE_CALIBRE] = entry.terms[CALIBRE].model_copy(update=named)
    return duct


def _subject(
    pipeline: str, entry: PipelineResult, label: str, kind: Kind, lesion: Lesion | None = None
) -> Subject:
    # Readers correct the size, and the rate follows.
    measured = entry.measurements.get(label, {})
    measurements = {k: value for k, value in measured.items() if k not in (RATE_KEY, MARGIN_KEY)}
    classification = lesion.classification if lesion else None
    return Subject(
        label=label,
        kind=kind,
        pipeline=pipeline,
        series_uid=entry.series_uid,
        model=classification.model if classification else next(iter(entry.models), ""),
        measurements=measurements,
        terms={key: entry.terms[key] for key in measurements},
        criteria=lesion.criteria if lesion else [],
        classification=classification,
        growth=lesion.growth if lesion else None,
    )

"""A training dataset from the node's signed cases and reference outlines."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.analysis.routing import route
from dicom_node.cases.state import progress_of
from dicom_node.config.settings import Settings
from dicom_node.datasets import signed_labels
from dicom_node.datasets.gather import DatasetCase
from dicom_node.datasets.lesion_places import check_places
from dicom_node.datasets.references import Outline, reference_outlines, result_outlines
from dicom_node.datasets.segmentations import IGNORE, LabelNames, Segmentations
from dicom_node.datasets.splits import TEST, VALIDATION, EarlierExport, Placement, Splitter
from dicom_node.datasets.write import new_dataset
from dicom_node.results.study_result import results_of
from dicom_node.series.segs import SegSegment
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from dicom_node.triage.conclusion import Finding
from pipelines.errors import InputError
from pipelines.progress import Progress, tracked
from pipelines.tables import folded_id
from storage.database import Database
from storage.identity import is_placeholder
from storage.spool import Spool
from storage.status import IN_PROGRESS
from storage.tables.cases import Case, CaseState
from storage.tables.core import Image, Study, StudyStatus
from storage.tables.exports import ExportedStudy
from storage.tables.priors import PatientMerge

# What readers have judged once they sign a series that this pipeline assessed.
_SOUGHT = {"pdac": "tumour", "pcn": "cyst"}


@dataclass(frozen=True)
class SeriesLabels:
    outlines: list[Outline]
    sought: Collection[str] = ()  # structures that it lacks if they have no outline
    analysed: Collection[str] = ()  # its stacks that were read, as the log words them


class PatientKeys:
    """One key for a patient: their ID as `folded_id` spells it, or the ID that it was merged into.

    The issuer is left out, as it is often blank, and one patient must not be in two splits.
    """

    def __init__(self, session: Session) -> None:
        self._merged_into: dict[str, str] = {}
        for merge in session.scalars(select(PatientMerge).order_by(PatientMerge.at)):
            if (old := self.of(merge.old_id)) != (kept := self.of(merge.kept_id)):
                self._merged_into[old] = kept

    def of(self, patient_id: str) -> str:
        key = folded_id(patient_id)
        while key in self._merged_into:
            key = self._merged_into[key]
        return key


@dataclass(frozen=True)
class Exporter:
    settings: Settings
    database: Database
    names: LabelNames
    leave_out: Callable[[str], None]

    @property
    def _spool(self) -> Spool:
        return Spool(self.settings.data_dir)

    def export(
        self, out: Path, key: Path, shares: Mapping[str, float], progress: Progress
    ) -> Counter[tuple[str, str]]:
        """Returns the number of cases, by split and by what they show."""
        with self.database.read() as session:
            keys = PatientKeys(session)
            patients = self._patients(session, keys)
            splitter = Splitter(_earlier(session, keys), shares)
        order = sorted(patients)
        random.Random(0).shuffle(order)  # so that neither a split nor a file's time follows the ID
        order.sort(key=splitter.knows, reverse=True)  # new patients then fill what splits lack
        counts, exported = Counter[tuple[str, str]](), []
        with new_dataset(out, key, _SOUGHT.values()) as writer:
            for patient in tracked(order, "exporting patients", progress):
                if not (
                    cases := [c for uid in patients[patient] for c in self._cases(uid, patient)]
                ):
                    continue
                placed = splitter.place(patient, _stratum(cases))
                for case in cases:
                    try:
                        name = writer.add(case, placed.pseudonym, _folder(placed.split))
                    except InputError as error:
                        self.leave_out(str(error))
                        continue
                    writer.validation += [name] if placed.split == VALIDATION else []
                    if placed.also_known_as:
                        writer.also_known_as[placed.pseudonym] = placed.also_known_as
                    counts[placed.split, _stratum([case])] += 1
                    exported.append((case.tag("StudyInstanceUID"), patient, placed))
            if not exported:
                raise InputError("no study has signed findings or reference outlines to export")
            with self.database.write() as session:  # before the dataset appears
                for study_uid, patient, placed in exported:
                    _note(session, study_uid, patient, placed)
        return counts

    def _patients(self, session: Session, keys: PatientKeys) -> dict[str, list[str]]:
        """The studies that may give labels, the oldest first."""
        outlined = set(filter(self._spool.references, self._spool.study_uids("results")))
        studies = select(Study.uid, Study.patient_id, Case.state).outerjoin(Case)
        studies = studies.where(Study.moved_to.is_(None), ~Study.rejected)
        studies = studies.order_by(Study.first_received, Study.uid)
        patients = defaultdict(list)
        for uid, patient_id, state in session.execute(studies).all():
            if state == CaseState.CLOSED or uid in outlined:
                patients[keys.of(patient_id)].append(uid)
        return patients

    def _cases(self, study_uid: str, patient: str) -> list[DatasetCase]:
        cases = []
        with self._or_left_out(f"study {study_uid}"):
            with self.database.read() as session:
                by_series = self._labels(session, session.get_one(Study, study_uid))
                images = session.execute(
                    select(Image.uid, Image.series_uid).filter_by(study_uid=study_uid)
                ).all()
            for series_uid, labels in by_series.items():
                files = [self._spool.image_path(study_uid, i) for i, s in images if s == series_uid]
                with self._or_left_out(f"series {series_uid} of study {study_uid}"):
                    cases.append(self._case(files, labels, patient))
        return cases

    @contextmanager
    def _or_left_out(self, what: str) -> Iterator[None]:
        try:
            yield
        except (InputError, FileNotFoundError) as error:  # retention may be at work
            self.leave_out(f"{what}: {error}")

    def _labels(self, session: Session, study: Study) -> dict[str, SeriesLabels]:
        if why := _why_unfit(study):
            raise InputError(why)
        references = defaultdict[str, list[Outline]](list)
        returned, versions = reference_outlines(self._spool, study.uid, self.names)
        for outline in returned:
            if not outline.structure and not outline.is_model_labelled:
                self.names.refuse(outline.segment, outline.seg.path)
            if outline.structure != IGNORE:
                references[outline.seg.series_uid].append(outline)
        case = session.get(Case, study.uid)
        # Nothing until the case is closed, so no blind reading shows in a dataset.
        conclusion = (
            progress_of(case).conclusion if case and case.state == CaseState.CLOSED else None
        )
        findings = conclusion.findings if conclusion else []
        drawn = [outline for own in references.values() for outline in own]
        check_places(drawn, versions, findings, self.names)
        labels = self._signed(study, findings, references, versions) if conclusion else {}
        for series_uid, own in references.items():
            if series_uid not in labels and (
                outlines := [*signed_labels.unsigned_lesions(own), *signed_labels.anatomy(own)]
            ):
                labels[series_uid] = SeriesLabels(outlines)
        if not labels:
            raise InputError("it has no CT that was outlined, or searched for lesions and signed")
        return labels

    def _signed(
        self,
        study: Study,
        findings: Sequence[Finding],
        references: Mapping[str, list[Outline]],
        versions: Sequence[SegSegment],
    ) -> dict[str, SeriesLabels]:
        run = study.published[-1]
        if run.rejection or run.misidentified:
            raise InputError("the images that were read have been rejected or corrected")
        if run.files_removed:
            raise InputError("retention has removed its result files")
        sought = defaultdict(list)
        for pipeline, result in results_of(run).items():
            if pipeline in _SOUGHT and result.is_assessed and result.series_uid:
                sought[result.series_uid].append(_SOUGHT[pipeline])
        by_ai, labels = result_outlines(self._spool, run) if sought else [], {}
        analysed = {d.stack for d in run.decisions if d.chosen and d.pipeline in _SOUGHT}
        for series_uid, structures in sought.items():
            own = [outline for outline in by_ai if outline.seg.series_uid == series_uid]
            theirs = references.get(series_uid, [])
            lesions = signed_labels.signed_lesions(findings, own, theirs, versions)
            outlines = [*lesions, *signed_labels.anatomy(theirs)]
            labels[series_uid] = SeriesLabels(outlines, structures, analysed)
        return labels

    def _case(self, files: list[Path], labels: SeriesLabels, patient: str) -> DatasetCase:
        stacks = route(self.settings.routing.ct, build_stacks(read_study(files).frames)).candidates
        stacks = [stack for stack in stacks if not labels.analysed or str(stack) in labels.analysed]
        fitting = [c for s in stacks if (c := _labelled(DatasetCase(s, patient, True), labels))]
        if len(fitting) != 1:
            raise InputError("its labels fit no one CT that routing.ct takes")
        if not fitting[0].stack.grid.is_even:
            raise InputError("its slices are unevenly spaced")
        if fitting[0].tag("BurnedInAnnotation").upper() == "YES":
            raise InputError("it has text in its pixels")
        return fitting[0]


def _labelled(case: DatasetCase, labels: SeriesLabels) -> DatasetCase | None:
    """None unless every outline lies on the voxels of its stack."""
    empty = np.zeros((0, 3), int)
    case.segments = dict.fromkeys(labels.sought, empty)
    for outline in labels.outlines:
        name, seg = str(outline.structure), outline.seg
        placed = Segmentations({name: outline.segment.points}, seg.voxel_sides_mm, seg.origins)
        if (indices := placed.on(case.stack.grid)) is None:
            return None
        case.segments[name] = np.concatenate([case.segments.get(name, empty), indices[name]])
        if outline.is_model_labelled:
            case.model_labelled.add(name)
    return case


def _why_unfit(study: Study) -> str:
    if is_placeholder(study.patient_id):
        return "it has no patient ID to be grouped by"
    if study.status in (StudyStatus.HELD, *IN_PROGRESS):
        return f"it is {study.status}"
    return "retention has removed its images; send them again" if study.images_removed else ""


def _earlier(session: Session, keys: PatientKeys) -> list[EarlierExport]:
    rows = select(Study.patient_id, ExportedStudy).join(Study).order_by(ExportedStudy.id)
    return [
        EarlierExport(keys.of(patient_id), row.patient_id, row.pseudonym, row.split)
        for patient_id, row in session.execute(rows).all()
    ]


def _note(session: Session, study_uid: str, patient: str, placed: Placement) -> None:
    row = {"study_uid": study_uid, "patient_id": patient}
    row |= {"pseudonym": placed.pseudonym, "split": placed.split}
    if session.scalar(select(ExportedStudy.id).filter_by(**row)) is None:
        session.add(ExportedStudy(**row))


def _folder(split: str) -> str:
    return "imagesTs" if split == TEST else "imagesTr"


def _stratum(cases: Sequence[DatasetCase]) -> str:
    """The gravest thing that they show."""
    for structure in _SOUGHT.values():
        if any(len(case.segments.get(structure, ())) for case in cases):
            return structure
    return "no lesion" if any("tumour" in case.segments for case in cases) else "not stated"

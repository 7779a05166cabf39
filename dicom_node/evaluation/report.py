"""The site's evaluation as files: one self-contained page, and its rows as two tables."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dicom_node.evaluation import plots, readers, strata
from dicom_node.evaluation.accuracy import Accuracy, detection, mean_dice
from dicom_node.evaluation.classifiers import SiteValidation
from dicom_node.evaluation.observations import NOBODY, Observation, SiteRecords
from dicom_node.evaluation.questions import CLASSIFICATIONS
from dicom_node.evaluation.reader_study import (
    ReaderAnswers,
    ReaderFigures,
    StudyReadings,
    reader_answers,
    reader_figures,
)
from dicom_node.outcomes.diagnoses import Basis
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.results.assignment import Lane
from dicom_node.triage.detections import DETECTIONS, LESION
from pipelines.training.metrics import Estimate

REPORT_FILE, ANSWERS_FILE, READINGS_FILE = "report.html", "answers.csv", "readings.csv"
MAX_LISTED = 200  # in a list on the page; `ANSWERS_FILE` has them all
IN_USE = "In use"
_TEMPLATES = Environment(
    loader=PackageLoader("dicom_node.evaluation"), autoescape=True, undefined=StrictUndefined
)


@dataclass(frozen=True)
class GroupEvaluation:
    """Of the studies that one set of models analysed."""

    models: Sequence[str]
    removed: Sequence[str]  # no longer installed, so whom they trained on is not known
    is_in_use: bool
    observations: Sequence[Observation]
    unseen: Sequence[Observation]  # of the patients whom the models did not train on
    trained_by_candidate: Mapping[str, set[str]]
    validation: SiteValidation
    given_readings: StudyReadings

    @cached_property
    def accuracies(self) -> dict[str, Accuracy]:
        found = {question: detection(question, self.unseen) for question in DETECTIONS}
        return {q: each for q, each in found.items() if each.every} | self.validation.accuracies

    @cached_property
    def reader_answers(self) -> ReaderAnswers:
        return reader_answers(self.observations, self.given_readings)

    def reader_study(self) -> dict[str, list[ReaderFigures]]:
        return {
            question: [reader_figures(reader, arms) for reader, arms in own.items()]
            for question, own in self.reader_answers.items()
        }

    def dice(self) -> dict[str, dict[str, dict[str, Estimate | None]]]:
        """By stratum, level and structure. Empty without references."""
        outlined = [(each, each, each.size_mm(LESION)) for each in self.unseen if each.dice]
        structures = sorted({structure for each, *_ in outlined for structure in each.dice})
        levels = {"": {"All": [each for each, *_ in outlined]}}
        levels |= {stratum: strata.split(stratum, outlined) for stratum in strata.STRATA}
        return {
            stratum: {name: {s: mean_dice(s, own) for s in structures} for name, own in by.items()}
            for stratum, by in levels.items()
            if outlined and (len(by) > 1 or not stratum)
        }

    @cached_property
    def candidates(self) -> dict[str, dict[str, dict[str, Accuracy]]]:
        """By candidate and question: the models in use and the candidate, on the same studies."""
        names = sorted({name for each in self.observations for name in each.shadows})
        return {name: self._beside(name) for name in names}

    def _beside(self, name: str) -> dict[str, dict[str, Accuracy]]:
        compared, trained = {}, self.trained_by_candidate.get(name, set())
        shadowed = [e for e in self.unseen if name in e.shadows and e.names.isdisjoint(trained)]
        for question in DETECTIONS:
            same = (each for each in shadowed if each.prediction.says(question) is not None)
            if (candidate := detection(question, same, name)).every:
                both = (each.observation for each in candidate.assessed)
                compared[question] = {IN_USE: detection(question, both), "Candidate": candidate}
        for question, (in_use, candidate) in self.validation.candidates.get(name, {}).items():
            compared[question] = {IN_USE: in_use, "Candidate": candidate}
        return compared


def write_report(records: SiteRecords, groups: Sequence[GroupEvaluation], out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    _write_answers(groups, out / ANSWERS_FILE)
    _write_readings(groups, out / READINGS_FILE)
    page = _TEMPLATES.get_template("site.html").render(
        records=records,
        groups=groups,
        today=date.today(),
        verification=_verification(records),
        by_stratum=_by_stratum,
        changed=_changed,
        plot=plots.roc_and_calibration,
        readers=readers,
        CLASSIFICATIONS=CLASSIFICATIONS,
        DETECTIONS=DETECTIONS,
        MAX_LISTED=MAX_LISTED,
        NOBODY=NOBODY,
        READERS=Basis.READERS,
        SIZE=strata.SIZE,
    )
    (out / REPORT_FILE).write_text(page, encoding="utf-8")
    return out / REPORT_FILE


def _verification(records: SiteRecords) -> dict[str, dict[str, int]]:
    """How many studies of each lane, and of all, have each basis."""
    counts = Counter((each.prediction.lane, each.basis) for each in records.observations)
    counts.update({(lane, NOBODY): count for lane, count in records.unverified.items()})
    bases = [basis for basis in Basis if any(basis == own for _, own in counts)]
    rows = {str(lane): {str(b): counts[lane, b] for b in (*bases, NOBODY)} for lane in Lane}
    rows["All"] = {str(b): sum(row[b] for row in rows.values()) for b in (*bases, NOBODY)}
    return {lane: row for lane, row in rows.items() if any(row.values())}


def _by_stratum(accuracy: Accuracy) -> dict[str, dict[str, Accuracy]]:
    items = [(each, each.observation, each.size_mm) for each in accuracy.every]
    return {
        stratum: {level: Accuracy(own) for level, own in strata.split(stratum, items).items()}
        for stratum in strata.STRATA
    }


def _changed(pair: Mapping[str, Accuracy]) -> tuple[int, int]:
    """How many answers the candidate puts right, and how many wrong."""
    before, after = (each.assessed for each in pair.values())
    differing = [new for old, new in zip(before, after, strict=True) if old.said != new.said]
    right = sum(each.said == each.truth for each in differing)
    return right, len(differing) - right


def _write_answers(groups: Sequence[GroupEvaluation], path: Path) -> None:
    header = (
        *("question", "truth", "answer", "score", "study_uid", "source", "patient_id", "accession"),
        *("study_date", "diagnosis", "basis", "lane", "size_mm"),
        *("scanner", "phase", "slice_thickness_mm", "models"),
    )
    rows = (
        (
            *(question, int(truth), None if said is None else int(said), score, *each.study),
            *(each.diagnoses, each.basis, each.prediction.lane, size_mm),
            *(
                each.acquisition.scanner,
                each.acquisition.phase,
                each.acquisition.slice_thickness_mm,
            ),
            "; ".join(group.models),
        )
        for group in groups
        for question, accuracy in group.accuracies.items()
        for each, truth, said, score, size_mm in accuracy.every
    )
    _write(path, header, rows)


def _write_readings(groups: Sequence[GroupEvaluation], path: Path) -> None:
    """In the long form that packages for multi-reader, multi-case analysis take."""
    header = ("question", "reader", "treatment", "case", "patient", "truth", "rating", "models")
    rows = (
        (
            *(question, reader, arm, each.study.unique_name, each.patient),
            *(int(truth), int(bool(said)), "; ".join(group.models)),
        )
        for group in groups
        for question, by_reader in group.reader_answers.items()
        for reader, arms in by_reader.items()
        for arm, own in arms.items()
        for each, truth, said, *_ in own
    )
    _write(path, header, rows)


def _write(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, header, rows)

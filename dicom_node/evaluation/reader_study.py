"""Readings with and without the AI, against pathology and follow-up.

The log's readers all saw the AI's proposal. Readings without it come from a table.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dicom_node.evaluation.accuracy import Accuracy, Decided
from dicom_node.evaluation.observations import Observation
from dicom_node.evaluation.questions import CLASSIFICATIONS, answer, reader_says_yes
from dicom_node.outcomes.diagnoses import Basis, Truth, diagnosis_in
from dicom_node.outcomes.matching import ID_COLUMNS, OTHER_NAMES, StudyIndex, StudyRef, Unmatched
from dicom_node.outcomes.table import SkippedRow, skipped_row
from dicom_node.triage.detections import DETECTIONS
from dicom_node.triage.verdicts import Diagnosis, Reader
from pipelines.errors import InputError
from pipelines.tables import TableRow, folded, read_table

WITHOUT_AI, WITH_AI = "without AI", "with AI"
_ARMS = {
    WITHOUT_AI: ["no", "n", "0", "false", "without", "unaided", "unassisted"],
    WITH_AI: ["yes", "y", "1", "true", "with", "aided", "assisted"],
}
_OTHER_NAMES = OTHER_NAMES | {"reader": ["radiologist"], "ai": ["with AI", "assisted", "arm"]}


class ReaderArm(NamedTuple):
    reader_key: str
    arm: str


class ArmReading(NamedTuple):
    reader: str
    verdicts: list[Truth]


class ReaderFigures(NamedTuple):
    reader: str
    is_paired: bool  # then both arms hold only the studies that were read in both
    arms: dict[str, Accuracy]


StudyReadings = dict[StudyRef, dict[ReaderArm, ArmReading]]
ReaderAnswers = dict[str, dict[str, dict[str, list[Decided]]]]  # by question, reader and arm


def read_readings(path: Path, studies: StudyIndex) -> tuple[StudyReadings, list[SkippedRow]]:
    table = read_table(path, ["reader", "ai", "diagnosis"], _OTHER_NAMES, one_of=ID_COLUMNS)
    readings: StudyReadings = defaultdict(dict)
    skipped = []
    for row in table.rows:
        try:
            verdict, study = _verdict(row), studies.match(row)
        except Unmatched as reason:
            skipped.append(skipped_row(row, str(reason)))
            continue
        if not (arm := row["ai"].choice(_ARMS)):
            raise row["ai"].fault("it is empty; write yes or no")
        try:
            reader = Reader(row["reader"].text())
        except InputError as error:
            raise row["reader"].fault(str(error)) from error
        own = readings[study].setdefault(ReaderArm(reader.key, arm), ArmReading(reader.name, []))
        own.verdicts.append(verdict)
    return dict(readings), skipped


def _verdict(row: TableRow) -> Truth:
    is_unsure = folded(row["diagnosis"].text()) == Diagnosis.INDETERMINATE
    if not (diagnosis := (Diagnosis.INDETERMINATE, None) if is_unsure else diagnosis_in(row)):
        raise Unmatched("it has no diagnosis")
    return Truth(*diagnosis, basis=Basis.READERS)


def reader_answers(observations: Sequence[Observation], given: StudyReadings) -> ReaderAnswers:
    """A reading in the table outranks the same one in the log."""
    answers: ReaderAnswers = {
        question: defaultdict(lambda: {WITHOUT_AI: [], WITH_AI: []})
        for question in (*DETECTIONS, *CLASSIFICATIONS)
    }
    names: dict[str, str] = {}
    for each in observations:
        logged = {
            ReaderArm(reading.reader_key, WITH_AI): ArmReading(reading.reader, reading.verdicts)
            for reading in (each.case.readings if each.case else ())
        }
        if each.basis == Basis.READERS or not (readings := logged | given.get(each.study, {})):
            continue
        for question, by_reader in answers.items():
            if (truth := answer(question, each.truths)) is not None:
                for (key, arm), (name, verdicts) in readings.items():
                    said = reader_says_yes(question, verdicts)
                    own = by_reader[names.setdefault(key, name)]
                    own[arm].append(Decided(each, truth, said, float(said)))
    return {question: dict(sorted(own.items())) for question, own in answers.items() if own}


def reader_figures(reader: str, arms: dict[str, list[Decided]]) -> ReaderFigures:
    both = set.intersection(*({each.observation for each in own} for own in arms.values()))
    figures = {
        arm: Accuracy([each for each in own if not both or each.observation in both])
        for arm, own in arms.items()
        if own
    }
    return ReaderFigures(reader, bool(both), figures)

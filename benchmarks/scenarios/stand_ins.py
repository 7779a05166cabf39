"""What stands in for the clock, the networks and the DICOM writers. A report is a JSON file."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dicom_node.reports import signed
from dicom_node.results.study_result import (
    VERIFIED,
    PipelineResult,
    SavedObject,
    StackDecision,
    StudyResult,
)
from dicom_node.series import digests
from dicom_node.series.files import text
from dicom_node.series.pixels import Decoder
from dicom_node.series.study import read_study
from dicom_node.triage.lanes import assign
from pipelines.clinical.concerns import Concerns, Lesion
from storage.spool import HeldFolder
from storage.tables.core import ResultObject

SOLID, CYST = "Solid lesion 1", "Cystic lesion 1"
_LESIONS = {"pdac": Lesion(label=SOLID, kind="solid"), "pcn": Lesion(label=CYST, kind="cystic")}


@dataclass(frozen=True)
class Report:
    study_uid: str
    patient_id: str
    age: str
    series_uid: str
    images: list[str]  # each with its pixels' value
    labels: list[str]
    signers: Sequence[str] = ()

    @classmethod
    def at(cls, path: Path) -> "Report":
        return cls(**json.loads(path.read_bytes()))

    def save(self, path: Path, pipeline: str) -> SavedObject:
        path.write_text(json.dumps(asdict(self)))
        uid = name_of(path)
        return SavedObject(
            pipeline=pipeline,
            kind="sr",
            file=path.name,
            class_uid="1",
            series_uid=uid,
            instance_uid=uid,
        )


def name_of(report: Path) -> str:
    return "/".join(report.parts[-3:])


def analyse(
    study_uid: str, files: list[Path], out: Path, version: int, answers: dict[str, str]
) -> tuple[StudyResult, Report]:
    """Each pipeline takes the newest series, and gives the answer that was drawn for it."""
    every = read_study(files).frames
    series_uid = max(text(frame.header, "SeriesInstanceUID") for frame in every)
    frames = [frame for frame in every if frame.header.SeriesInstanceUID == series_uid]
    decoder, header = Decoder(), frames[0].header
    result = StudyResult(study_uid=study_uid, version=version)
    for name, answer in answers.items():
        concerns = Concerns(lesions=[_LESIONS[name]] if answer == "lesion" else [])
        status = "assessed" if answer in ("lesion", "nothing") else answer
        result.pipelines[name] = PipelineResult.model_validate(
            {"status": status, "series_uid": series_uid, "concerns": concerns, "reason": answer}
        )
    result.triage = assign(result.pipelines, ["CT"])
    images = [f"{f.header.SOPInstanceUID}={decoder.values(f)[0, 0]}" for f in frames]
    labels = [subject.label for subject in result.triage.subjects]
    report = Report(study_uid, header.PatientID, header.PatientAge, series_uid, images, labels)
    out.mkdir(parents=True)
    speaking = [name for name, answer in answers.items() if answer != "failed"]
    result.objects = [report.save(out / f"{name}-sr.dcm", name) for name in speaking]
    result.decisions = [
        StackDecision(pipeline=name, series_uid=series_uid, stack="", chosen=True, reason="")
        for name in speaking
    ]
    result.source_hash = repr((speaking, [decoder.digests(frame).fingerprint for frame in frames]))
    result.header_hash = digests.header_hash(frames, [header])
    result.images_hash = digests.images_hash(frames, decoder)
    return result, report


class Clock:
    """It moves when told to, and a little whenever it is read."""

    def __init__(self) -> None:
        self._moment = datetime.now(UTC)

    def now(self, _zone: object = None) -> datetime:
        return self.advance(timedelta(milliseconds=1))

    def advance(self, by: timedelta) -> datetime:
        self._moment += by
        return self._moment

    def touch(self, path: Path) -> None:
        os.utime(path, (self.now().timestamp(),) * 2)


@contextmanager
def standing_in(clock: Clock, on_signed: Callable[[str, Report], None]) -> Iterator[None]:
    put = HeldFolder.put

    def put_by_the_clock(folder: HeldFolder, staged: Path, image: Path) -> os.stat_result:
        clock.touch(staged)
        return put(folder, staged, image)

    def sign(
        sign_off: signed.SignOff, sources: Sequence[Path], out: Path, *_: object
    ) -> list[SavedObject]:
        signers = [signature.name for signature in sign_off.signatures]
        report = replace(Report.at(sources[0]), signers=signers)
        path = out / f"{VERIFIED}-{sign_off.number}-sr.dcm"
        on_signed(name_of(path), report)
        return [report.save(path, VERIFIED)]

    def write_note(note: ResultObject, folder: Path) -> None:
        (folder / note.file).write_text(json.dumps(note.rejects))

    stand_ins: list[tuple[str, Any]] = [
        ("storage.tables.core.datetime", clock),
        ("storage.spool.HeldFolder.put", put_by_the_clock),
        ("dicom_node.reports.signed.write", sign),
        ("dicom_node.reports.rejection_note.write_note", write_note),
        ("dicom_node.results.compression.compress", lambda *_: None),
        ("os.fsync", lambda _descriptor: None),  # power cuts are the fault campaign's matter
    ]
    with ExitStack() as stack:
        for target, stand_in in stand_ins:
            stack.enter_context(patch(target, stand_in))
        yield

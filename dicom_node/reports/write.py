"""Saving one pipeline's outcome as DICOM files, in the order they are to be sent."""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Literal

import highdicom as hd
from pydicom import Dataset

from dicom_node.config.settings import Results
from dicom_node.reports import mr_pictures, pictures
from dicom_node.reports.seg import build_seg
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.reports.source import restore_identity, stand_in
from dicom_node.reports.sr import build_sr
from dicom_node.results.study_result import DISCLAIMER, SavedObject
from dicom_node.series.files import text
from dicom_node.series.stacks import Stack
from pipelines.findings import Findings, NotAssessed, segments_on
from pipelines.geometry.volume import Volume
from pipelines.timing import Timings


def write_reports(
    outcome: Findings | NotAssessed,
    stack: Stack,
    volume: Volume | None,
    edition: SeriesInfo,
    settings: Results,
    out: Path,
    timings: Timings,
    others: Sequence[tuple[Stack, Volume]] = (),
) -> list[SavedObject]:
    """`others` are further stacks that the findings rest on. Each gets a SEG of its own."""
    saved = []

    def save(dataset: Dataset, kind: Literal["seg", "sr", "key_image"], name: str) -> None:
        restore_identity(dataset, stack)
        file = f"{edition.pipeline}-{name}.dcm"
        encoded = BytesIO()  # pydicom would hide the errno of a full disk
        dataset.save_as(encoded, enforce_file_format=True)
        (out / file).write_bytes(encoded.getbuffer())
        saved.append(
            SavedObject(
                pipeline=edition.pipeline,
                kind=kind,
                file=file,
                class_uid=dataset.SOPClassUID,
                series_uid=dataset.SeriesInstanceUID,
                instance_uid=dataset.SOPInstanceUID,
            )
        )

    further = [other for other, _ in others]
    segs: dict[Stack, hd.seg.Segmentation] = {}
    for each in (stack, *further):
        if isinstance(outcome, NotAssessed):
            break
        if segments := segments_on(each.grid, outcome, each is stack):
            with timings.stage("seg"):
                own, earlier = replace(outcome, structures=tuple(segments)), list(segs.values())
                segs[each] = build_seg(own, each, edition, settings.omit_empty_frames, earlier)
                save(segs[each], "seg", f"seg-{len(segs)}" if earlier else "seg")
    with timings.stage("sr"):
        sources = [(other, segs.get(other)) for other in further]
        save(build_sr(outcome, stack, segs.get(stack), edition, sources), "sr", "sr")
    with timings.stage("key images"):
        for number, image in enumerate(_key_images(outcome, stack, volume, edition, others), 1):
            save(image, "key_image", f"key-{number}")
    return saved


def _key_images(
    outcome: Findings | NotAssessed,
    stack: Stack,
    volume: Volume | None,
    edition: SeriesInfo,
    others: Sequence[tuple[Stack, Volume]],
) -> list[Dataset]:
    series = edition.series("key_image", outcome.models)
    notes = edition.supersedes
    if stack.modality == "MR" and volume and isinstance(outcome, Findings):
        scans = [(text(s.first.header, "SeriesNumber"), v) for s, v in ((stack, volume), *others)]
        pages = mr_pictures.draw(outcome, scans, edition.title, notes)
    else:
        number = text(stack.first.header, "SeriesNumber")
        notes = [*notes, *([f"Measured on series {number}."] if number and volume else [])]
        overview, *sections = pictures.draw(outcome, volume, edition.title, notes)
        pages = [("coronal", overview), *(("axial", section) for section in sections)]
    images: list[Dataset] = []
    for index, (view, picture) in enumerate(pages):
        image = hd.sc.SCImage.from_ref_dataset(
            stand_in(stack, stack.first),
            pixel_array=picture,
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "P") if view == "axial" else ("L", "F"),
            sop_instance_uid=hd.UID(),
            instance_number=index + 1,
            **series,
        )
        image.BodyPartExamined = "PANCREAS"
        image.BurnedInAnnotation = "NO"  # this tag is about patient identity, and none is drawn
        image.ImageComments = DISCLAIMER
        images.append(image)
    return images

"""The report writers, on made-up findings and awkward sources, read back by other programs."""

import errno

import numpy as np
import pydicom
import pytest

from dicom_node.config.settings import Results
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.reports.write import write_reports
from dicom_node.results.summary import DISCLAIMER
from dicom_node.series.convert import decimals
from dicom_node.series.pixels import Decoder
from pipelines.clinical.codes import ANATOMICAL_STRUCTURE, PANCREAS, VOLUME
from pipelines.findings import Findings, Measurement, ModelId, NotAssessed, Segment
from pipelines.geometry.volume import Mask
from pipelines.timing import Timings
from tests.support.images import enhanced, image, series, stacks_of
from tests.support.peers import call, dciodvfy_errors
from tests.support.reading import as_set, dcmqi_numbers, dcmqi_points, seg_points, sr_text

HEIGHTS = range(0, 24, 2)
MODELS = (ModelId("a-model", "1234abcd"),)
SOURCES = {
    "plain": lambda: series(HEIGHTS),
    "prone": lambda: series(HEIGHTS, ImageOrientationPatient=[-1, 0, 0, 0, -1, 0]),
    "mirrored": lambda: series(HEIGHTS, ImageOrientationPatient=[-1, 0, 0, 0, 1, 0]),
    "overlapping": lambda: series(HEIGHTS, SliceThickness=5),
    "with a gap": lambda: series([z for z in range(0, 30, 2) if z not in (8, 10)]),
    "coronal": lambda: [
        image(0, ImagePositionPatient=[3, y, 9], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
        for y in HEIGHTS
    ],
    "stripped": lambda: series(
        HEIGHTS,
        **dict.fromkeys(
            ["SliceThickness", "FrameOfReferenceUID", "PatientID", "PatientName", "InstanceNumber"]
        ),
    ),
    "enhanced": lambda: [
        enhanced([image(z, AcquisitionNumber=a) for z in HEIGHTS[::-1] for a in (1, 2)])
    ],
    "in two enhanced images": lambda: [
        enhanced(series(HEIGHTS[:5])),
        enhanced(series(HEIGHTS[5:])),
    ],
    "tilted and uneven": lambda: series(
        [0, 2, 4, 6, 8, 10, 13, 16, 19, 22, 25],
        ImageOrientationPatient=decimals([1, 0, 0, 0, 0.96, -0.28]),
    ),
}


def findings_on(stack):
    labels = np.zeros(stack.grid.shape, np.uint8)
    labels[1:6, 2:9, 1:4], labels[4:10, 1:4, 5:10] = 1, 2
    labels[2, 3, 2] = 0
    masks = [Mask.of(labels == number, stack.grid) for number in (1, 2)]
    segments = [
        Segment(
            f"Part {n}",
            PANCREAS,
            ANATOMICAL_STRUCTURE,
            (Measurement(VOLUME, n * 100 / 3),),
            mask,
            (255, 0, 90 * n),
        )
        for n, mask in enumerate(masks, 1)
    ]
    return Findings(tuple(segments), ("A note.",), MODELS)


def write(outcome, stack, folder, **settings):
    volume = Decoder().volume(stack)
    saved = write_reports(
        outcome,
        stack,
        volume,
        SeriesInfo("subregion", 1, []),
        Results(**settings),
        folder,
        Timings(),
    )
    return [folder / item.file for item in saved]


@pytest.mark.parametrize("name", SOURCES)
def test_objects_are_valid_and_put_each_voxel_where_it_was(tmp_path, name):
    stack = stacks_of(SOURCES[name](), tmp_path / "in")[-1]
    findings = findings_on(stack)
    paths = write(findings, stack, tmp_path)
    expected = {s.label: as_set(stack.grid.points(s.mask.indices)) for s in findings.segments}
    seg = pydicom.dcmread(paths[0])

    assert [error for path in paths[:3] for error in dciodvfy_errors(path)] == []
    assert {label: as_set(points) for label, points in seg_points(seg).items()} == expected
    if name != "tilted and uneven":  # dcmqi reads into an even, square grid
        read = dcmqi_points(paths[0], tmp_path / "dcmqi")
        assert {label: as_set(points) for label, points in read.items()} == expected
    numbers = dcmqi_numbers(paths[1], tmp_path / "sr.json")
    assert numbers == {"Part 1": {"volume_ml": 33.3}, "Part 2": {"volume_ml": 66.7}}

    frames = {(f.header.SOPInstanceUID, f.index + 1): f for f in stack.frames}
    assert seg.NumberOfFrames == 2 * len(frames)
    for groups in seg.PerFrameFunctionalGroupsSequence:
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        frame = frames[source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1)]
        assert source.ReferencedSOPClassUID == frame.header.SOPClassUID
        assert source.SpatialLocationsPreserved == "YES"
        assert groups.PlanePositionSequence[0].ImagePositionPatient == pytest.approx(frame.position)
    (referenced,) = seg.ReferencedSeriesSequence
    assert {i.ReferencedSOPInstanceUID for i in referenced.ReferencedInstanceSequence} == {
        u for u, _ in frames
    }


def test_every_object_is_marked_unverified_and_names_the_model(tmp_path):
    (stack,) = stacks_of(series(HEIGHTS), tmp_path / "in")
    paths = write(findings_on(stack), stack, tmp_path)
    seg, report, *key_images = objects = [pydicom.dcmread(path) for path in paths]
    for dataset in objects:
        assert "unverified AI, research" in dataset.SeriesDescription
        assert MODELS[0] in [
            (e.get("ManufacturerModelName"), e.get("SoftwareVersions"))
            for e in dataset.ContributingEquipmentSequence
        ]
    assert report.VerificationFlag == "UNVERIFIED"
    assert DISCLAIMER in sr_text(report)
    assert "Image Library" in call("dsrdump", paths[1]).stdout
    assert {s.TrackingUID for s in seg.SegmentSequence} <= {
        e.value for e in report.iterall() if e.keyword == "UID"
    }
    for segment, key_image in zip(findings_on(stack).segments, key_images[1:], strict=True):
        assert (key_image.pixel_array[62:622] == segment.colour).all(axis=-1).sum() > 40


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    "tags",
    [
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "PatientName": "Müller^Jörg",
            "IssuerOfPatientID": "Zürich",
        },
        {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
        {
            "SpecificCharacterSet": "ISO_IR 192",
            "PatientName": "山田^太郎",
            "SeriesDescription": "腹部",
        },
        {
            "PatientSex": "U",
            "PatientBirthDate": "00000000",
            "StudyDate": "2020-01-31",
            "StudyTime": "9:30",
        },
    ],
    ids=["latin", "iso 2022", "utf-8", "loose values"],
)
def test_the_patient_is_copied_exactly(tmp_path, tags):
    (stack,) = stacks_of(series(HEIGHTS, **tags), tmp_path / "in")
    copied = {keyword: value for keyword, value in tags.items() if keyword != "SeriesDescription"}
    for path in write(findings_on(stack), stack, tmp_path):
        dataset = pydicom.dcmread(path)
        assert {keyword: dataset.get(keyword) for keyword in copied} == copied


def test_empty_frames_can_be_left_out(tmp_path):
    (stack,) = stacks_of(series(HEIGHTS), tmp_path / "in")
    assert (
        pydicom.dcmread(
            write(findings_on(stack), stack, tmp_path, omit_empty_frames=True)[0]
        ).NumberOfFrames
        == 11
    )


def test_not_assessed_is_reported_with_its_reason_and_no_finding(tmp_path):
    (stack,) = stacks_of(series(HEIGHTS), tmp_path / "in")
    report, key_image = write(NotAssessed("it is cut off", MODELS), stack, tmp_path)
    assert dciodvfy_errors(report) == dciodvfy_errors(key_image) == []
    assert "Not assessed: it is cut off. This excludes no disease." in sr_text(
        pydicom.dcmread(report)
    )


def test_a_full_disk_is_recognisable_as_that(tmp_path):
    (stack,) = stacks_of(series(HEIGHTS), tmp_path / "in")
    (tmp_path / "subregion-key-1.dcm").symlink_to("/dev/full")
    with pytest.raises(OSError) as error:
        write(findings_on(stack), stack, tmp_path)
    assert error.value.errno == errno.ENOSPC

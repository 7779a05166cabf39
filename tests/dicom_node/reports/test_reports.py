"""A study's report, on made-up findings and awkward sources, read back by other programs."""

import errno
import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pydicom
import pytest

from dicom_node.analysis import study_analysis
from dicom_node.analysis.pipeline_run import PipelineRun
from dicom_node.config.settings import Settings
from dicom_node.reports.series_info import ALL_SERIES, SeriesInfo
from dicom_node.results.summary import DISCLAIMER
from dicom_node.series.convert import decimals
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from pipelines.clinical import codes
from pipelines.clinical.codes import ANATOMICAL_STRUCTURE, PANCREAS, VOLUME
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.findings import (
    Assessment,
    Findings,
    Measurement,
    ModelId,
    NotAssessed,
    Segment,
    Structure,
)
from pipelines.geometry.volume import Line, Mask
from tests.support import cases
from tests.support.cases import CYST, DUCT, SOLID, blank_key_images  # noqa: F401
from tests.support.images import enhanced, image, save, series
from tests.support.peers import call, dciodvfy_errors
from tests.support.reading import (
    as_set,
    assert_one_value_for_each_quantity,
    dcmqi_numbers,
    dcmqi_points,
    seg_points,
    sr_groups,
    sr_text,
    sr_values,
)

HEIGHTS = range(0, 24, 2)
MODELS = (ModelId("a-model", "1234abcd"),)
LESION_SLICE = 7
PDF_PEER = {"name": "ris", "ae_title": "RIS", "host": "127.0.0.1", "port": 1, "objects": ["pdf"]}
undrawn = pytest.mark.usefixtures("blank_key_images")
SOURCES = {
    "plain": lambda: series(HEIGHTS),
    "prone": lambda: series(HEIGHTS, ImageOrientationPatient=[-1, 0, 0, 0, -1, 0]),
    "mirrored": lambda: series(HEIGHTS, ImageOrientationPatient=[-1, 0, 0, 0, 1, 0]),
    "from the head down": lambda: series(HEIGHTS[::-1], first=5, SeriesNumber=7),
    "in whole bytes": lambda: series(HEIGHTS, pixels=np.zeros((16, 11), np.int16)),
    "overlapping": lambda: series(HEIGHTS, SliceThickness=5),
    "with a gap": lambda: series([z for z in range(0, 30, 2) if z not in (8, 10)]),
    "coronal": lambda: [
        image(0, y + 1, ImagePositionPatient=[3, y, 9], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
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
        enhanced(series(HEIGHTS[5:], first=2)),
    ],
    "tilted and uneven": lambda: series(
        [0, 2, 4, 6, 8, 10, 13, 16, 19, 22, 25],
        ImageOrientationPatient=decimals([1, 0, 0, 0, 0.96, -0.28]),
    ),
}


def parts_on(stack):
    labels = np.zeros(stack.grid.shape, np.uint8)
    labels[1:6, 2:9, 1:4], labels[4:10, 1:4, 5:10], labels[2:4, 10:12, 1:3] = 1, 2, 3
    labels[2, 3, 2] = 0
    segments = [
        Segment(
            f"Pancreas {part}",
            PANCREAS,
            ANATOMICAL_STRUCTURE,
            (Measurement(VOLUME, n * 100 / 3),),
            Mask.of(labels == n, stack.grid),
            (0, 255, 80 * n),
            is_gland=True,
        )
        for n, part in enumerate(("head", "body", "tail"), 1)
    ]
    whole = Structure("Pancreas", PANCREAS, ANATOMICAL_STRUCTURE, (Measurement(VOLUME, 200),))
    return Findings((*segments, whole), ("A limit.",), MODELS)


def lesion_on(stack):
    """Its long axis is not in its largest section."""
    voxels = np.zeros(stack.grid.shape, bool)
    voxels[LESION_SLICE - 2 : LESION_SLICE, 5:11, 4:9] = voxels[LESION_SLICE, 5:11, 6:8] = True
    line = Line(stack.grid, LESION_SLICE, np.array([[5.0, 6], [10, 7]]))
    size = (Measurement(codes.LONG_AXIS, 24.5, line), Measurement(VOLUME, 0.25))
    kind, mask = (codes.MASS, codes.ABNORMAL_STRUCTURE), Mask.of(voxels, stack.grid)
    lesion = Segment(SOLID, *kind, size, mask, (255, 0, 90))
    return Findings((lesion,), (), MODELS, concerns=Concerns(lesions=[cases.solid()]))


def duct_of(mm):
    def findings(stack):
        calibre = (Measurement(codes.CALIBRE, mm),)
        answer = Assessment(
            "duct_dilatation", "Duct dilatation", "found" if mm > 4 else "none found"
        )
        structures = (
            Structure(DUCT, codes.PANCREATIC_DUCT, ANATOMICAL_STRUCTURE, calibre),
            Structure("Pancreas", PANCREAS, ANATOMICAL_STRUCTURE, (), assessments=(answer,)),
        )
        concerns = Concerns(dilated_duct="It is dilated." if mm > 4 else "")
        return Findings(structures, (), MODELS, concerns=concerns)

    return findings


NORMAL = {"subregion": parts_on, "pdac": duct_of(2), "pcn": duct_of(2)}
CANCER = NORMAL | {"pdac": lesion_on}


def report(datasets, outcomes, settings=None, on_first=(), **options):
    """Saved in `out`. Each pipeline takes the last stack, unless it is among `on_first`."""

    def run(context, name, *_):
        stack = context.stacks[0 if name in on_first else -1]
        outcome = (
            outcomes[name](stack) if name in outcomes else NotAssessed("it is cut off", MODELS)
        )
        return PipelineRun(outcome, name, stack)

    files, settings = save(datasets, Path("in")), Settings(**settings or {})
    with patch.object(study_analysis, "run_pipeline", run):
        return study_analysis.analyse("1.2.3", files, Path("out"), settings, **options)


def read(name):
    return pydicom.dcmread(Path("out", f"{name}.dcm"))


def objects(result):
    return [pydicom.dcmread(Path("out", saved.file)) for saved in result.objects]


def errors(result):
    return [error for saved in result.objects for error in dciodvfy_errors(Path("out", saved.file))]


@pytest.mark.parametrize("name", SOURCES)
def test_objects_are_valid_and_put_each_voxel_and_finding_where_it_was(tmp_path, name):
    result = report(SOURCES[name](), CANCER)
    stack = build_stacks(read_study(Path("in").iterdir()).frames)[-1]
    assert len(result.objects) > 5 and errors(result) == []
    frames = {(f.header.SOPInstanceUID, f.index + 1): f for f in stack.frames}
    for file, findings in (("anatomy-seg", parts_on(stack)), ("findings-seg", lesion_on(stack))):
        seg = read(file)
        expected = {s.label: as_set(stack.grid.points(s.mask.indices)) for s in findings.segments}
        assert seg.SegmentationType == ("BINARY" if name == "in whole bytes" else "FRACTIONAL")
        assert {label: as_set(points) for label, points in seg_points(seg).items()} == expected
        for groups in seg.PerFrameFunctionalGroupsSequence:
            source = groups.DerivationImageSequence[0].SourceImageSequence[0]
            frame = frames[source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1)]
            assert source.ReferencedSOPClassUID == frame.header.SOPClassUID
            assert source.SpatialLocationsPreserved == "YES"
            position = groups.PlanePositionSequence[0].ImagePositionPatient
            assert position == pytest.approx(frame.position)
        (referenced,) = seg.ReferencedSeriesSequence
        cited = {each.ReferencedSOPInstanceUID for each in referenced.ReferencedInstanceSequence}
        assert cited == {uid for uid, _ in frames}
        # dcmqi reads into an even, square grid.
        if file == "anatomy-seg" and name != "tilted and uneven":
            by_dcmqi = dcmqi_points(f"out/{file}.dcm", tmp_path / file)
            assert {label: as_set(points) for label, points in by_dcmqi.items()} == expected
    numbers = dcmqi_numbers("out/measurements-sr.dcm", tmp_path / "sr.json")
    assert numbers[SOLID] == {"long_axis_mm": 24, "volume_ml": 0.2}
    assert [numbers[f"Pancreas {part}"]["volume_ml"] for part in ("head", "body")] == [33.3, 66.7]

    # The image is looked up as a reader would: by the numbers in the text.
    sentence = str(result.summary.impression[0])
    assert sentence.splitlines()[0] in sr_text(read("summary-sr"))
    said = dict(re.findall(r"(series|image|frame) (\d+)", sentence))
    frame = stack.frames[LESION_SLICE]
    tags = {"series": "SeriesNumber", "image": "InstanceNumber"}
    expected = {
        word: str(frame.header[tag].value) for word, tag in tags.items() if tag in frame.header
    }
    assert said == expected | ({"frame": str(frame.index + 1)} if frame.is_enhanced else {})
    (point,) = (i for i in sr_groups(read("measurements-sr"))[SOLID] if i.ValueType == "SCOORD")
    (source,) = point.ContentSequence[0].ReferencedSOPSequence
    assert frames[source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1)] is frame
    column, row = map(int, point.GraphicData)
    assert lesion_on(stack).segments[0].mask.whole()[LESION_SLICE, row, column]


@undrawn
@pytest.mark.parametrize(
    "outcomes, titles",
    [
        (NORMAL, ["AI Key images", "AI Summary", "AI Measurements", "AI Anatomy"]),
        (
            CANCER,
            ["AI! Key images", "AI! Summary", "AI! Measurements", "AI! Findings", "AI! Anatomy"],
        ),
    ],
)
def test_a_normal_ct_gets_four_series_and_one_with_a_lesion_five(outcomes, titles):
    datasets = sorted(objects(report(series(HEIGHTS), outcomes)), key=lambda d: d.SeriesNumber)
    assert [dataset.SeriesDescription.partition(" (")[0] for dataset in datasets] == titles
    assert len({d.SeriesInstanceUID for d in datasets}) == len(titles)
    assert_one_value_for_each_quantity(Path("out"))


@pytest.mark.parametrize("urgent", [False, True])
@pytest.mark.parametrize("count", [1, 4])
def test_sixteen_characters_and_the_number_each_tell_all_series_of_all_versions_apart(
    urgent, count
):
    attributes = [
        SeriesInfo(None, Path(), version, urgent).attributes(each, (number, segs))
        for version in (1, 2, 12)
        for each in ALL_SERIES
        for segs in [count if each.kind == "seg" else 1]
        for number in range(1, segs + 1)
    ]
    descriptions = [each["series_description"] for each in attributes]
    assert len({description[:16] for description in descriptions}) == len(attributes)
    assert len({each["series_number"] for each in attributes}) == len(attributes)
    for description in descriptions:
        assert description.startswith("AI! " if urgent else "AI ")
        assert description.endswith("unverified, research)") and ("URGENT" in description) == urgent


def test_every_object_is_valid_marked_unverified_and_names_the_model():
    result = report(series(HEIGHTS), CANCER, {"peers": [PDF_PEER]}, plain_pdf=True)
    assert dciodvfy_errors("out/report-pdf.dcm") == []
    assert read("report-pdf").EncapsulatedDocument.startswith(Path("out/report.pdf").read_bytes())
    for dataset in objects(result):
        assert "unverified, research" in dataset.SeriesDescription
        assert dataset.get("VerificationFlag", "UNVERIFIED") == "UNVERIFIED"
        equipment = ("ManufacturerModelName", "SoftwareVersions", "ContributionDescription")
        assert (*MODELS[0], DISCLAIMER) in [
            tuple(map(each.get, equipment)) for each in dataset.ContributingEquipmentSequence
        ]
    assert DISCLAIMER in sr_text(read("summary-sr")) and "A limit." in sr_text(read("summary-sr"))
    assert "Image Library" in call("dsrdump", "out/measurements-sr.dcm").stdout
    segments = [*read("anatomy-seg").SegmentSequence, *read("findings-seg").SegmentSequence]
    assert {segment.TrackingUID for segment in segments} <= {
        element.value for element in read("measurements-sr").iterall() if element.keyword == "UID"
    }
    pictures = [d.pixel_array[60:600] for d in objects(result) if d.Modality == "OT"]
    for picture, colour in ((1, (255, 0, 90)), (2, (0, 255, 80)), (2, (0, 255, 160))):
        assert (pictures[picture] == colour).all(axis=-1).sum() > 40


@undrawn
def test_dsr2html_prints_each_value_with_its_name():
    report(series(HEIGHTS), CANCER)
    measurements, summary = (
        " ".join(re.sub("<[^>]*>", " ", call("dsr2html", f"out/{name}-sr.dcm").stdout).split())
        for name in ("measurements", "summary")
    )
    for named in ("Long axis: 24", "Volume: 33.3", "Diameter: 2", "Duct dilatation: none found"):
        assert named in measurements
    assert re.search(r"Impressions 24 mm solid lesion .* Findings .* Limits", summary)


@undrawn
@pytest.mark.parametrize("wider", ["pdac", "pcn"])
def test_a_duct_on_two_series_has_one_calibre_and_is_dilated_in_both_reports(wider):
    datasets = series(HEIGHTS) + series(HEIGHTS, SeriesInstanceUID="1.2.3.9")
    report(datasets, NORMAL | {wider: duct_of(7)}, on_first=["pcn"])
    values = sr_values(read("measurements-sr"))
    assert (values[DUCT]["Diameter"], values["Pancreas"]["Duct dilatation"]) == (7, "found")
    assert set(re.findall(r"(\d+) mm", sr_text(read("summary-sr")))) == {"7"}


def test_a_cyst_on_ct_and_one_on_mr_each_keep_their_size_segment_and_image():
    mr = {"SOPClassUID": pydicom.uid.MRImageStorage, "Modality": "MR", "SeriesInstanceUID": "1.2.9"}
    datasets = series(HEIGHTS, SeriesNumber=2) + series(HEIGHTS, SeriesNumber=9, **mr)
    outcomes = {
        "pcn": lambda stack: cases.findings(stack.grid, [cases.cyst(None)], 15),
        "adpkd": lambda stack: cases.findings(
            stack.grid, [Lesion(label=CYST, kind="cystic on MR")], 6
        ),
    }
    result = report(datasets, outcomes, on_first=["pcn"])
    assert errors(result) == []
    said = {s.label: (s.sentences[0][:5], s.image) for s in result.summary.impression if s.label}
    values, groups = (look(read("measurements-sr")) for look in (sr_values, sr_groups))
    for label, mm, number, file in (
        (CYST, 15, "2", "findings-seg"),
        (f"{CYST} on MR", 6, "9", "findings-seg-2"),
    ):
        (start, key_image), seg = said[label], read(file)
        assert start.startswith(f"{mm} mm") and values[label]["Long axis"] == mm
        assert key_image.series_number == number
        assert key_image.series_uid == seg.ReferencedSeriesSequence[0].SeriesInstanceUID
        assert seg.SegmentSequence[0].TrackingUID in [item.get("UID") for item in groups[label]]


@undrawn
@pytest.mark.parametrize("validated", [True, False])
def test_a_class_is_coded_and_printed_only_if_it_is_validated(validated):
    lesions = [cases.cyst("malignant", validated)]
    result = report(series(HEIGHTS), {"pcn": lambda stack: cases.findings(stack.grid, lesions)})
    coded = sr_values(read("measurements-sr"))[CYST]
    assert (coded.get("Class"), coded.get("Likeliest type")) == (
        ("malignant", "IPMN") if validated else (None, None)
    )
    files = [Path("out", saved.file).read_bytes() for saved in result.objects]
    for word in (b"malignant", b"URGENT"):
        assert any(word in content for content in files) == validated


@undrawn
@pytest.mark.parametrize("remark", ["Plain.", "Größe 大きさ."])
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
        {"SpecificCharacterSet": "ISO_IR 127", "PatientName": "قباني^لنزار"},
        {"SpecificCharacterSet": "GB18030", "PatientName": "Wang^XiaoDong=王^小东"},
        {
            "PatientSex": "U",
            "PatientBirthDate": "00000000",
            "StudyDate": "2020-01-31",
            "StudyTime": "9:30",
        },
    ],
    ids=["latin", "iso 2022", "utf-8", "arabic", "gb18030", "loose values"],
)
def test_the_patient_is_copied_exactly(tags, remark):
    outcomes = {"subregion": lambda stack: replace(parts_on(stack), remarks=(remark,))}
    with patch("dicom_node.reports.pictures.render_pdf", return_value=b"%PDF"):
        result = report(series(HEIGHTS, **tags), outcomes, {"peers": [PDF_PEER]})
    assert len(result.objects) == 5 and remark in sr_text(read("summary-sr"))
    source = pydicom.dcmread("in/0000.dcm")
    for saved, dataset in zip(result.objects, objects(result), strict=True):
        copied = {key: value for key, value in tags.items() if key != "SeriesDescription"}
        if saved.file == "summary-sr.dcm" and not remark.isascii():
            copied["SpecificCharacterSet"] = "ISO_IR 192"
        else:
            assert dataset.get_item("PatientName").value == source.get_item("PatientName").value
        assert {keyword: dataset.get(keyword) for keyword in copied} == copied


@undrawn
@pytest.mark.parametrize(
    "name, omit, frames",
    [("in whole bytes", False, 36), ("in whole bytes", True, 13), ("plain", False, 13)],
)
def test_empty_frames_are_left_out_if_asked_and_where_a_pixel_takes_a_byte(name, omit, frames):
    report(SOURCES[name](), NORMAL, {"results": {"omit_empty_frames": omit}})
    assert read("anatomy-seg").NumberOfFrames == frames


def test_not_assessed_is_reported_with_its_reason_and_no_finding():
    assert report(series(HEIGHTS), {}).objects == []
    result = report(series(HEIGHTS), {}, {"results": {"send_not_assessed": True}})
    assert [saved.kind for saved in result.objects] == ["sr", "sr", "key_image"]
    assert errors(result) == []
    said = sr_text(read("summary-sr"))
    assert "Not assessed, so not excluded: solid lesions, cystic lesions." in said
    assert "it is cut off." in said and "detected" not in said and str(MODELS[0]) in said
    assert sr_values(read("measurements-sr"))["Pancreas"]["Assessment status"] == "Not assessed"


@undrawn
def test_a_later_version_withdraws_the_earlier_one_even_if_it_assesses_nothing():
    first = report(series(HEIGHTS), CANCER)
    second = report(
        series(HEIGHTS, SeriesInstanceUID="1.2.3.9"), {}, version=2, earlier=first.objects
    )
    assert {path.name for path in Path("out").glob("*.dcm")} == {o.file for o in second.objects}
    assert "Version 2: replaces the earlier results." in sr_text(read("summary-sr"))
    for name in ("summary-sr", "measurements-sr"):
        (study,) = read(name).PredecessorDocumentsSequence
        assert {each.SeriesInstanceUID for each in study.ReferencedSeriesSequence} == {
            saved.series_uid for saved in first.objects if saved.kind == "sr"
        }


@undrawn
@pytest.mark.parametrize(
    "broken, kinds", [("build_seg", ["sr", "sr", "key_image"]), ("write_pictures", [])]
)
def test_a_lesion_is_still_read_if_its_report_cannot_be_written(broken, kinds):
    with patch(f"dicom_node.reports.write.{broken}", side_effect=ValueError("odd")):
        result = report(series(HEIGHTS), CANCER)
    assert (result.pipelines["pdac"].status, result.triage.lane) == ("failed", "solid")
    assert result.summary.impression[0].label == SOLID and "detected" not in repr(result.summary)
    assert [saved.kind for saved in result.objects] == kinds
    assert len(list(Path("out").glob("*.dcm"))) == len(kinds)


@undrawn
def test_a_full_disk_is_recognisable_as_that():
    Path("out").mkdir()
    Path("out/key-1.dcm").symlink_to("/dev/full")
    with patch.object(study_analysis, "remove_report"), pytest.raises(OSError) as error:
        report(series(HEIGHTS), NORMAL)
    assert error.value.errno == errno.ENOSPC

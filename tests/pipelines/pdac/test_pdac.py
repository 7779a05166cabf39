"""The lesion pipeline: its reports, its choice of phase, and the bundled model on real scans."""

import json
import re
from dataclasses import replace
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest

from dicom_node.analysis import study_analysis
from dicom_node.config.settings import Settings
from dicom_node.series.convert import write_ct_series
from dicom_node.series.phase_tags import tagged_phase
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from pipelines import catalogue
from pipelines.context import Models, Scan
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Grid, Volume
from tests.support.commands import invoke
from tests.support.images import edited, enhanced, save
from tests.support.maps import draw
from tests.support.peers import call, dciodvfy_errors
from tests.support.reading import (
    assert_one_value_for_each_quantity,
    dcmqi_points,
    seg_points,
    sr_text,
)

DILATED = (14.0, 3.6)  # a duct along x: its half length and its radius
CLEAR = {"solid_lesion": "none found", "duct_dilatation": "none found", "phase": "portal"}


@pytest.fixture(scope="module")
def models():
    return Models()


def drawn(lesion=True, duct=False):
    """In place of the network: shapes of known size in the synthetic gland's head and body."""

    def probabilities(points, gland):
        own = gland.grid.points(gland.indices)
        head, body = (
            np.median(own[np.abs(own[:, 0] - x) < 3], axis=0) for x in (own[:, 0].min() + 12, 25)
        )
        ball = np.linalg.norm((points - head) / (8, 13, 9), axis=-1) < 1
        along, across = (
            np.abs(points - body)[..., 0],
            np.linalg.norm((points - body)[..., 1:], axis=-1),
        )
        tube = (along < DILATED[0]) & (across < DILATED[1])
        return {"tumour": ball * lesion, "pancreatic_duct": tube * duct}

    return probabilities


def report(files, tmp_path):
    entry = study_analysis.analyse("1", files, tmp_path, Settings()).pipelines["pdac"]
    return entry, sr_text(pydicom.dcmread(tmp_path / "summary-sr.dcm"))


@pytest.mark.parametrize("form", ["classic", "enhanced"])
def test_a_lesion_and_a_duct_are_outlined_measured_and_drawn(study, tmp_path, monkeypatch, form):
    draw(monkeypatch, drawn(duct=True))
    if form == "enhanced":
        study = save([enhanced(list(map(pydicom.dcmread, study)))], tmp_path / "in")
    entry, said = report(study, tmp_path)
    lesion = entry.measurements["Solid lesion 1"]
    assert lesion["long_axis_mm"] == pytest.approx(26, abs=1.2)
    assert lesion["short_axis_mm"] == pytest.approx(16, abs=1.2)
    assert lesion["volume_ml"] == pytest.approx(4 / 3 * np.pi * 8 * 13 * 9 / 1000, rel=0.1)
    assert lesion["against_gland_hu"] == pytest.approx(lesion["attenuation_hu"] - 96, abs=6)
    assert 90 <= lesion["confidence_percent"] <= 99
    assert entry.measurements["Pancreatic duct"]["calibre_mm"] == pytest.approx(7, abs=1)
    classes = entry.assessments["Solid lesion 1"]
    assert (classes["subregion"], classes["t_class"]) == ("head", "T2")
    assert entry.summary.startswith("1 solid lesion found. Abrupt cut-off of the pancreatic duct")
    assert "metastases and the other organs were not" in said and "2. Abrupt duct cut-off" in said
    assert "bile duct was not assessed" in said and "T2 by size alone" in said
    assert entry.assessments["Pancreatic duct"]["double_duct_sign"] == "not assessed"
    assert_one_value_for_each_quantity(tmp_path)

    seg = pydicom.dcmread(tmp_path / "findings-seg.dcm")
    assert [s.SegmentLabel for s in seg.SegmentSequence] == ["Solid lesion 1", "Pancreatic duct"]
    sr = hd.sr.srread(tmp_path / "measurements-sr.dcm")
    group = sr.content.get_volumetric_roi_measurement_groups()[0]
    assert "T2" in [each.value.meaning for each in group.get_qualitative_evaluations()]
    groups = {g.tracking_identifier: g for g in sr.content.get_image_measurement_groups()}
    (long,) = groups["Solid lesion 1, long axis"].get_measurements()
    (line,) = long.referenced_coordinates
    reference = line.ContentSequence[0].ReferencedSOPSequence[0]
    (frame,) = (
        frame
        for frame in read_study(study).frames
        if frame.header.SOPInstanceUID == reference.ReferencedSOPInstanceUID
        and frame.index + 1 == reference.get("ReferencedFrameNumber", 1)
    )
    ends = frame.position + (line.value - 0.5) * frame.spacing[::-1] @ frame.orientation.reshape(
        2, 3
    )
    assert np.linalg.norm(ends[1] - ends[0]) == pytest.approx(long.value, abs=0.5)
    outlined = next(iter(seg_points(seg).values()))
    assert np.linalg.norm(outlined[:, None] - ends, axis=2).min(axis=0).max() < 0.65
    assert entry.key_images["Solid lesion 1"].instance_uid == frame.header.SOPInstanceUID
    assert entry.key_images["Solid lesion 1"].point == pytest.approx(ends.mean(axis=0), abs=1)
    for path in tmp_path.glob("*.dcm"):
        assert dciodvfy_errors(path) == []
    call("dsrdump", "measurements-sr.dcm")
    call("tid1500reader", "--inputDICOM", "measurements-sr.dcm", "--outputMetadata", "sr.json")
    assert "Solid lesion 1" in Path("sr.json").read_text()


@pytest.mark.slow
def test_a_vessel_that_a_lesion_touches_is_segmented_and_its_angle_has_one_value(
    study, tmp_path, monkeypatch
):
    vein = np.array([-6, -34, -26])  # the synthetic SMV, where the head lies to its right
    beside = vein + (-15, 0, 0)
    draw(monkeypatch, lambda points, _: {"tumour": np.linalg.norm(points - beside, axis=-1) < 12})
    entry, said = report(study, tmp_path)
    degrees = entry.measurements["Solid lesion 1"]["smv_pv_contact_deg"]
    assert set(re.findall(r"SMV or portal vein abutment, (\d+) degrees", said)) == {f"{degrees:g}"}
    assert_one_value_for_each_quantity(tmp_path)
    points = seg_points(pydicom.dcmread("findings-seg.dcm"))
    assert list(points) == ["Solid lesion 1", "SMV or portal vein"]
    assert np.linalg.norm(points["SMV or portal vein"] - vein, axis=1).min() < 2
    measured_at = entry.contact_points["Solid lesion 1"]["smv_pv_contact_deg"]
    assert np.linalg.norm(points["SMV or portal vein"] - measured_at, axis=1).min() < 2
    assert np.linalg.norm(measured_at - beside) < 20
    assert dciodvfy_errors("findings-seg.dcm") == dciodvfy_errors("measurements-sr.dcm") == []


def test_a_dilated_duct_is_reported_with_no_lesion(study, tmp_path, monkeypatch):
    draw(monkeypatch, drawn(lesion=False, duct=True))
    entry, said = report(study, tmp_path)
    assert "does not exclude cancer" in entry.summary and "Abrupt cut-off" in entry.summary
    assert list(entry.measurements) == ["Pancreatic duct"]
    assert "No mass was identified, but an obstructing tumour" in said
    assert dciodvfy_errors("findings-seg.dcm") == []
    assert len(dcmqi_points("findings-seg.dcm", tmp_path / "dcmqi")["Pancreatic duct"]) > 200


def test_a_negative_report_has_no_seg_of_findings_and_excludes_nothing(
    study, tmp_path, monkeypatch
):
    draw(monkeypatch, drawn(lesion=False))
    entry, said = report(study, tmp_path)
    # No map of the bile duct is drawn here, so the ducts cannot be called normal.
    assert entry.assessments["Pancreas"] == CLEAR | {"duct_dilatation": "not assessed"}
    assert entry.summary == "No solid lesion was found. This does not exclude cancer."
    assert "No pancreatic lesion detected. This does not exclude a small tumour." in said
    assert [path.name for path in tmp_path.glob("*-seg*.dcm")] == ["anatomy-seg.dcm"]
    assert dciodvfy_errors("summary-sr.dcm") == dciodvfy_errors("measurements-sr.dcm") == []


def test_a_doubtful_gland_hides_no_finding_but_is_never_called_clear(abdomen, models, monkeypatch):
    volume = Volume.of(*abdomen[:2])
    doubtful, outcomes = replace(Scan(volume, models).gland, confidence=0.5), []
    for lesion, duct in ((True, False), (False, True), (False, False)):
        draw(monkeypatch, drawn(lesion, duct))
        scan = Scan(volume, models)
        scan.gland = doubtful
        outcomes.append(catalogue.assess("pdac", scan))
    with_lesion, with_duct, with_nothing = outcomes
    assert with_lesion.segments[0].assessments[0].value == "not assessed"
    assert "too unsure" in with_lesion.notes[0]
    assert with_duct.structures[-1].assessments[0].value == "not assessed"
    assert "none found" not in {a.value for s in with_duct.structures for a in s.assessments}
    assert isinstance(with_nothing, NotAssessed)


@pytest.mark.parametrize(
    "tags, phase",
    [
        ({"SeriesDescription": "Abd_PV 3.0"}, "portal"),
        ({"SeriesDescription": "LIVER 3 PHASE"}, "undetermined"),
        ({"SeriesDescription": "arterial and portal"}, "undetermined"),
        ({"SeriesDescription": "Non-Contrast"}, "unenhanced"),
        ({"ContrastBolusStartTime": "235950", "AcquisitionTime": "000025.5"}, "arterial"),
    ],
)
def test_what_the_tags_say_of_the_phase(study, tmp_path, tags, phase):
    files = edited(study[:3], tmp_path, **tags)
    assert tagged_phase(build_stacks(read_study(files).frames)[0]) == phase


def test_the_portal_phase_is_chosen_by_attenuation_even_against_its_description(data, tmp_path):
    files = []
    for series, description in (("2", "portal"), ("4", "portal venous"), ("103", "arterial")):
        own = sorted((data / "dicom" / "three-phase-ct" / f"series-{series}").iterdir())
        files += edited(own, tmp_path / series, SeriesDescription=description)
    result = study_analysis.analyse("1", files, tmp_path / "out", Settings())
    reasons = {d.stack.split()[1]: d.reason for d in result.decisions if d.pipeline == "pdac"}
    assert "phase is arterial" in reasons["4"] and "best stack" in reasons["103"]
    entry = result.pipelines["pdac"]
    assert entry.assessments["Pancreas"] == CLEAR


def test_another_phase_is_taken_with_a_note_and_an_unenhanced_one_never(data, tmp_path):
    def alone(series):
        files = sorted((data / "dicom" / "three-phase-ct" / f"series-{series}").iterdir())
        return study_analysis.analyse("1", files, tmp_path / series, Settings()).pipelines["pdac"]

    arterial, unenhanced = alone("4"), alone("2")
    assert arterial.assessments["Pancreas"] == CLEAR | {"phase": "arterial"}
    assert any("validated only on the portal phase" in note for note in arterial.notes)
    assert unenhanced.status == "not_assessed" and "unenhanced" in unenhanced.reason


def test_a_late_series_that_one_pipeline_declines_changes_nothing_that_was_sent(data, tmp_path):
    files = sorted((data / "dicom" / "three-phase-ct" / "series-2").iterdir())
    volume = Volume.of(
        np.full((12, 30, 30), -90), Grid.regular((12, 30, 30), np.zeros(3), np.eye(3)[::-1])
    )
    header = pydicom.dcmread(files[0])
    who = {keyword: header[keyword].value for keyword in ("PatientID", "PatientName")}
    late = edited(write_ct_series(volume, tmp_path / "x", "x", "x", "x"), tmp_path / "late", **who)
    before, after = (
        study_analysis.analyse("1", f, tmp_path, Settings()) for f in (files, files + late)
    )
    assert before.pipelines["pdac"].reason != after.pipelines["pdac"].reason
    assert before.source_hash == after.source_hash


def test_no_lesion_is_reported_in_a_series_of_two_phases(data):
    invoke("run", data / "dicom" / "two-phases-one-series", "--out", "out")
    entry = json.loads(next(Path("out").glob("*/result.json")).read_text())["pipelines"]["pdac"]
    assert entry["summary"].startswith("No solid lesion")

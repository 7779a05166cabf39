"""The running node between real peers."""

import json
import signal
import time

import numpy as np
import pydicom
import pytest

from dicom_node.demo.pacs import free_port
from dicom_node.series.convert import derived_uid
from tests.support.images import edited, image, save, series
from tests.support.paths import ROOT
from tests.support.peers import dciodvfy_errors, storescu
from tests.support.reading import as_set, dcmqi_numbers, dcmqi_points, seg_points, sr_text
from tests.support.running import Node, cli

ONE_SET = ["OT", "OT", "OT", "SR", "SR", "SEG"]  # by series number
FORWARDING_RULE = ROOT / "deploy" / "orthanc-forward.lua"


def test_a_real_ct_goes_from_orthanc_and_comes_back_outlined_and_measured(
    data, orthanc, node, tmp_path
):
    folder = data / "dicom" / "three-phase-ct"
    node.configure(routing={})
    node.start()
    orthanc.stop()
    orthanc.start(LuaScripts=[str(FORWARDING_RULE)], StableAge=2)
    orthanc.upload(folder.rglob("*.dcm"))
    story = node.reaches("sent", images=226)

    results = orthanc.results()
    assert {dataset.SeriesNumber for dataset in results} == {9001, 9002, 9003, 9021}
    *_, summary, _measurements, seg = results
    assert "No pancreatic lesion" in sr_text(summary) and "does not exclude" in sr_text(summary)
    assert "solid lesions and cystic lesions found none" in sr_text(summary)
    assert len(orthanc.ask("/studies")) == len(orthanc.ask("/patients")) == 1
    paths = save(results, tmp_path / "back")
    assert [error for path in paths for error in dciodvfy_errors(path)] == []

    portal = [pydicom.dcmread(path) for path in (folder / "series-103").iterdir()]
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == portal[0].SeriesInstanceUID
    ours, theirs = seg_points(seg), dcmqi_points(paths[-1], tmp_path / "dcmqi")
    assert list(ours) == ["Pancreas head", "Pancreas body", "Pancreas tail"]
    assert all(as_set(ours[label]) == as_set(theirs[label]) for label in ours)
    assert np.all(np.diff([points[:, 0].mean() for points in ours.values()]) > 0)

    # The report's numbers, worked out again from dcmqi's voxels and the source images.
    numbers = dcmqi_numbers(paths[-2], tmp_path / "sr.json")
    assert numbers == story["runs"][-1]["pipelines"]["subregion"]["measurements"]
    portal.sort(key=lambda dataset: dataset.ImagePositionPatient[2])
    hu, step = (
        np.stack([dataset.pixel_array for dataset in portal]),
        np.array([0.820312, 0.820312, 2.5]),
    )
    for label, points in (theirs | {"Pancreas": np.concatenate(list(theirs.values()))}).items():
        x, y, z = (
            np.round((points - np.array(portal[0].ImagePositionPatient, float)) / step)
            .astype(int)
            .T
        )
        assert numbers[label]["volume_ml"] == pytest.approx(
            len(points) * step.prod() / 1000, abs=0.051
        )
        assert numbers[label]["attenuation_hu"] == pytest.approx(hu[z, y, x].mean(), abs=0.51)
    assert 50 < numbers["Pancreas"]["volume_ml"] < 100

    # Web viewers need the series reference in DICOMweb's metadata.
    (metadata,) = orthanc.ask(
        f"/dicom-web/studies/{seg.StudyInstanceUID}/series/{seg.SeriesInstanceUID}/metadata"
    )
    assert metadata["00081115"]["Value"][0]["0020000E"]["Value"] == [portal[0].SeriesInstanceUID]
    assert (
        sorted(decision["chosen"] for decision in story["runs"][-1]["decisions"])
        == [False] * 9 + [True] * 3
    )
    assert "HCC_005" not in node.output()


def test_resends_late_images_and_corrections(study, orthanc, node, tmp_path):
    node.start()
    storescu(node.port, study[2:])
    node.reaches("sent", version=1)

    # Orthanc forwards the study again, now with our own results in it.
    orthanc.upload(study[2:])
    assert orthanc.forward() == len(study) - 2 + len(ONE_SET)
    time.sleep(2 * node.settings["node"]["quiet_seconds"])
    assert (node.story()["status"], len(node.story()["runs"])) == ("sent", 1)

    # A late series that no pipeline takes changes no result.
    first = pydicom.dcmread(study[0])
    patient = {
        keyword: first.get(keyword) for keyword in ("StudyInstanceUID", "PatientID", "PatientName")
    }
    extra = save([image(0, **patient)], tmp_path / "extra")
    storescu(node.port, extra)
    assert node.reaches("sent", runs=2)["runs"][1]["state"] == "unchanged"
    assert len(orthanc.results()) == len(ONE_SET)

    # Late slices of the chosen series make version 2, which names version 1.
    storescu(node.port, study[:2])
    node.reaches("sent", version=2)
    reports = [dataset for dataset in orthanc.results() if dataset.Modality == "SR"]
    assert [report.SeriesNumber for report in reports] == [9002, 9003, 9102, 9103]
    for new in reports[2:]:
        named = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        uids = {each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for each in named}
        assert uids == {old.SOPInstanceUID for old in reports[:2]}

    # A correction of only some images is a conflict; of all, a new version for the right patient.
    corrected = edited([*study, *extra], tmp_path / "corrected", PatientID="RIGHT")
    storescu(node.port, corrected[:10])
    assert "conflicting patient identities" in node.reaches("held")["reason"]
    storescu(node.port, corrected)
    node.reaches("sent", version=3, patient_id="RIGHT")
    assert [dataset.PatientID for dataset in orthanc.results()[12:]] == ["RIGHT"] * len(ONE_SET)

    # Corrected pixels that show no pancreas withdraw the numbers.
    blank = np.full((first.Rows, first.Columns), -100, np.int16).tobytes()
    storescu(node.port, edited(corrected[:-1], tmp_path / "blank", PixelData=blank))
    node.reaches("not_assessed", version=4)
    assert "Not assessed" in sr_text(orthanc.results()[-2])
    assert "replaces the earlier results" in sr_text(orthanc.results()[-2])


def test_an_administrator_resolves_reruns_and_resends(study, orthanc, node, tmp_path):
    study_uid = derived_uid("tests", "study")
    node.start()
    storescu(node.port, [*study, *save([image(0, StudyInstanceUID=study_uid)], tmp_path / "stray")])
    node.reaches("held")
    assert "held" in node.cli("rerun", study_uid, status=2).stderr
    assert "2        TEST / TEST^" in node.cli("resolve", study_uid).stdout
    node.cli("resolve", study_uid, "--keep", 2)
    node.reaches("sent", images=len(study), patient_id="TEST")
    assert len(list(node.folder.glob("data/set-aside/*/*.dcm"))) == 1

    node.cli("resend", study_uid)
    deliveries = node.reaches("sent")["runs"][0]["deliveries"]
    assert [delivery["state"] for delivery in deliveries] == ["sent"] * 2 * len(ONE_SET)
    assert len(orthanc.results()) == len(ONE_SET)
    node.cli("rerun", study_uid)
    node.reaches("sent", version=2)

    told = node.cli("log", "--study", study_uid).stdout
    assert all(
        words in told
        for words in ("the best stack", "Pancreas tail", "anatomy-seg.dcm", "locate", "released")
    )
    assert "held by the running node" in node.cli("check").stdout
    assert "in use by another running node" in node.cli("serve", status=2).stderr
    node.process.send_signal(signal.SIGTERM)
    assert node.process.wait(60) == 0


def test_nothing_is_sent_for_a_scan_without_a_pancreas(data, orthanc, node):
    node.start()
    storescu(node.port, sorted((data / "dicom" / "head-ct-tilted").iterdir()), "-xt")
    assert "no pancreas" in node.reaches("not_assessed")["reason"]
    storescu(node.port, sorted((data / "dicom" / "t1-axial").iterdir()), "-xt")
    assert "it is MR" in node.reaches("not_assessed", images=24)["reason"]
    assert orthanc.results() == []


def test_without_peers_results_are_kept_and_errors_are_in_the_log(study, tmp_path):
    node = Node(tmp_path / "node", free_port(), peers=[])
    try:
        node.start()
        storescu(node.port, save(series([0], PixelData=b"\0\0"), tmp_path / "bad"), check=False)
        storescu(node.port, study, ae_title="ANYONE")
        node.reaches("kept")
        (error,) = json.loads(node.cli("log", "--errors", "--json").stdout)
        assert "truncated" in error["message"]
        assert len(list(node.folder.glob("data/results/*/*/*.dcm"))) == len(ONE_SET)
        other = Node(tmp_path / "other", node.port, peers=[])
        assert (
            f"127.0.0.1:{node.port}: the port is already in use"
            in other.cli("serve", status=2).stderr
        )
    finally:
        node.kill()


def test_the_demo_brings_its_synthetic_study_back(tmp_path):
    shown = cli("demo").stdout
    assert "; head " in shown and "mm cystic lesion in the" in shown
    assert "Solid lesion 1" not in shown and "so not excluded" not in shown
    assert "radiologist1" in shown and "/cases/" in shown
    returned = [pydicom.dcmread(path) for path in tmp_path.glob("demo-output/*/pacs/*.dcm")]
    assert {9001, 9002, 9003, 9011, 9021} <= {dataset.SeriesNumber for dataset in returned}
    pictures = sum(dataset.Modality == "OT" for dataset in returned)
    assert len(list(tmp_path.glob("demo-output/*/key-*.png"))) == pictures

"""Real results in the OHIF viewer, from Orthanc: what a radiologist sees is what was written."""

from datetime import datetime

import numpy as np
import pydicom
import pytest

from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.settings import Settings
from dicom_node.demo.study import synthetic_study
from dicom_node.reports import signed
from dicom_node.results.summary import Signature
from dicom_node.series.convert import write_t2_series
from dicom_node.series.nifti_input import as_series
from dicom_node.summary.study import summarise
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.verdicts import Verdict
from tests.support.ohif import ohif, stored_labels  # noqa: F401
from tests.support.t2 import deep_in_gland, held_out_host, with_cysts


def normal(data, folder):
    """512 by 512, in JPEG-LS. Its portal series alone, to be quick."""
    files = sorted((data / "dicom" / "three-phase-ct").rglob("*.dcm"))
    return [f for f in files if pydicom.dcmread(f, stop_before_pixels=True).SeriesNumber == 103]


def cancer(data, folder):
    """A validation case, with both ducts dilated and three vessels touched."""
    files = as_series(data / "pdac-crops/imagesTr/pan_101413_0000.nii.gz", folder / "ct", "ohif")
    return files


def cyst(data, folder):
    """The demo, whose frames of 230 by 330 bits do not end on a byte."""
    return synthetic_study(folder)


def mr(data, folder):
    scan = held_out_host(data)
    volume = with_cysts(scan.image, scan.grid, [(deep_in_gland(scan, 0.2), 12)], scan.image.max())
    return write_t2_series(volume, folder, "OHIF", "P", "Ax T2")


@pytest.fixture(scope="module")
def analysed(data, tmp_path_factory):
    done = {}

    def result_of(make):
        if make not in done:
            folder = tmp_path_factory.mktemp(make.__name__)
            files = make(data, folder / "in")
            uid = pydicom.dcmread(files[0], stop_before_pixels=True).StudyInstanceUID
            settings = Settings(data_dir=folder / "data")
            done[make] = analyse(uid, files, folder / "out", settings), files, folder / "out"
        return done[make]

    return result_of


def assert_shown(summary, text):
    shown = " ".join(text.split())
    for _, paragraphs in summary.sections():
        assert all(" ".join(paragraph.split()) in shown for paragraph in paragraphs)


@pytest.mark.parametrize(
    "make, series, lesion",
    [(normal, 4, None), (cancer, 5, "Solid"), (cyst, 5, "Cystic"), (mr, 5, "Cystic")],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_series_of_a_study_opens(ohif, analysed, make, series, lesion):  # noqa: F811
    result, files, out = analysed(make)
    objects = {saved.file: pydicom.dcmread(out / saved.file) for saved in result.objects}
    assert len({dataset.SeriesDescription[:16] for dataset in objects.values()}) == series
    ohif.upload([*files, *(out / name for name in objects)])

    segs = [dataset for dataset in objects.values() if dataset.Modality == "SEG"]
    assert len(segs) == series - 3
    for seg in segs:
        assert ohif.labels(seg) == stored_labels(seg) != {}
    assert_shown(result.summary, ohif.text(objects["summary-sr.dcm"]))
    assert ohif.first_image(objects["key-1.dcm"]) == objects["key-1.dcm"].SOPInstanceUID

    drawn = {each.tracking_id: each for each in ohif.graphics(objects["measurements-sr.dcm"])}
    assert "Pancreas" in drawn
    if lesion:
        subject = next(s for s in result.triage.subjects if s.label == f"{lesion} lesion 1")
        for axis in ("long", "short"):
            line = drawn[f"{subject.label}, {axis} axis"]
            length_mm = np.linalg.norm(np.diff(line.points, axis=0))
            assert length_mm == pytest.approx(subject.measurements[f"{axis}_axis_mm"], abs=0.6)
            assert line.source[0] == result.summary.impression[0].image.instance_uid


def test_a_signed_case_opens(ohif, analysed, tmp_path):  # noqa: F811
    result, files, out = analysed(cancer)
    verdicts = {subject.label: Verdict(diagnosis="no lesion") for subject in result.triage.subjects}
    verdicts["Solid lesion 1"] = Verdict(
        diagnosis="solid tumour", measurements={"long_axis_mm": 44}
    )
    conclusion = conclude(result.triage.subjects, verdicts)
    signatures = [Signature("山田^太郎", datetime(2026, 1, 2), "كتلة في رأس البنكرياس. Größer.")]
    sign_off = signed.SignOff(
        summarise(result.pipelines, result.triage, conclusion).signed(signatures, arbitrated=False),
        conclusion,
        signatures,
        version=1,
        number=1,
        predecessors=[saved for saved in result.objects if saved.kind == "sr"],
        segs=[out / "findings-seg.dcm"],
    )
    saved = signed.write(sign_off, [out / "measurements-sr.dcm"], tmp_path, Settings())
    ohif.upload([*files, *(tmp_path / each.file for each in saved)])
    seg, report, picture, *_ = (pydicom.dcmread(tmp_path / each.file) for each in saved)

    assert ohif.labels(seg) == stored_labels(seg) != {}
    assert_shown(sign_off.summary, text := ohif.text(report))
    assert "44 mm hypoattenuating lesion" in text and "Pancreatic duct: REJECTED" in text
    assert ohif.first_image(picture) == picture.SOPInstanceUID

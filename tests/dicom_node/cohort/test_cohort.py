"""`run` over many studies: its tables, its failures, and what a second run reuses."""

import csv
import errno
import os
import shutil
import signal
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from dicom_node.analysis import study_analysis
from dicom_node.cohort.inputs import DicomInput, find_inputs
from dicom_node.cohort.study_folder import StudyFolder
from dicom_node.models.store import ModelStore
from dicom_node.results.cohort_columns import LESION_COLUMNS, STUDY_COLUMNS
from pipelines import nifti
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid
from pipelines.models.folder import BUNDLED
from pipelines.progress import silent
from tests.dicom_node.cli.test_commands import STUDY, result
from tests.support.commands import invoke
from tests.support.images import edited, save, series

GRID = Grid.regular((3, 4, 5), np.zeros(3), np.eye(3)[::-1])


def table(name="studies"):
    with open(f"out/{name}.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def short_study(uid, **tags):
    """Of too few slices for any pipeline, so that no network runs."""
    return save(series([0, 2, 4], StudyInstanceUID=uid, **tags), Path("in", uid))


def short_nifti(name, value=-100):
    Path("in").mkdir(exist_ok=True)
    nifti.write_array(np.full(GRID.shape, value, np.int16), GRID, Path("in", name))


@pytest.fixture
def analysed(monkeypatch):
    """Runs the cohort, and gives the UIDs of the studies that were not reused."""
    analyse, seen = study_analysis.analyse, []

    def noting(study_uid, *arguments, **options):
        seen.append(study_uid)
        return analyse(study_uid, *arguments, **options)

    def run(*options, source="in", status=0):
        seen.clear()
        invoke("run", source, "--out", "out", *options, status=status)
        return seen

    monkeypatch.setattr(study_analysis, "analyse", noting)
    return run


def test_a_study_is_a_row_with_its_measurements_and_needs_no_dicom_objects(study, analysed):
    tags = {"Manufacturer": "Acme", "ManufacturerModelName": "Nine", "StudyDate": "20240229"}
    edited(study, Path("in/a"), **tags)
    assert analysed("--tables-only") == [STUDY]
    assert [path.name for path in Path("out", STUDY).iterdir()] == ["result.json"]
    (row,), pipelines = table(), result(STUDY)["pipelines"]
    assert tuple(row) == STUDY_COLUMNS
    expected = {"source": "in/a", "status": "assessed", "lane": "no lesion", "urgent": "no"}
    expected |= {"reason": "", "study_date": "2024-02-29", "scanner": "Acme Nine"}
    expected |= {"any_lesion": "no", "solid_lesion": "no", "cyst": "no"}
    expected |= {"phase": "portal", "slice_thickness_mm": "2.5"}
    assert {key: row[key] for key in expected} == expected
    tail = pipelines["subregion"]["measurements"]["Pancreas tail"]
    assert float(row["tail_volume_ml"]) == tail["volume_ml"] > 0
    assert float(row["score"]) == pipelines["pdac"]["concerns"]["score"]
    assert pipelines["pdac"]["models"][0] in row["models"]
    assert tuple(*csv.reader(Path("out/lesions.csv").read_text("utf-8-sig").splitlines())) == (
        LESION_COLUMNS
    )


@pytest.mark.slow
def test_objects_are_kept_by_a_run_for_tables_and_made_again_if_one_is_lost(study, analysed):
    edited(study, Path("in"))
    assert analysed() == [STUDY]
    rows = table()
    assert analysed("--tables-only") == [] and table() == rows
    Path("out", STUDY, "anatomy-seg.dcm").unlink()
    assert analysed() == [STUDY] and Path("out", STUDY, "anatomy-seg.dcm").exists()


def test_identical_files_are_two_rows_and_a_bad_one_stops_nothing():
    short_study("1.1")
    short_nifti("b.nii.gz")
    shutil.copy("in/b.nii.gz", "in/c.nii.gz")
    Path("in/a.nii").write_text("not an image")
    assert "a.nii was not used" in invoke("run", "in", "--out", "out", status=1).output
    dicom, bad, first, copy = table()
    assert (bad["source"], bad["status"], bad["lane"]) == ("in/a.nii", "failed", "not assessed")
    assert "cannot be read as NIfTI" in bad["reason"]
    assert [row["patient_id"] for row in (dicom, first, copy)] == ["P1", "b", "c"]
    assert first["study_uid"] != copy["study_uid"] and result(copy["study_uid"])
    for row in (dicom, first, copy):
        assert row["status"] == "not_assessed" and "takes MR" not in row["reason"]
        assert row["reason"].startswith("subregion, pdac, pcn: no series suits")
        assert row["pancreas_volume_ml"] == row["score"] == row["pancreatic_duct_mm"] == ""
        assert row["any_lesion"] == row["solid_lesion"] == row["cyst"] == ""


def test_a_folder_without_one_usable_scan_is_refused():
    short_nifti("a.nii", 5)
    short_nifti("b.nii", 7)
    with pytest.raises(InputError, match="add --t2; no other study"):
        invoke("run", "in", "--out", "out")


def test_text_stays_text_in_both_forms_of_the_table():
    tags = {"SpecificCharacterSet": "ISO_IR 192", "AccessionNumber": "=1+1;é"}
    short_study("1.10", PatientID="00123", StudyDate="20240301", **tags)
    short_nifti(os.fsdecode(b"caf\xe9.nii"))
    invoke("run", "in", "--out", "out")
    dicom, volume = table()
    assert (dicom["accession"], volume["source"]) == ("'=1+1;é", "in/caf?.nii")
    header, cells, _ = openpyxl.load_workbook("out/studies.xlsx").worksheets[0].rows
    row = {name.value: cell for name, cell in zip(header, cells, strict=True)}
    texts = [row[name] for name in ("study_uid", "patient_id", "accession")]
    assert [cell.value for cell in texts] == ["1.10", "00123", "=1+1;é"]
    assert {cell.data_type for cell in texts} == {"s"}
    assert row["study_date"].value == datetime(2024, 3, 1)


def test_a_result_is_reused_only_while_its_input_models_and_settings_are_unchanged(
    analysed, monkeypatch
):
    both, (first, *_), _ = ["1.1", "1.2"], short_study("1.1"), short_study("1.2")
    assert analysed("--tables-only") == both
    assert analysed() == both
    rows = table()
    assert analysed() == analysed("--tables-only") == [] and table() == rows

    first.touch()
    monkeypatch.setenv("PANCREAS_ANALYSIS__TIMEOUT_SECONDS", "5000")
    assert analysed(source=shutil.copytree("in", "moved")) == []
    before = first.stat()
    first.write_bytes(first.read_bytes()[:-1] + b"\x01")
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert analysed() == ["1.1"]
    Path("out/1.2/result.json").write_text('{"study_uid": "1.')
    assert analysed() == ["1.2"]

    monkeypatch.setenv("PANCREAS_ANALYSIS__OPERATING_POINT", "sensitive")
    assert analysed() == both
    store = ModelStore(Path("data"))
    store.use(store.writable(BUNDLED / "pcn", None).name, "pcn")
    assert analysed() == both


def test_a_full_disk_ends_the_run_and_the_next_resumes_and_retries_failures(analysed, monkeypatch):
    for uid in ("1.1", "1.3"):
        short_study(uid)
    short_study("1.2")
    save(series([6], StudyInstanceUID="1.2", PatientID="P2", PatientName="B"), Path("in/1.2"))
    fill = StudyFolder.fill

    def until_full(folder):
        if folder.study.study_uid == "1.3":
            raise OSError(errno.ENOSPC, "No space left on device")
        fill(folder)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(StudyFolder, "fill", until_full)
        analysed()
    assert ["run stopped" in row["reason"] for row in table()] == [False, False, True]
    assert analysed(status=1) == ["1.2", "1.3"]
    assert [row["status"] for row in table()] == ["not_assessed", "failed", "not_assessed"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_leaves_a_row_for_every_study(analysed, monkeypatch, number):
    for uid in ("1.1", "1.2", "1.3"):
        short_study(uid)
    handler = signal.getsignal(number)

    def stop_at_the_second(method):
        real = getattr(StudyFolder, method)

        def stopping(folder):
            return signal.raise_signal(number) if folder.study.study_uid == "1.2" else real(folder)

        with monkeypatch.context() as patch:
            patch.setattr(StudyFolder, method, stopping)
            analysed(status=130)
        return ["run stopped" in row["reason"] for row in table()]

    assert stop_at_the_second("fill") == [False, True, True]
    assert analysed() == ["1.2", "1.3"]
    assert stop_at_the_second("is_current") == [False] * 3  # the whole tables are kept
    assert signal.getsignal(number) == handler


def test_results_inside_the_input_are_no_input():
    short_nifti("a.nii")
    invoke("run", "in", "--out", "in/out")
    (folder,) = Path("in/out").glob("*/")
    shutil.copy("in/a.nii", folder / "pdac-labels.nii.gz")
    short_nifti("a.nii", -200)
    studies, _ = find_inputs([Path("in")], silent, out=Path("in/out"))
    assert [study.name for study in studies] == ["in/a.nii"]
    studies, _ = find_inputs([folder / "source"], silent, out=Path("in/out"))
    assert [study.name for study in studies] == [folder.name]


class Crashing(DicomInput):
    def as_dicom(self, folder):
        os._exit(3)


@pytest.mark.slow
def test_a_study_that_ends_its_process_fails_alone(monkeypatch):
    studies = [DicomInput(f"1.{n}", short_study(f"1.{n}")) for n in range(5)]
    studies[3] = Crashing("1.3", studies[3].files)
    monkeypatch.setattr("dicom_node.cohort.inputs.find_inputs", lambda *_: (studies, {}))
    said = invoke("run", "in", "--out", "out", status=1).output
    assert "1.3 was not used: the inference process exited with status 3" in said
    assert [row["status"] == "failed" for row in table()] == [False, False, False, True, False]

import csv
import json
import shutil
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

from dicom_node.demo.pacs import free_port
from dicom_node.series.convert import derived_uid, write_ct_series
from pipelines import nifti
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid, Volume
from pipelines.training.metrics import dice
from tests.storage.test_storage import Log
from tests.support.archive import Archive
from tests.support.commands import invoke
from tests.support.images import edited, garbled, image, save, series
from tests.support.paths import ROOT
from tests.support.peers import dciodvfy_errors
from tests.support.running import cli

STUDY = derived_uid("tests", "study")


def result(study_uid, out="out"):
    return json.loads(Path(out, study_uid, "result.json").read_text())


def test_run_takes_a_messy_folder_with_several_studies(study, tmp_path):
    folder = tmp_path / "in"
    *_, truncated, undecodable = edited(study, folder / "a" / "b")
    truncated.write_bytes(truncated.read_bytes()[:-500])
    garbled(pydicom.dcmread(undecodable)).save_as(undecodable)
    for path in (folder / "a" / "b").glob("001*"):
        path.rename(path.with_suffix(""))
    save(series(range(0, 24, 2)), folder / "other patient")
    (folder / "notes.txt").write_text("not an image")
    (folder / "empty.dcm").touch()
    (folder / "loop").symlink_to(folder)

    done = invoke("run", folder, "--out", "out")
    assert "empty.dcm was not used: it is not a DICOM file" in done.stderr
    assert "notes.txt" not in done.output
    assert result(STUDY)["pipelines"]["subregion"]["status"] == "assessed"
    assert "truncated" in result(STUDY)["unusable_images"][str(truncated)]
    assert "cannot be decoded" in result(STUDY)["unusable_images"][str(undecodable)]
    seg = pydicom.dcmread(Path("out", STUDY, "anatomy-seg.dcm"))
    assert len(seg.SourceImageSequence) == len(study) - 2
    assert Path("out", STUDY, "report.pdf").read_bytes().startswith(b"%PDF")
    printed = " ".join(done.stdout.split())
    for statement in (
        result(STUDY)["summary"]["impression"] + result("1.2.3")["summary"]["impression"]
    ):
        assert statement["sentences"][0] in printed
    assert result("1.2.3")["pipelines"]["subregion"]["status"] == "not_assessed"
    assert [path.name for path in Path("out/1.2.3").iterdir()] == ["result.json"]


def test_the_images_decide_when_the_preferred_series_shows_no_pancreas(study, abdomen, tmp_path):
    hu, grid, _ = abdomen
    empty = write_ct_series(
        Volume.of(np.full_like(hu, -90), grid), tmp_path / "empty", "x", "TEST", "portal"
    )
    edited(empty, tmp_path / "in", StudyInstanceUID=STUDY)
    edited(study, tmp_path / "in", BodyPartExamined="CHEST")
    chosen = [
        line for line in invoke("run", "in", "--dry-run").stdout.splitlines() if " chosen  " in line
    ]
    assert len(chosen) == 3  # one for each CT pipeline
    assert '"portal"' in chosen[0]
    invoke("run", "in", "--out", "out")
    first, second = result(STUDY)["decisions"][:2]
    assert (first["chosen"], second["chosen"]) == (False, True)
    assert "no pancreas" in first["reason"]


def test_run_fails_a_study_with_two_patients_and_leaves_no_stale_results(study, tmp_path):
    edited(study, tmp_path / "in")
    invoke("run", "in", "--out", "out")
    assert Path("out", STUDY, "report.pdf").exists()
    # Of an earlier run with more findings, of an earlier release, and of the user.
    for name in ("findings-seg-2.dcm", "pdac-labels.nii.gz", "pdac-sr.dcm", "keys.dcm"):
        Path("out", STUDY, name).touch()
    save([image(0, StudyInstanceUID=STUDY)], tmp_path / "in")
    invoke("run", "in", "--out", "out", status=1)
    assert "conflicting patient identities" in result(STUDY)["pipelines"]["subregion"]["reason"]
    assert {path.name for path in Path("out", STUDY).iterdir()} == {"result.json", "keys.dcm"}


def test_run_on_nifti_returns_labels_on_the_inputs_own_grid(abdomen):
    odd = (slice(0, 80), slice(0, 229), slice(0, 329))  # frames that do not end with a byte
    hu, grid, pancreas = abdomen[0][odd], abdomen[1].crop(odd), abdomen[2][odd]
    flipped = Grid(
        grid.origins + (grid.rows - 1) * grid.row_step,
        -grid.row_step,
        grid.column_step,
        *grid.shape[1:],
    )
    nifti.write_array(hu[:, ::-1].astype(np.float32), flipped, Path("scan.nii.gz"))
    invoke("run", "scan.nii.gz", "--out", "out")
    (folder,) = Path("out").glob("*/")
    labels, labels_grid = nifti.read_array(folder / "subregion-labels.nii.gz")
    assert labels_grid.origins == pytest.approx(flipped.origins, abs=1e-3)
    assert dice(labels > 0, pancreas[:, ::-1]) > 0.8
    assert dciodvfy_errors(folder / "source" / "0001.dcm") == []


@pytest.mark.parametrize("kept", [0.6, 0.001])
@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_a_truncated_nifti_is_refused(name, kept):
    noise = np.random.default_rng(0).integers(-500, 500, (20, 30, 40), np.int16)
    nifti.write_array(noise, Grid.regular(noise.shape, np.zeros(3), np.eye(3)[::-1]), Path(name))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=name):
        nifti.read_array(Path(name))


def test_mistakes_on_the_command_line_name_their_cause(tmp_path):
    Path("config.yaml").write_text("node: {prot: 1}")
    assert "did you mean 'port'" in cli("serve", status=2).stderr
    Path("config.yaml").unlink()
    assert "nowhere does not exist" in cli("run", "nowhere", "--out", "out", status=2).stderr
    assert "no usable CT or MR images" in cli("run", tmp_path, "--out", "out", status=2).stderr
    assert "YYYY-MM-DD" in cli("log", "--since", "01/02/2024", status=2).stderr
    assert json.loads(cli("log", "--json").stdout) == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        (["--patient", "p1"], 1),
        (["--patient", "o'brien, sean"], 1),
        (["--patient", "%"], 0),
        (["--status", "Queued"], 1),
        (["--status", "not assessed"], 0),
        (["--accession", "=1+1", "--since", "20200101"], 1),
        (["--until", "2020-01-01"], 0),
        (["--pipeline", "subregion"], 0),
        (["--sender", "OTHER"], 0),
    ],
    ids=str,
)
def test_log_filters(tmp_path, options, rows):
    Log(tmp_path / "data").receive(PatientName="O'Brien^Sean", AccessionNumber="=1+1")
    assert len(json.loads(invoke("log", "--json", *options).stdout)) == rows


def test_tags_stay_text_in_the_table_and_the_csv(tmp_path):
    Log(tmp_path / "data").receive(PatientID="[/red]\x1b[2J", AccessionNumber="=cmd|x")
    assert "[/red] [2J" in invoke("log").stdout
    (row,) = csv.DictReader(invoke("log", "--csv").stdout.splitlines())
    assert (row["study_uid"], row["images"], row["accession"]) == ("1.2.3", "1", "'=cmd|x")


def test_work_that_is_asked_of_a_stopped_node_says_that_it_waits(tmp_path):
    archive = Archive(tmp_path / "site").begin()
    archive.add("1")
    assert "not running" in invoke("resend", "1", "--config", archive.config).stdout
    with archive.spool.lock():
        assert "not running" not in invoke("rerun", "1", "--config", archive.config).stdout


def test_check_calls_each_peer(node):
    assert "answers C-ECHO" in invoke("check", "--config", node.config).stdout
    node.configure(peers=[node.settings["peers"][0] | {"port": free_port()}])
    assert (
        "FAIL peer pacs: cannot connect"
        in invoke("check", "--config", node.config, status=1).stdout
    )


@pytest.mark.parametrize(
    "module", ["dicom_node.cli", "dicom_node.runtime.database", "dicom_node.service.node"]
)
def test_the_receiver_and_the_log_never_import_torch(module):
    code = f"import sys, {module}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_wheel_works_outside_the_checkout(data, tmp_path):
    checkout = ROOT
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", checkout],
        check=True,
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "--python",
            python,
            "install",
            "--no-deps",
            *Path("dist").iterdir(),
        ],
        check=True,
    )
    # Lend it the libraries; a folder named in a .pth file does not bring its editable installs.
    (libraries,) = Path("env/lib").glob("*/site-packages")
    (libraries / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    where = subprocess.check_output(
        [python, "-c", "import pipelines; print(pipelines.__file__)"], text=True
    )
    assert where.startswith(str(tmp_path))

    shutil.copytree(data / "dicom" / "three-phase-ct" / "series-103", "series")
    subprocess.run([python.with_name("pancreas-node"), "run", "series", "--out", "out"], check=True)
    (folder,) = Path("out").glob("*/")
    assert result(folder.name)["pipelines"]["subregion"]["status"] == "assessed"
    migrate = "from storage.database import Database; Database('sqlite:///log').upgrade()"
    subprocess.run([python, "-c", migrate], check=True)


def test_a_study_of_pictures_only_is_not_assessed_and_one_of_damaged_files_fails(tmp_path):
    save([image(0, ImagePositionPatient=None)], tmp_path / "picture")
    invoke("run", "picture", "--out", "out")
    assert result("1.2.3")["pipelines"]["subregion"]["status"] == "not_assessed"
    save([image(0, PixelData=b"\0\0")], tmp_path / "damaged")
    invoke("run", "damaged", "--out", "out", status=1)
    assert "truncated" in result("1.2.3")["pipelines"]["subregion"]["reason"]

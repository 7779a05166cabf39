"""Patients stay out of the node's output, and its files are its user's alone."""

import json
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pydicom
import pytest
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.demo.pacs import free_port
from pipelines.errors import InputError
from tests.support.archive import ACCESSION, NAME, PATIENT_ID, Archive
from tests.support.images import save, series
from tests.support.peers import storescu
from tests.support.running import Node

PATIENT = {"PatientName": NAME, "PatientID": PATIENT_ID, "AccessionNumber": ACCESSION}
FAMILY_NAME = NAME.partition("^")[0]
FAULTS = """
import logging, os, sqlite3, sys, threading, warnings
from sqlalchemy import create_engine, text
from dicom_node.runtime import logs
from dicom_node.runtime.child_process import ChildProcess
from dicom_node.series.files import as_bad_image

def fail(name):
    warnings.warn(name)
    with as_bad_image("a tag"):
        float(name)

def crash(name):
    warnings.warn(name)
    raise KeyError(name)

if __name__ == "__main__":
    log_format, name = sys.argv[1:]
    logs.log_as_service(log_format)
    thread = threading.Thread(target=fail, args=[name])
    thread.start()
    thread.join()
    for work in (
        lambda: ChildProcess("child").call(60, crash, name),
        lambda: create_engine("sqlite://").connect().execute(text("SELECT :a FROM x"), {"a": name}),
        lambda: open("/no/such/folder"),
    ):
        try:
            work()
        except Exception as error:
            logging.getLogger("dbos").error("two\\nlines: %s", error, exc_info=error)
    try:
        sqlite3.connect(__file__).execute("SELECT * FROM studies")
    except sqlite3.Error as error:
        logging.getLogger("dicom_node").error("%s", error)
    logging.getLogger("fpdf.output").warning("glyphs are missing: %s", name)
    logging.getLogger("dicom_node").info("%d", name)
    crash(name)
"""


def named_in(output):
    return [word for word in (FAMILY_NAME, PATIENT_ID, ACCESSION) if word in output]


def open_to_others(folder):
    paths = [folder, *folder.rglob("*")]
    assert len(paths) > 1
    return [path for path in paths if stat.S_IMODE(path.lstat().st_mode) & 0o077]


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_exception_or_warning_carries_its_text_into_the_output(log_format):
    Path("faults.py").write_text(FAULTS)
    command = [sys.executable, "faults.py", log_format, NAME]
    output = subprocess.run(command, capture_output=True, text=True).stderr
    assert not named_in(output)
    for told in (
        "ValueError",
        "KeyError",
        "in crash",
        "no such table",
        "No such file",
        "malformed",
        "not a database",
    ):
        assert told in output
    assert output.count("UserWarning") == 3 and output.count("was not caught") == 2
    if log_format == "json":
        assert len({json.loads(line)["pid"] for line in output.splitlines()}) == 2


def with_name_in(keyword, dataset):
    """As a shifted or mis-mapped field leaves it."""
    dataset[keyword] = RawDataElement(
        Tag(keyword), dataset[keyword].VR, len(NAME), NAME.encode(), 0, False, True
    )
    return dataset


def test_a_node_writes_only_json_names_no_patient_and_keeps_its_files_to_itself(tmp_path):
    peer = {"name": "pacs", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": free_port()}
    node = Node(tmp_path / "node", free_port(), [peer])
    node.configure(log_format="json", results={"send_not_assessed": True})
    (node.folder / "data" / "spool").mkdir(parents=True)
    tags = PATIENT | {"SeriesDescription": NAME, "StudyDescription": ACCESSION}
    files = save(series(range(0, 24, 2), **tags), tmp_path / "images")
    files += save(series([0], StudyInstanceUID="1.2.4", **tags), tmp_path / "images")
    files += save(series([2], StudyInstanceUID="1.2.4", PatientID="B"), tmp_path / "images")
    for number, keyword in enumerate(("PixelSpacing", "SeriesInstanceUID", "StudyInstanceUID")):
        spoiled = pydicom.dcmread(files[number])
        with_name_in(keyword, spoiled).save_as(tmp_path / f"{keyword}.dcm")
        files.append(tmp_path / f"{keyword}.dcm")
    try:
        node.start()
        storescu(node.port, files, "--no-halt", check=False)
        with socket.create_connection(("127.0.0.1", node.settings["web"]["port"])) as web:
            web.sendall(f"{NAME} {PATIENT_ID}\r\n\r\n".encode())
            web.recv(1)
        node.wait(lambda: "results wait for pacs" in node.output())
        node.process.terminate()
        node.process.wait()
    finally:
        node.kill()
    lines = [json.loads(line) for line in node.output().splitlines()]
    assert not named_in(node.output())
    assert len({line["pid"] for line in lines}) >= 2
    assert "uvicorn.error" in {line["logger"] for line in lines}
    assert node.output().count("refused image") == 3 and "held" in node.output()
    errors = CliRunner().invoke(app, ["log", "--errors", "--config", str(node.config)]).stdout
    assert FAMILY_NAME in errors  # the cause is kept, where only those with access find it
    assert open_to_others(node.folder / "data") == []


def invoke(*arguments):
    os.umask(0o022)
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output


def test_commands_close_a_loose_data_dir_and_leave_nothing_open(tmp_path):
    archive = Archive(tmp_path).begin()
    archive.add("1")
    data = archive.spool.root
    for path in (data, *data.rglob("*")):
        path.chmod(0o775 if path.is_dir() else 0o664)
    invoke("users", "add", "ann", "--role", "radiologist")
    invoke("models", "use", "bundled", "--role", "pdac")
    invoke("backup", "backup")
    invoke("restore", "backup", "--config", Archive(tmp_path / "new").config)
    for folder in (data, tmp_path / "backup", tmp_path / "new" / "data"):
        assert open_to_others(folder) == []


def test_a_data_dir_that_holds_other_things_keeps_them_as_they_are(tmp_path):
    for name in ("shared/spool/1", "shared/theirs.txt", "common/weights"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("shared/node.lock").touch()
    Path("shared/models").symlink_to("../common")
    invoke("log", "--config", Archive(tmp_path, data_dir="shared").config)
    still_open = {path.name for path in open_to_others(Path("shared"))}
    assert still_open == {"shared", "theirs.txt", "models"}
    assert len(open_to_others(Path("common"))) == 2


def test_a_users_own_data_folder_is_neither_closed_nor_refused(monkeypatch):
    Path("data/results").mkdir(parents=True)
    Path("data/results/theirs.csv").touch()
    if os.geteuid() == 0:
        os.chown("data", 54321, 54321)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    invoke("log")
    assert len(open_to_others(Path("data"))) == 3


def test_root_is_told_to_run_commands_as_the_owner_of_the_data_dir(tmp_path, monkeypatch):
    data = Archive(tmp_path).spool.root
    data.mkdir()
    if os.geteuid() == 0:
        os.chown(data, 54321, 54321)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(InputError, match="sudo -u"):
        invoke("users", "add", "ann", "--role", "radiologist")
    assert os.listdir(data) == []


def test_a_start_clears_only_the_nodes_own_files_from_incoming(tmp_path):
    spool = Archive(tmp_path).spool
    spool.prepare()
    spool.stage([b"never acknowledged"])
    (spool.root / "incoming" / "theirs.dcm").touch()
    spool.prepare()
    assert os.listdir(spool.root / "incoming") == ["theirs.dcm"]

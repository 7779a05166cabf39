"""Commands that read change nothing but the audit trail, and not the installed package."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.models import store as model_store
from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, CARD, read_card
from storage.database import REVISION, migrate
from tests.support.archive import Archive

READING = ["log", "cases list", "users list", "retention", "backup copy"]
FIGURES = {"ours, test": {"mean Dice": 0.5}}


def invoke(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def rows_of(archive):
    with closing(sqlite3.connect(archive.settings.sqlite_file)) as connection:
        return list(connection.iterdump())


@pytest.fixture
def older(tmp_path):
    archive = Archive(tmp_path)
    archive.spool.prepare()
    with archive.database.write() as session:
        migrate(session.connection(), "0006")
    return archive


@pytest.mark.parametrize("command", [*READING, "backup copy --lean"])
def test_a_command_that_reads_leaves_an_older_log_as_it_is_and_no_copy(older, command, monkeypatch):
    before, temporary = rows_of(older), Path("temporary").absolute()
    temporary.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    invoke(*command.split())
    assert rows_of(older) == before and not list(temporary.iterdir())


def test_a_command_that_would_change_an_older_log_says_what_to_run(older):
    before = rows_of(older)
    for command in ("rerun 1.1", "cases flag 1.1 --reader ann --comment why"):
        with pytest.raises(InputError, match=r"format 0006.*`pancreas-node migrate`"):
            invoke(*command.split())
    assert rows_of(older) == before


def test_migrate_opens_an_older_log_but_not_under_a_running_node(older):
    with closing(older.spool.lock()):
        for command in ("migrate", "users disable ann"):
            with pytest.raises(InputError, match="earlier release is running"):
                invoke(*command.split())
    assert older.database.revision() == "0006"
    assert REVISION in invoke("migrate")
    older.add("1.1")
    before = rows_of(older), older.files()
    assert "1.1" in invoke("log", "--json")
    for command in READING[1:]:
        invoke(*command.split())
    rows = rows_of(older)
    added = [row for row in rows if row not in before[0]]
    assert [row.split()[2] for row in added] == ['"audit"'] * 3  # log, cases list and backup
    assert ([row for row in rows if row not in added], older.files()) == before


@pytest.mark.parametrize("name", ["a%20b", "what?mode=ro", "50% #1@site"])
def test_the_log_lies_in_a_data_dir_of_any_name(tmp_path, name):
    Archive(tmp_path / "site", data_dir=name).begin().add("1.1")
    assert "1.1" in invoke("log", "--json", "--config", "site/config.yaml")
    assert {path.name for path in Path("site").iterdir()} == {name, "config.yaml"}
    assert Path("site", name, "log.sqlite").is_file()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A stand-in for the bundled models, so that a fault here spoils no real card."""
    folder = shutil.copytree(BUNDLED, tmp_path / "package")
    for module in ("dicom_node.models.store", "pipelines.models.folder", "pipelines.context"):
        monkeypatch.setattr(f"{module}.BUNDLED", folder)
    monkeypatch.setattr("pipelines.training.runs.load_cases", lambda *_: (None, []))
    monkeypatch.setattr("pipelines.training.gland.evaluate.evaluate", lambda *_: FIGURES)
    return folder


def test_figures_for_a_bundled_model_are_recorded_on_a_copy(package):
    before, card = (package / "gland" / CARD).read_bytes(), read_card(package / "gland")
    copy = f"{card.name}-{card.version}"
    assert copy in invoke("evaluate", "gland", "dataset", "--record")
    assert (package / "gland" / CARD).read_bytes() == before
    assert read_card(Path("data/models", copy)).held_out == card.held_out | FIGURES


def test_a_folder_that_is_named_is_written_in_place(package):
    invoke("evaluate", "gland", "dataset", "--record", "--model", "package/gland")
    assert read_card(package / "gland").held_out["ours, test"] == FIGURES["ours, test"]
    assert not Path("data/models").exists()


@pytest.mark.parametrize("asked_for", [None, "bundled", "cysts-t2"])
def test_a_bundled_model_is_copied_however_it_was_called(package, asked_for):
    store = model_store.ModelStore(Path("data"))
    assert store.writable(store.find(asked_for, "adpkd"), asked_for).parent == store.root

"""Commands that show a patient or change something are in the audit trail."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.cli.audit import AUDITED, EXEMPT, commands_of
from pipelines.errors import InputError
from storage import queries
from storage.database import Database
from tests.support.archive import Archive


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def trail(database):
    """The oldest first."""
    with database.read() as session:
        rows = reversed(queries.audit(session, queries.Filters()))
    return [(row["action"], row["outcome"], row["study_uid"], row["detail"]) for row in rows]


@pytest.fixture
def archive(tmp_path):
    archive = Archive(tmp_path).begin()
    archive.add("1.1")
    return archive


def test_every_command_is_audited_or_listed_as_exempt():
    commands, exempt = dict(commands_of(app)), {n for names in EXEMPT.values() for n in names}
    unlisted = [n for n in commands if n not in AUDITED and not {n, n.split()[0]} & exempt]
    assert unlisted == [], "enter them in dicom_node/cli/audit.py"
    assert not exempt & set(AUDITED)
    assert exempt <= {*commands, *(name.split()[0] for name in commands)}
    for name, rule in AUDITED.items():
        parameters = commands[name].callback.__wrapped__.__annotations__
        assert {"config", *(rule.only or ()), rule.unless or "config"} <= set(parameters), name


def test_an_entry_has_who_the_study_what_was_given_and_the_outcome(archive, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    invoke("log", "--patient", "O'Brien", "--json")
    invoke("log", "--study", " 1.1 ", "--csv")
    with pytest.raises(InputError, match="no study"):
        invoke("cancel", "9.9", "--peer", "pacs")
    invoke("users", "add", "ada", "--role", "senior", "--role", "administrator")
    invoke("users", "list")
    assert trail(archive.database) == [
        ("search log", "done", None, "as_json: True, patient: O'Brien"),
        ("search log", "done", "1.1", "as_csv: True"),
        ("cancel deliveries", "failed", "9.9", "peer: pacs"),
        ("add user", "done", None, "name: ada, roles: senior administrator"),
    ]
    with archive.database.read() as session:
        entry = queries.audit(session, queries.Filters())[0]
    assert (entry["user_name"], entry["address"]) == ("(command)", "uid 1234")


def test_a_verdict_stays_out_of_the_trail(archive):
    with pytest.raises(InputError):
        invoke("cases", "read", "9.9", "--reader", "ada", "--verdict", "SCN", "--comment", "SCN")
    assert trail(archive.database) == [("sign reading", "failed", "9.9", "reader: ada")]


def test_a_command_that_only_looks_is_not_recorded_as_a_change(archive):
    for command in (
        "merge",
        "merge A B",
        "resolve 1.1",
        "resolve 1.1 --keep 1",
        "cases read 1.1 --reader ada --preview",
    ):
        CliRunner().invoke(app, command)
    actions = [entry[0] for entry in trail(archive.database)]
    assert actions == [
        "list merges",
        "merge patients",
        "view study",
        "resolve study",
        "preview report",
    ]


def test_a_command_that_is_interrupted_is_not_recorded_as_done(archive):
    with patch("dicom_node.admin.study_actions.rerun", side_effect=KeyboardInterrupt):
        CliRunner().invoke(app, ["rerun", "1.1"])
    assert trail(archive.database) == [("rerun", "failed", "1.1", "")]


def test_nothing_is_shown_if_the_entry_cannot_be_written(archive):
    with closing(sqlite3.connect(archive.settings.sqlite_file)) as connection:
        connection.execute("DROP TABLE audit")
    done = CliRunner().invoke(app, ["log", "--json"])
    assert "the log cannot be used" in str(done.exception) and done.output == ""


def test_a_command_that_makes_the_log_is_in_it_and_no_other_makes_one():
    invoke("log")
    assert not Path("data").exists()
    invoke("users", "add", "ada", "--role", "senior")
    folder = os.fsdecode(b"copy\xe9")
    CliRunner().invoke(app, ["backup", folder])
    Path("other.yaml").write_text("data_dir: other")
    invoke("restore", folder, "--check")
    invoke("restore", folder, "--config", "other.yaml")
    here, there = (trail(Database(f"sqlite:///{name}/log.sqlite")) for name in ("data", "other"))
    assert [entry[0] for entry in here] == ["add user", "back up"]
    assert [entry[0] for entry in there] == ["add user", "back up", "restore"]

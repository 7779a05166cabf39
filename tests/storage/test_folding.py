"""A name is found as it is typed on any keyboard."""

import unicodedata
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import MetaData, Table
from typer.testing import CliRunner

from dicom_node.cli import app
from storage import queries
from storage.database import Database, migrate
from storage.folding import folded_name
from storage.tables.core import Study

FOUND_BY = {
    "Sørensen^Åse": ["sorensen", "SØRENSEN ase"],
    "Wałęsa^Łukasz": ["lukasz", "walesa, łukasz"],
    "O'Brien^Seán": ["obrien", "o'brien", "O’Brien", "o´brien", "o brien"],
    "Þórðarson^Æsa": ["thordarson aesa"],
    "Đặng^Işık": ["dang isik"],
    "Strauß": ["strauss"],
    "Иванов^Пётр": ["иванов", "ПЕТР"],
    "Ivanov^Petr": ["ivanov"],
    "Παπαδόπουλος": ["ΠΑΠΑΔΟΠΟΥΛΟΣ"],
    "王^小东": ["王", "小东"],
    "汪^明": ["汪"],  # it is also read Wang
    "김^민준": ["민준"],
    "محمد^علي": ["علي"],
}


def found(database, typed):
    with database.read() as session:
        rows = queries.studies(session, queries.Filters(patient=typed))
    return [row["patient_name"] for row in rows]


def test_each_search_finds_its_patient_and_no_other(database_url):
    database = Database(database_url or "sqlite:///log.sqlite")
    database.upgrade()
    with database.write() as session:
        for number, name in enumerate(FOUND_BY):
            session.add(Study(uid=str(number), status="sent", patient_name=name))
    for name, searches in FOUND_BY.items():
        assert [found(database, typed) for typed in searches] == [[name]] * len(searches)
    assert found(database, "’") == []
    database.engine.dispose()


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_the_names_of_an_older_log_are_folded_again(kind, request):
    postgres = kind == "postgresql" and request.getfixturevalue("shared_postgres")
    database = Database(postgres.new_database() if postgres else "sqlite:///log")
    with database.write() as session:
        migrate(session.connection(), "0010")
        add_older_study(session, patient_name="Sørensen", search_name="sørensen")
    database.upgrade()
    assert found(database, "sorensen") == ["Sørensen"]
    database.engine.dispose()


@pytest.mark.parametrize("command", ["log --patient", "cases list --search"])
def test_a_name_from_a_terminal_in_another_encoding_is_refused_with_the_cause(command):
    typed = "Müller".encode("latin-1").decode(errors="surrogateescape")
    done = CliRunner().invoke(app, [*command.split(), typed])
    assert done.exit_code == 2 and "UTF-8" in done.output


def add_older_study(session, **values):
    studies = Table("studies", MetaData(), autoload_with=session.connection())
    blanks = {str: "", int: 0, bool: False, datetime: datetime(2026, 1, 1)}
    needed = (c for c in studies.c if not c.nullable and c.server_default is None)
    session.execute(studies.insert(), {c.name: blanks[c.type.python_type] for c in needed} | values)


@given(st.text(st.characters(min_codepoint=0x20, max_codepoint=0x52F, categories=["L", "P"])))
def test_letter_case_and_composition_do_not_matter(name):
    spellings = (name.upper(), name.lower(), unicodedata.normalize("NFD", name))
    assert {folded_name(spelling) for spelling in spellings} == {folded_name(name)}

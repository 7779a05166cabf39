"""A site's table of pathology, matched to the log's studies or a cohort's."""

from datetime import date, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from dicom_node.config.settings import Settings
from dicom_node.outcomes import in_cohort, in_log
from dicom_node.outcomes.matching import StudyIndex, StudyRef
from dicom_node.outcomes.table import read_outcomes
from dicom_node.reports.spreadsheet import write_xlsx
from dicom_node.runtime.database import migrated_database
from pipelines.errors import InputError
from storage import tombstones
from storage.tables.accounts import AuditEntry
from storage.tables.core import Study
from storage.tables.priors import PatientMerge
from tests.support.commands import invoke

STUDIES = [
    StudyRef("1.1", "", "007", "000123", date(2024, 2, 1)),
    StudyRef("1.2", "", "007", "A-2", date(2024, 1, 2)),
    StudyRef("1.3", "", "P8", "A3", date(2024, 3, 25)),
    StudyRef("1.4", "", "P9", "A4", date(2024, 5, 5)),
    StudyRef("1.5", "", "P9", "A5", date(2024, 5, 5)),
    StudyRef("1.6", "", "ANONYMOUS", "", date(2024, 5, 5)),
]


def saved(text, name="table.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def read(text, day_first=None):
    truths, skipped, _ = read_outcomes(saved(text), StudyIndex(STUDIES, day_first))
    found = {study.study_uid: "; ".join(map(str, own)) for study, own in truths.items()}
    return found, {row.number: row.why for row in skipped}


def run(*arguments):
    return invoke(*arguments).output


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Accession No.", "123", "1.1"),
        ("accession", "a 2", "1.2"),
        ("Study Instance UID", "1.6", "1.6"),
        ("MRN;Date", "7;2024-01-02 00:00:00", "1.2"),
        ("patient;scan date", "p8;25.03.24", "1.3"),
        ("patient;date", "P8;March 25, 2024", "1.3"),
        ("patient;date", "P8;20240325", "1.3"),
        ("patient;surgery date", "P8;2024-06-01", "1.3"),
        ("patient", "P8", "1.3"),
        ("accession;patient;date", "S24-771;P8;3/25/2024", "1.3"),
        ("accession", "A9", "no study has this accession"),
        ("accession;patient", "A3;P9", "has another patient"),
        ("accession;patient", "A9;P8", "no accession that a study has"),
        ("study_uid;patient", "9.9;P8", "no study has this UID"),
        ("patient;date", "P8;", "it has no study_date or outcome_date"),
        ("patient;Date of surgery", "P8;2024-03-24", "no study in the 180 days"),
        ("patient;OP date", "P8;2024-03-24", "it has no study_date or outcome_date"),
        ("patient;Date of birth", "P8;1950-03-24", "1.3"),
        ("patient;Validated by;Surgical candidate", "P8;Al;yes", "1.3"),
        ("patient;date", "P8;2024-03-26", "no study on 2024-03-26"),
        ("patient;date", "P9;2024-05-05", "matches 2 studies: A4 (2024-05-05), A5"),
        ("patient;date", "anonymous;2024-05-05", "no study has this patient_id"),
        ("patient;surgery date", "P8;2024-03-24", "no study in the 180 days"),
        ("patient;surgery date", "P8;2024-12-01", "no study in the 180 days"),
    ],
)
def test_a_row_matches_one_study_or_is_listed_with_the_reason(header, cells, expected):
    found, skipped = read(f"Pathology\n\n{header};Histology\n{cells};PDAC\n")
    if expected.startswith("1."):
        assert (found, skipped) == ({expected: "solid tumour"}, {})
    else:
        assert not found and expected in skipped[4]


def test_a_date_that_may_be_read_in_two_ways_is_never_guessed():
    table = "patient,date,diagnosis\n7,01/02/2024,SCN\n"
    with pytest.raises(InputError, match=r"B2.*may mean 2024-01-02 or 2024-02-01"):
        read(table)
    assert list(read(table, day_first=True)[0]) == ["1.1"]
    assert list(read(table, day_first=False)[0]) == ["1.2"]
    assert list(read(table + "P8,03/25/2024,SCN\n")[0]) == ["1.2", "1.3"]
    with pytest.raises(InputError, match="may mean"):
        read(table + "P8,03/25/2024,SCN\nP8,25/03/2024,SCN\n")


def test_any_day_is_read_in_each_usual_spelling():
    forms = ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%d.%m.%y", "%d-%b-%y", "%B %d, %Y %H:%M"]

    @given(st.dates(date(1990, 1, 1), date(2050, 1, 1)), st.sampled_from(forms))
    def check(day, form):
        studies = StudyIndex([StudyRef("1", "", "P", "", day)], day_first=True)
        assert read_outcomes(saved(f"patient;date;diagnosis\nP;{day:{form}};SCN\n"), studies)[0]

    check()


def test_rows_that_contradict_each_other_are_all_left_out():
    found, skipped = read(
        "accession,diagnosis,grade,lesion\n"
        "A3,IPMN,low,\nA3,IPMN,high,\n"
        "A4,IPMN with high-grade dysplasia,,1\nA4,SCN,,2\n"
        "A5,normal,,\nA5,SCN,,1\n"
        "123,Neuroendocrine tumor,G2,\n123,NET,,\nA-2,pending,,\n"
    )
    assert found == {"1.4": "IPMN, malignant; SCN", "1.1": "neuroendocrine"}
    assert list(skipped) == [2, 3, 6, 7, 10] and "rows 2, 3 differ" in skipped[2]


def test_a_negative_biopsy_excludes_a_tumour_and_not_the_lesion():
    assert read("accession,diagnosis,basis\nA3,Negative,FNA\n")[0] == {"1.3": "benign"}


def test_a_lesions_number_may_have_become_a_decimal():
    table = saved("accession,diagnosis,lesion\nA3,SCN,1.0\n")
    assert read_outcomes(table, StudyIndex(STUDIES)).truths[STUDIES[2]][0].lesion == "1"


def test_columns_that_are_not_used_are_named():
    table = saved("Acc,Histology,WHO grade,lesion,Size (cm),\nA3,IPMN,high,1,2,\n")
    assert read_outcomes(table, StudyIndex(STUDIES)).unused_columns == ["WHO grade", "Size (cm)"]


def test_cells_that_cannot_be_read_refuse_the_table_together():
    with pytest.raises(InputError, match=r"B2.*'IPNM' is not one of.*A3.*rounded.*C4.*Nothing is"):
        read("accession,diagnosis,grade\nA3,IPNM,\n1.2E+11,SCN,\nA4,low-grade MCN,high\n")
    with pytest.raises(InputError, match="has no column accession or patient_id"):
        read("name,diagnosis\nAnn,SCN\n")


def test_the_log_keeps_the_surest_outcome_while_the_study_is_that_patients(
    database_url, monkeypatch
):
    if database_url:
        monkeypatch.setenv("PANCREAS_DATABASE_URL", database_url)

    def stored():
        with database.read() as session:
            return {uid: str(*own) for uid, own in in_log.stored_outcomes(session).items()}

    with migrated_database(Settings(data_dir=Path("data"), database_url=database_url)) as database:
        with database.write() as session:
            session.add_all(
                Study(uid=uid, patient_id=patient, accession=number, study_date=f"{day:%Y%m%d}")
                for uid, _, patient, number, day in STUDIES
            )
        with Path("table.xlsx").open("wb") as file:
            rows = [[7, datetime(2024, 2, 1), "MCN"], ["P8", datetime(2024, 3, 25), "SPN"]]
            write_xlsx(file, ["Patient ID", "Date", "Diagnosis"], [*rows, ["P0", None, "SCN"]])
        output = run("outcomes", "import", "table.xlsx", "--basis", "pathology")
        assert "of 2 studies; 1 row(s)" in output and "no study has this patient_id" in output
        later = saved("accession,diagnosis,basis\n123,cyst,follow up\nA3,SCN,biopsy\nA4,normal,\n")
        assert "1 state no basis" in run("outcomes", "import", later)
        assert stored() == {"1.1": "MCN", "1.3": "SCN", "1.4": "no lesion"}
        with database.write() as session:
            session.get_one(Study, "1.1").patient_id = "another"
            tombstones.purge(session, session.get_one(Study, "1.4"))
            assert in_log.outdated_outcomes(session) == 1
            assert list(session.scalars(select(AuditEntry.action))) == ["import outcomes"] * 2
        assert stored() == {"1.3": "SCN"}
        with pytest.raises(InputError, match="no row"):
            run("outcomes", "import", saved("accession,diagnosis\nA9,SCN\n"), "--replace")
        assert stored() == {"1.3": "SCN"}
        run("outcomes", "import", saved("accession,diagnosis\nA5,SCN\n"), "--replace")
        assert stored() == {"1.5": "SCN"}


def test_a_merged_patients_studies_go_by_any_of_their_ids():
    with migrated_database(Settings(data_dir=Path("data"))) as database:
        with database.write() as session:
            for number, patient in enumerate(("OLD", "MID", "KEPT", "OTHER"), 1):
                known_by = {"accession": f"A{number}", "study_date": f"2024010{number}"}
                session.add(Study(uid=f"1.{number}", patient_id=patient, **known_by))
            for old, kept in (("MID", "KEPT"), ("OLD", "MID")):
                session.add(PatientMerge(old_id=old, kept_id=kept, old=[], kept=[]))
        rows = "A1,kept,,SCN\n,OLD,2024-01-03,SPN\nA4,KEPT,,MCN\n,MID,2024-01-04,MCN\n"
        output = run("outcomes", "import", saved(f"accession,patient,date,diagnosis\n{rows}"))
        assert "of 2 studies; 2 row(s)" in output
        assert "matches 3 studies" in run(
            "outcomes", "import", saved("patient,diagnosis\nKEPT,MCN\nOTHER,MCN\n")
        )
        with database.read() as session:
            stored = {uid: str(*own) for uid, own in in_log.stored_outcomes(session).items()}
    assert stored == {"1.1": "SCN", "1.3": "SPN", "1.4": "MCN"}


def test_a_cohorts_files_go_by_their_names_even_if_two_are_identical():
    sources = ["in/a/ct.nii.gz", "in/b/ct.nii.gz", "in/=c.nii"]
    rows = "".join(f"2.25.{number},{source}\n" for number, source in enumerate(sources))
    cohort = saved(f"study_uid,source\n{rows}", "out/studies.csv").parent
    first = saved("file,diagnosis,patient\nb/ct,PDAC,=P1\nct.nii.gz,SCN,\nz/ct.nii.gz,SCN,\n")
    output = run("outcomes", "import", first, "--cohort", cohort)
    assert "matches 2 studies" in output and "no study has this source" in output
    run("outcomes", "import", saved("file,diagnosis\n=c,normal\n"), "--cohort", cohort)
    kept, _ = in_cohort.saved_outcomes(cohort, in_cohort.cohort_studies(cohort))
    assert {study.source: (str(own[0]), own[0].patient_id) for study, own in kept.items()} == {
        sources[1]: ("solid tumour", "=P1"),
        sources[2]: ("no lesion", ""),
    }


def test_a_cohort_keeps_the_surest_outcomes_even_of_studies_that_a_run_left_out():
    def after(studies, outcomes, *options):
        cohort = saved(f"study_uid,source\n{studies}", "out/studies.csv").parent
        table = saved(f"file,diagnosis,basis\n{outcomes}")
        run("outcomes", "import", table, "--cohort", cohort, *options)
        kept, others = in_cohort.saved_outcomes(cohort, in_cohort.cohort_studies(cohort))
        return {study.source: str(*own) for study, own in kept.items()}, others

    assert after("1.1,a\n", "a,high-grade MCN,biopsy") == ({"a": "MCN, malignant"}, 0)
    assert after("1.2,b\n", "b,SCN,") == ({"b": "SCN"}, 1)
    both = "1.1,a\n1.2,b\n"
    assert after(both, "a,cyst,FU\nb,SPN,") == ({"a": "MCN, malignant", "b": "SPN"}, 0)
    assert after(both, "a,SCN,surgery") == ({"a": "SCN", "b": "SPN"}, 0)
    assert after(both, "b,MCN,", "--replace") == ({"b": "MCN"}, 0)

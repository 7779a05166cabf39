"""Priors follow a merge of two patient IDs, its undoing, and the rejection of a prior."""

import pytest
import yaml
from sqlalchemy import select

from dicom_node.admin import withdrawals
from dicom_node.priors.patients import find_other_studies, find_other_study
from pipelines.errors import InputError
from storage import queries, tombstones
from storage.rejection_notes import RejectionReason
from storage.tables.core import Study
from storage.tables.priors import PatientMerge
from tests.support.clinic import Clinic, scan_of
from tests.support.commands import invoke

OLD, NEW = "1.1", "1.2"
MAIDEN = {"PatientID": "P0", "PatientName": "Maiden^One"}


@pytest.fixture
def clinic(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"data_dir": "data"}))
    return Clinic(tmp_path / "data")


def merge(*arguments):
    return invoke("merge", *arguments).stdout


def log_only(clinic, **patients):
    """One image of a study for each, by the last part of its UID."""
    for name, (patient_id, patient_name) in patients.items():
        who = {"PatientID": patient_id, "PatientName": patient_name}
        clinic.spool_images(scan_of(f"1.{name[1:]}", "20200101", 0, count=1, **who))
    clinic.intake.catch_up()


def others(clinic, uid):
    with clinic.database.read() as session:
        asked = clinic.settings, session, session.get_one(Study, uid)
        found, every = find_other_studies(*asked), session.scalars(select(Study.uid)).all()
        assert {find_other_study(*asked, other) for other in every} - {None} == set(found.same)
        return sorted(study.uid for study in found.same)


@pytest.mark.slow
def test_growth_follows_a_merge_and_goes_when_it_is_undone(clinic):
    clinic.send(scan_of(OLD, "20200101", 15, **MAIDEN), scan_of(NEW, "20201231", 20))
    assert clinic.study(NEW).rate is None
    with pytest.raises(InputError, match=r"Maiden\^One and P1 / Test\^One; .* --confirm"):
        merge("P0", "P1")
    merge("P0", " P1 ", "--confirm")
    assert clinic.settle().study(NEW).rate == pytest.approx(5, abs=0.1)
    assert "Maiden^One" in merge() and "P0 was merged into P1" in clinic.study(OLD).events

    merge("P1", "P0", "--undo")
    study = clinic.settle().study(NEW)
    assert (study.rate, study.versions) == (None, [1, 2, 3]) and "Maiden" not in merge()


@pytest.mark.slow
@pytest.mark.parametrize("reason", [RejectionReason.QUALITY, RejectionReason.PATIENT_SAFETY])
def test_a_later_study_is_reported_again_without_a_prior_that_was_rejected(clinic, reason):
    clinic.send(scan_of(OLD, "20200101", 15)).send(scan_of(NEW, "20201231", 20))
    assert clinic.study(NEW).rate == pytest.approx(5, abs=0.1)
    with clinic.database.write() as session:
        old = session.get_one(Study, OLD)
        withdrawals.withdraw(clinic.settings, session, old, reason, (), "Al")
    study = clinic.settle().study(NEW)
    assert (study.rate, study.versions) == (None, [1, 2]) and others(clinic, NEW) == []
    assert clinic.study(OLD).versions == [1]


def test_a_merge_joins_two_patients_and_nobody_else_with_their_ids(clinic):
    log_only(
        clinic,
        s1=("A", "Unknown"),
        s2=("B", "Maiden^One"),
        s3=("B", "Someone^Else"),
        s4=("C", "Test^One"),
    )
    for arguments, cause in (
        (("A",), "give two patient IDs"),
        (("A", "A"), "one patient already"),
        (("anonymous", "A"), "identifies nobody"),
        (("X", "Y"), "no study of X or of Y"),
        (("A", "Y"), "no study of Y; .* --confirm"),
        (("A", "B"), r"several patients have the ID B.*Someone\^Else in study 1.3"),
        (("A", "B", "--undo"), "not merged"),
    ):
        with pytest.raises(InputError, match=cause):
            merge(*arguments)
    merge("A", "B", "--study", "1.2", "--confirm")
    merge("B", "C", "--study", "1.2", "--confirm")
    assert [others(clinic, f"1.{n}") for n in (1, 3, 4)] == [["1.2", "1.4"], [], ["1.1", "1.2"]]
    for arguments, cause in ((("C", "A"), "one patient already"), (("A", "D"), "merged into B")):
        with pytest.raises(InputError, match=cause):
            merge(*arguments, "--confirm")

    for number in (2, 1, 3, 4):  # a merge has names, so it goes with the patient's last study
        assert len(clinic.all(select(PatientMerge))) == 2
        with clinic.database.write() as session:
            tombstones.purge(session, session.get_one(Study, f"1.{number}"))
    assert clinic.all(select(PatientMerge)) == []


def test_a_search_by_patient_id_follows_merges_until_they_are_undone(clinic):
    def found(patient):
        with clinic.database.read() as session:
            rows = queries.studies(session, queries.Filters(patient=patient))
        return sorted(row["patient_id"] for row in rows)

    log_only(clinic, **{f"s{n}": (f"P{n}", "Test^One") for n in (1, 2, 3, 4)})
    merge("P1", "P2")
    merge("P2", "P3")
    assert found(" p1 ") == found("P3") == ["P1", "P2", "P3"] and found("P4") == ["P4"]
    merge("P1", "P2", "--undo")
    assert (found("P1"), found("P3")) == (["P1"], ["P2", "P3"])

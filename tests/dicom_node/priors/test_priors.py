"""Priors in the log: which count, when a report is revised, and the switch for migrations."""

import shutil
from datetime import timedelta

import pytest
from sqlalchemy import event, select, update

from dicom_node.admin import study_actions
from dicom_node.config.settings import Settings
from dicom_node.priors.groups import PeerGroups
from dicom_node.priors.history import history_of
from dicom_node.priors.review import review
from dicom_node.triage.machine import ReadingRole
from storage.tables.core import Study, now
from storage.tables.priors import Fetch, FetchKind, FetchState
from tests.support.cases import ANN, BOB, INDETERMINATE, SUE
from tests.support.clinic import PACS, Clinic, scan_of

OLD, NEW, IPMN = "1.1", "1.2", "IPMN, precancerous"


def old(mm=15, **tags):
    return scan_of(OLD, "20200101", mm, **tags)


def new(mm=20, **tags):
    return scan_of(NEW, "20201231", mm, **tags)


def change(clinic, uid, **values):
    with clinic.database.write() as session:
        session.execute(update(Study).filter_by(uid=uid).values(**values))


def remove_files(clinic, uid):
    shutil.rmtree(clinic.spool.study_folder(uid))
    shutil.rmtree(clinic.spool.root / "results" / uid)
    change(clinic, uid, images_removed=now())


def test_growth_needs_only_the_log_and_asks_for_a_second_reader(tmp_path, database_url):
    clinic = Clinic(tmp_path, database_url=database_url).send(old())
    remove_files(clinic, OLD)
    earlier, later = clinic.send(new()).study(OLD), clinic.study(NEW)
    assert (later.rate, later.versions, later.case.readings_needed) == (5.0, [1], 2)
    assert later.case.assignment["floors"] == ["a cyst grows by 2.5 mm a year or more"]
    assert (earlier.growth, earlier.runs, earlier.case.readings_needed) == (None, 1, 1)
    clinic.database.engine.dispose()


@pytest.mark.parametrize(
    ("then", "today", "prior_mm"),
    [
        ("indeterminate", "solid", 15),
        ("indeterminate", "cystic", 15),
        ("indeterminate", "indeterminate", 15),
        ("solid", "indeterminate", 15),
        ("cystic", "indeterminate", 15),
        ("solid", "cystic", None),
    ],
)
def test_a_lesion_that_is_indeterminate_on_one_date_keeps_its_prior(
    tmp_path, then, today, prior_mm
):
    study = Clinic(tmp_path).send(new(kind=today)).send(old(kind=then)).study(NEW)
    assert (study.growth.prior_size_mm, study.versions) == (prior_mm, [1, 2])


def test_an_earlier_indeterminate_lesion_is_offered_to_every_kind_as_it_was_read(tmp_path):
    def offered():
        with clinic.database.read() as session:
            priors = history_of(clinic.settings, session, session.get_one(Study, NEW)).priors
        assert set(priors) == {"solid", "cystic", "indeterminate"}
        return [
            (e.read_mm, e.exclusion_reason) for (prior,) in priors.values() for e in prior.lesions
        ]

    clinic = Clinic(tmp_path).send(old(kind="indeterminate")).send(new(0))
    for reader in (ANN, BOB):
        clinic.read(OLD, reader, "SCN", label=INDETERMINATE, long_axis_mm=12)
    assert offered() == [(12, "")] * 3
    clinic.read(OLD, ANN, "no lesion", ReadingRole.CORRECTION, INDETERMINATE)
    clinic.read(OLD, SUE, "no lesion", ReadingRole.ARBITRATION, INDETERMINATE)
    assert offered() == [(None, "was rejected by its readers")] * 3


def test_a_study_with_an_indeterminate_lesion_asks_the_pacs_for_priors(tmp_path, monkeypatch):
    monkeypatch.setattr("dicom_node.network.scu.query_retrieve.find_studies", lambda *_: [])
    clinic = Clinic(tmp_path, [PACS | {"retrieve": "get"}]).send(old(0))
    assert clinic.send(new(kind="indeterminate")).all(select(Fetch.for_study_uid)) == [NEW]


def test_sizes_without_a_rate_are_reported_once(tmp_path):
    clinic = Clinic(tmp_path).send(old())
    clinic.spool_images(new(-20))
    for _ in range(3):
        clinic.step()
    study = clinic.study(NEW)
    assert (study.runs, study.growth.prior_size_mm, study.rate) == (1, 15, None)


def test_a_revision_that_never_gives_what_was_expected_ends_with_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("dicom_node.priors.review.MAX_REVISIONS_A_DAY", 1)
    monkeypatch.setattr("dicom_node.service.analysis_job.history_of", lambda *_: None)
    study = Clinic(tmp_path).send(old(), new()).study(NEW)
    assert study.versions == [1, 2] and "is out of date" in study.events


def test_no_study_counts_that_is_decades_old_or_has_a_placeholder_for_its_patient(tmp_path):
    clinic = Clinic(tmp_path).send(scan_of("1.0", "19800101", 15), new())
    clinic.send(*(scan_of(f"2.{n}", f"202{n}0101", 15, PatientID="ANONYMOUS") for n in (0, 1)))
    assert [(s.runs, s.growth) for s in map(clinic.study, (NEW, "2.1"))] == [(1, None)] * 2


def test_a_late_prior_makes_one_new_version_only_if_it_changes_the_report(tmp_path):
    elsewhere = PACS | {"name": "other", "ae_title": "OTHER"}
    clinic = Clinic(tmp_path, [PACS, elsewhere]).send(new()).read(NEW, ANN, IPMN)
    clinic.send(scan_of("1.3", "20200601", 9, PatientName="Test^Two"))
    clinic.send(scan_of("1.4", "20200601", 9), sender="OTHER")
    clinic.send(scan_of("1.5", "20201231", 9))
    study = clinic.study(NEW)
    assert (study.runs, study.case.state) == (1, "closed")
    assert "study 1.3 is not compared with it: its patient's name differs" in study.events

    study = clinic.send(old(), scan_of("1.6", "20190101", 10)).study(NEW)
    assert (study.versions, study.rate, study.case.state) == ([1, 2], 5.0, "open")
    assert clinic.send(scan_of("1.7", "20180101", 5)).study(NEW).runs == 2
    study = clinic.send(scan_of(NEW, "20201231", 20, count=1, SeriesInstanceUID="7")).study(NEW)
    assert (study.runs, study.versions) == (3, [1, 2])


def test_a_prior_without_the_cyst_is_named_but_reopens_no_case(tmp_path):
    study = Clinic(tmp_path).send(new()).read(NEW, ANN, IPMN).send(old(0)).study(NEW)
    assert (study.versions, study.case.state) == ([1, 2], "closed")
    assert "need not be new" in str(study.growth)


def test_a_priors_readers_count_but_a_blind_reading_does_not(tmp_path):
    clinic = Clinic(tmp_path).send(scan_of("1.0", "20190101", 10)).send(old()).send(new())
    assert clinic.read(OLD, ANN, "no lesion").study(NEW).versions == [1]
    study = clinic.read(OLD, BOB, IPMN).study(NEW)
    assert (study.versions, study.growth.prior_study_uid) == ([1, 2], "1.0")
    study = clinic.read(OLD, SUE, IPMN, ReadingRole.ARBITRATION, long_axis_mm=12).study(NEW)
    assert (study.rate, study.growth.prior_study_uid) == (5.0, "1.0")  # measured the same way
    study = clinic.read(OLD, SUE, "no lesion", ReadingRole.CORRECTION).study(NEW)
    assert study.growth.prior_study_uid == "1.0"


def test_a_reading_of_a_replaced_version_stays_blind_unless_it_was_signed(tmp_path):
    clinic = Clinic(tmp_path).send(old()).send(new()).read(OLD, ANN, "no lesion")
    assert clinic.send(old(16)).study(NEW).rate == 4.0
    clinic.read(OLD, ANN, "no lesion").read(OLD, BOB, "no lesion")
    assert "disputed" in str(clinic.send(old(17)).study(NEW).growth)


@pytest.mark.parametrize("count", [1, 12], ids=["held", "given to another patient"])
def test_growth_is_withdrawn_if_the_prior_proves_to_be_anothers(tmp_path, count):
    clinic = Clinic(tmp_path).send(old()).send(new())
    change(clinic, NEW, last_received=now() - timedelta(days=90))
    study = clinic.send(old(count=count, PatientID="P2")).study(NEW)
    assert (study.versions, study.growth) == ([1, 2], None)


def test_an_old_report_is_not_reopened_and_one_without_images_is_said_to_be_wrong(tmp_path):
    clinic = Clinic(tmp_path).send(new())
    change(clinic, NEW, last_received=now() - timedelta(days=31))
    assert clinic.send(old()).study(NEW).runs == 1
    clinic.send(scan_of("1.3", "20220101", 25))
    remove_files(clinic, "1.3")
    study = clinic.send(new(PatientID="P2")).study("1.3")
    assert study.runs == 1 and study.events.count("is out of date") == 1


def test_a_migration_files_old_studies_and_analyses_only_those_that_are_needed(tmp_path):
    clinic = Clinic(tmp_path, priors={"file_older_than_days": 90, "most_studies": 1})
    today, ago = now().date(), {"1.1": 365, "1.3": 800}
    filed = [scan_of(uid, f"{today - timedelta(days):%Y%m%d}", 15) for uid, days in ago.items()]
    clinic.send(*filed, scan_of("1.4", "", 0), scan_of("1.5", f"{today:%Y%m%d}", 0))
    assert {(s.status, s.runs, s.case) for s in map(clinic.study, ago)} == {("prior", 0, None)}
    undated = clinic.study("1.4")
    assert undated.case and "StudyDate is missing or unreadable" in undated.events

    assert clinic.send(scan_of(NEW, f"{today:%Y%m%d}", 20)).study(NEW).rate == 5.0
    needed, spare = map(clinic.study, ago)
    assert (needed.status, needed.runs, needed.objects, needed.case) == ("prior", 1, 0, None)
    assert spare.runs == 0 and not list(clinic.spool.root.glob("results/1.1/*"))

    with clinic.database.write() as session:
        study_actions.rerun(session, session.get_one(Study, "1.1"), "test")
    promoted = clinic.settle().study("1.1")
    assert (promoted.status, promoted.case.state) == ("sending", "open")
    assert promoted.growth.prior_study_uid == "1.3"
    assert clinic.study(NEW).versions == [1, 2]


def test_the_switch_is_off_by_default_and_never_files_what_was_reported(tmp_path):
    assert Clinic(tmp_path).send(old()).study(OLD).case
    clinic = Clinic(tmp_path, priors={"file_older_than_days": 90})
    assert clinic.send(old(16)).study(OLD).case.version == 2


def peers_with(**results_to):
    return [
        PACS | {"name": name, "ae_title": name.upper(), "results_to": names.split()}
        for name, names in results_to.items()
    ]


@pytest.mark.parametrize(
    "results_to, groups",
    [
        ({"a": "", "b": "", "ct": "a", "vna": "a"}, ["a ct vna"]),
        ({"a": "a lab", "ct": "a", "mr": "lab a", "lab": ""}, ["a ct mr", "a lab", "mr lab"]),
        ({"a": "a b", "b": "a b"}, ["a b"]),
        ({"a": "a lab", "b": "lab b", "ct": "lab a", "mr": "b lab", "lab": ""}, ["a ct", "b mr"]),
        ({"a": "a lab", "b": "lab", "lab": ""}, ["a lab", "b lab"]),
        (
            {"a": "", "b": "", "ct": "a lab", "mr": "b lab", "lab": ""},
            ["a ct", "b mr", "ct lab", "mr lab"],
        ),
    ],
)
def test_peers_are_joined_by_their_pacs_and_not_by_an_archive_that_gets_copies(results_to, groups):
    found = PeerGroups(Settings(peers=peers_with(**results_to)))
    for one in results_to:
        for other in results_to:
            is_joined = one == other or any({one, other} <= set(g.split()) for g in groups)
            assert found.connects({one.upper()}, {other.upper()}) == is_joined, (one, other)


def test_two_hospitals_that_copy_to_one_archive_keep_their_patients_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("dicom_node.network.scu.query_retrieve.find_studies", lambda *_: [])
    peers = [peer | {"retrieve": "get"} for peer in peers_with(a="a lab", b="b lab", lab="")]
    clinic = Clinic(tmp_path, peers).send(old(), sender="A").send(new(), sender="B")
    assert clinic.study(NEW).growth is None
    assert clinic.all(select(Fetch.peer).filter_by(for_study_uid=NEW)) == ["b"]
    assert clinic.send(scan_of("1.3", "20191231", 17), sender="B").study(NEW).rate == 3.0


@pytest.mark.parametrize("modality, is_prior", [("CT", True), ("MR", False)])
def test_a_study_stays_a_prior_when_more_comes_unless_the_fetch_brought_nothing(
    tmp_path, modality, is_prior
):
    clinic, then = Clinic(tmp_path), now() - timedelta(days=3)
    with clinic.database.write() as session:
        ended = {"state": FetchState.DONE, "attempts": 1, "tried": then, "finished": then}
        session.add(
            Fetch(peer="pacs", kind=FetchKind.IMAGES, wanted=OLD, for_study_uid=NEW, **ended)
        )
    clinic.send(old(Modality=modality)).send(new())
    clinic.send(old(count=1, SeriesInstanceUID="7", Modality=modality))
    assert clinic.all(select(Study.is_prior).filter_by(uid=OLD)) == [is_prior]
    assert ("stays a prior" in clinic.study(OLD).events) == is_prior


def test_a_reviews_queries_grow_only_as_a_patients_studies_do(tmp_path):
    clinic, statements, counts = Clinic(tmp_path), [], []
    event.listen(clinic.database.engine, "before_cursor_execute", lambda *a: statements.append(a))
    for years in (range(2), range(2, 4), range(4, 6)):
        for n in years:  # two patients with one ID, so that each study declines half of the rest
            clinic.send(scan_of(f"3.{n}", f"201{n}0101", 15, PatientName=f"Test^{'AB'[n % 2]}"))
        (patient_id,) = clinic.all(select(Study.patient_id).distinct())
        statements.clear()
        with clinic.database.write() as session:
            review(clinic.settings, session, patient_id)
        counts.append(len(statements))
    assert counts[2] - counts[1] <= counts[1] - counts[0] <= 2 * 12

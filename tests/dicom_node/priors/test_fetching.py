"""Fetching from Orthanc, by C-MOVE and C-GET: priors, and what a command asks for."""

import logging
import socket
from contextlib import closing
from datetime import timedelta
from unittest.mock import Mock

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import JPEG2000
from sqlalchemy import select, update

from dicom_node.admin import patient_merges, study_actions
from dicom_node.network.errors import AssociationAborted
from dicom_node.network.scp.server import Receiver
from dicom_node.network.scu import query_retrieve
from dicom_node.priors import fetcher
from dicom_node.series import limits
from pipelines.errors import InputError
from storage.tables.core import Study, now
from storage.tables.priors import Fetch, FetchKind
from tests.support.clinic import PACS, Clinic, scan_of
from tests.support.images import save
from tests.support.peers import Orthanc, storescu, wait_for

WHO = {"PatientID": "Pé1", "IssuerOfPatientID": "NORTH", "SpecificCharacterSet": "ISO_IR 192"}
OLD, NEW = "1.1", "1.2"
ARCHIVE = {
    OLD: ("20200101", 15, {"AccessionNumber": "A1", "StudyDescription": "CT Abdomen"}),
    "1.3": ("20200601", 0, {"StudyDescription": "CT Head", "AccessionNumber": "a1"}),
    "1.4": ("20200701", 9, {"PatientName": "Other^Person", "AccessionNumber": "TWICE"}),
    "1.5": ("20200701", 9, {"IssuerOfPatientID": "SOUTH", "AccessionNumber": "TWICE"}),
    "1.6": ("20210701", 9, {"StudyDescription": "Abdomen, but later"}),
    "1.7": ("20010101", 9, {"StudyDescription": "Abdomen, long ago"}),
    "1.8": ("20200801", 9, {"Modality": "US", "StudyDescription": "Abdomen"}),
}


def archived(uid, **changes):
    day, mm, tags = ARCHIVE[uid]
    return scan_of(uid, day, mm, **WHO | tags | changes)


def new(mm=20, **tags):
    return scan_of(NEW, "20201231", mm, **WHO | tags)


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pacs")
    peer = Orthanc(folder / "orthanc")
    peer.start()
    for uid in ARCHIVE:
        peer.upload(save(archived(uid)[: 12 if uid == OLD else 1], folder / uid))
    yield peer
    peer.stop()


@pytest.fixture
def clinic_with(tmp_path, pacs):
    receivers = []

    def start(retrieve, *more_peers, **priors):
        peers = [*more_peers, pacs.as_peer() | {"retrieve": retrieve}]
        node, priors = {"port": pacs.node_port}, {"most_studies": 1} | priors
        clinic = Clinic(tmp_path / "data", peers, node=node, priors=priors)
        if not receivers:
            receivers.append(Receiver(clinic.settings, clinic.spool, clinic.intake))
            receivers[0].start()
        return clinic

    yield start
    receivers[0].stop()


def edit_fetches(clinic, **values):
    with clinic.database.write() as session:
        session.execute(update(Fetch).filter_by(kind=FetchKind.IMAGES).values(**values))


def ask(clinic, kind, wanted):
    with clinic.database.write() as session:
        session.add(search := Fetch(peer="pacs", kind=kind, wanted=wanted))
    (ended,) = clinic.settle().all(select(Fetch).filter_by(id=search.id))
    return ended


@pytest.mark.parametrize("retrieve", ["move", "get"])
def test_a_prior_is_fetched_and_compared_but_not_reported_on(clinic_with, pacs, caplog, retrieve):
    caplog.set_level(logging.INFO)
    clinic = clinic_with(retrieve).send(new())
    study, prior = clinic.study(NEW), clinic.study(OLD)
    assert (study.versions, study.rate) == ([1, 2], 5.0)
    assert (prior.status, prior.runs, prior.objects, prior.case) == ("prior", 1, 0, None)
    assert sorted(clinic.spool.study_uids()) == [OLD, NEW]
    assert [f.for_study_uid for f in clinic.all(select(Fetch))] == [NEW, NEW]
    assert "study 1.4 is not fetched for it: its patient's name differs" in study.events
    assert "study 1.5 is not fetched for it: the issuer" in study.events
    assert not [word for word in ("Pé1", "Other", "Test^", "TWICE") if word in caplog.text]

    files = sorted(clinic.spool.study_folder(OLD).iterdir())
    storescu(pacs.node_port, files)  # a forwarding rule's echo
    assert "stays a prior" in clinic.settle().study(OLD).events
    edit_fetches(clinic, tried=now() - timedelta(days=2), finished=now() - timedelta(days=2))
    storescu(pacs.node_port, files)
    late = clinic.settle().study(OLD)
    assert (late.status, late.objects, late.case) == ("prior", 0, None)
    with clinic.database.write() as session:
        study_actions.rerun(session, session.get_one(Study, OLD), "test")
    promoted = clinic.settle().study(OLD)
    assert (promoted.status, promoted.versions, promoted.case.state) == ("sending", [1], "open")
    assert clinic.study(NEW).versions == [1, 2]


@pytest.mark.parametrize("retrieve", ["move", "get"])
def test_part_of_a_prior_is_never_measured_and_a_retry_completes_it(
    clinic_with, monkeypatch, retrieve
):
    monkeypatch.setattr(fetcher, "PRIOR_WAITS_SECONDS", (3600, 3600))
    clinic = clinic_with(retrieve)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_STUDY_IMAGES", 11)
        prior = clinic.send(new(count=11)).study(OLD)
    assert (prior.status, prior.runs) == ("prior", 0) and "only part" in prior.reason
    assert "failed, and will be tried again" in clinic.study(NEW).events
    with pytest.raises(InputError, match="only part"), clinic.database.write() as session:
        study_actions.rerun(session, session.get_one(Study, OLD), "test")
    edit_fetches(clinic, due=now())
    assert clinic.settle().study(NEW).rate == 5.0


def test_a_study_that_is_sent_between_two_attempts_to_fetch_it_is_ordinary_work(
    clinic_with, monkeypatch
):
    monkeypatch.setattr(fetcher, "PRIOR_WAITS_SECONDS", (6 * 3600,))
    monkeypatch.setattr(
        query_retrieve, "retrieve", Mock(side_effect=AssociationAborted("it broke off"))
    )
    clinic = clinic_with("move").send(new())
    (waiting,) = clinic.all(select(Fetch).filter_by(kind=FetchKind.IMAGES, state="pending"))
    edit_fetches(clinic, tried=waiting.tried - timedelta(hours=2))
    assert clinic.send(archived(OLD)).study(OLD).case and clinic.study(NEW).rate == 5.0


def test_priors_are_sought_again_once_the_patients_name_is_corrected(clinic_with):
    clinic = clinic_with("get").send(new(PatientName="Trauma^Alpha"))
    assert clinic.study(OLD) is None
    assert clinic.send(new()).study(NEW).rate == 5.0


def test_a_prior_stays_one_if_the_node_dies_while_it_comes(clinic_with, monkeypatch):
    clinic, retrieve = clinic_with("get"), query_retrieve.retrieve

    def cut_off(*arguments):
        retrieve(*arguments)
        raise SystemExit  # ends the thread with nothing recorded, and the images not yet logged

    with monkeypatch.context() as patch:
        patch.setattr(query_retrieve, "retrieve", cut_off)
        patch.setattr("threading.excepthook", lambda _: None)
        clinic.spool_images(new())
        clinic.analyse()
        wait_for(lambda: clinic.fetcher.step() or len(clinic.spool.images(OLD)) == 12)
        clinic.fetcher.threads.join()
    assert clinic.study(OLD) is None
    restarted = clinic_with("get")
    restarted.intake.reconcile()
    restarted.analyse()
    assert (restarted.study(OLD).status, restarted.study(OLD).runs) == ("prior", 0)
    assert restarted.settle().study(NEW).rate == 5.0 and restarted.study(OLD).case is None


def test_the_images_that_come_are_checked_whatever_the_pacs_listed(clinic_with, monkeypatch):
    clinic, find = clinic_with("get"), query_retrieve.find_studies

    def from_a_merged_index(*arguments):
        listed = {each.uid: each for each in find(*arguments)}
        return [listed["1.4"]._replace(identity=listed[OLD].identity)]

    monkeypatch.setattr(query_retrieve, "find_studies", from_a_merged_index)
    study = clinic.send(new()).study(NEW)
    assert "study 1.4 is not compared with it: its patient's name differs" in study.events
    assert (study.runs, clinic.study("1.4").runs) == (1, 0)


def test_nothing_is_fetched_needlessly_or_for_an_id_that_could_match_others(clinic_with):
    clinic = clinic_with("move").send(new(0))
    assert not clinic.all(select(Fetch))
    assert "would match others too" in clinic.send(new(PatientID="P*")).study(NEW).events
    clinic.send(archived(OLD)).send(new())
    assert not clinic.all(select(Fetch).filter_by(kind=FetchKind.IMAGES))
    assert clinic.study(OLD).case and clinic.study(NEW).rate == 5.0


def test_a_silent_peer_holds_up_no_result_or_other_peer_and_ends_visibly(clinic_with, monkeypatch):
    monkeypatch.setattr(fetcher, "PRIOR_WAITS_SECONDS", (0,))
    monkeypatch.setattr("dicom_node.network.scu.association.ACCEPT_SECONDS", 120)
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        port = silent.getsockname()[1]
        archive = {"name": "vna", "ae_title": "VNA", "port": port, "results_to": ["pacs"]}
        clinic = clinic_with("get", PACS | archive | {"retrieve": "get"})
        clinic.spool_images(new())
        clinic.analyse()
        assert clinic.study(NEW).versions == [1]
        wait_for(lambda: clinic.fetcher.step() or len(clinic.spool.images(OLD)) == 12)
        assert clinic.all(select(Fetch.message).filter_by(peer="vna")) == [""]
    study = clinic.settle().study(NEW)
    assert study.rate == 5.0 and "searching vna for priors, failed: cannot connect" in study.events


def test_a_study_that_is_asked_for_is_ordinary_work_unless_it_is_in_doubt(clinic_with):
    clinic = clinic_with("move")
    assert "several patients" in ask(clinic, FetchKind.ACCESSION, "TWICE").message
    assert "no such study" in ask(clinic, FetchKind.ACCESSION, "A2").message
    assert "no CT or MR" in ask(clinic, FetchKind.STUDY, "1.8").message
    assert not clinic.spool.study_uids()
    assert ask(clinic, FetchKind.ACCESSION, "A1").message == "1 listed, 1 to fetch"
    study = clinic.study(OLD)
    assert (study.status, study.versions, study.case.state) == ("sending", [1], "open")
    ask(clinic, FetchKind.STUDY, OLD)
    assert clinic.study(OLD).runs == 1


def test_a_filed_prior_survives_a_failed_command_and_is_reported_on_after_a_good_one(
    clinic_with, monkeypatch
):
    monkeypatch.setattr(fetcher, "COMMAND_WAITS_SECONDS", ())
    clinic = clinic_with("move", file_older_than_days=90, oldest_years=100).send(archived(OLD))
    with monkeypatch.context() as patch:
        patch.setattr(
            query_retrieve, "retrieve", Mock(side_effect=AssociationAborted("it broke off"))
        )
        ask(clinic, FetchKind.STUDY, OLD)
    assert "by command, failed: it broke off" in clinic.study(OLD).events
    assert clinic.send(scan_of(NEW, f"{now():%Y%m%d}", 20, **WHO)).study(NEW).growth
    assert clinic.study(OLD).case is None
    ask(clinic, FetchKind.STUDY, OLD)
    assert clinic.study(OLD).case.version == 1


@pytest.mark.parametrize(
    "ours, theirs", [({}, {"issuer": ""}), ({"PatientName": "Test^One^J"}, {})]
)
def test_an_empty_issuer_in_the_index_or_a_middle_initial_loses_no_prior(
    clinic_with, monkeypatch, ours, theirs
):
    find = query_retrieve.find_studies

    def as_indexed(*arguments):
        (listed,) = (each for each in find(*arguments) if each.uid == OLD)
        return [listed._replace(identity=listed.identity._replace(**theirs))]

    monkeypatch.setattr(query_retrieve, "find_studies", as_indexed)
    assert clinic_with("get").send(new(**ours)).study(NEW).rate == 5.0


def test_c_get_brings_a_prior_that_is_held_in_jpeg_2000(clinic_with, pacs, tmp_path):
    images = scan_of("2.1", "20200101", 15, PatientID="J2K")
    for image in images:
        pixels = np.full((32, 40), 15, np.int16)  # the encoder takes no smaller image
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        image.compress(JPEG2000, j2k_cr=[1], generate_instance_uid=False)
    pacs.upload(save(images, tmp_path / "held"))
    clinic = clinic_with("get").send(scan_of("2.2", "20201231", 20, PatientID="J2K"))
    files = clinic.spool.study_folder("2.1").iterdir()
    assert [dcmread(file).file_meta.TransferSyntaxUID for file in files] == [JPEG2000] * 12
    assert clinic.study("2.2").rate == 5.0


@pytest.mark.slow
def test_after_a_merge_the_pacs_is_searched_under_the_old_id_too(clinic_with):
    clinic = clinic_with("move").send(new(PatientID="P2"))
    assert clinic.study(NEW).rate is None
    with clinic.database.write() as session:
        patient_merges.merge(session, WHO["PatientID"], "P2", "Al", confirmed=True)
    study = clinic.settle().study(NEW)
    assert study.rate == 5.0 and "study 1.4 is not fetched for it" in study.events

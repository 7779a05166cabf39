import fcntl
import os
import threading
from datetime import timedelta

import pytest
from sqlalchemy import select

from dicom_node.config.settings import Settings
from dicom_node.network.scp.incoming import InstanceMetadata
from dicom_node.network.scp.storage import StorageScp
from dicom_node.service import intake as intake_module
from dicom_node.service.intake import Intake
from storage.database import Database
from storage.spool import Spool
from storage.tables.core import Event, Study, now
from tests.support.callers import encoded
from tests.support.images import image, series


class Receiving:
    def __init__(self, folder):
        self.spool = Spool(folder)
        self.spool.prepare()
        self.database = Database(f"sqlite:///{folder}/log.sqlite")
        self.database.upgrade()
        self.restart()

    def restart(self, quiet_seconds=0):
        self.intake = Intake(self.spool, self.database, quiet_seconds)
        self.store = StorageScp(Settings(), self.spool, self.intake)
        self.intake.reconcile()

    def send(self, *datasets):
        for dataset in datasets:
            uids = (
                dataset.SOPClassUID,
                dataset.SOPInstanceUID,
                dataset.file_meta.TransferSyntaxUID,
            )
            instance = self.store.open(InstanceMetadata("PACS", "PANCREAS", *uids))
            instance.write(encoded(dataset))
            assert self.store.store(instance).code == 0

    def logged(self):
        self.intake.catch_up()
        with self.database.read() as session:
            return {s.uid: (s.images, s.status, s.sender) for s in session.scalars(select(Study))}

    def age(self):
        os.utime(self.spool.study_folder("1.2.3"), (0, 0))


@pytest.fixture
def receiving(tmp_path):
    node = Receiving(tmp_path / "data")
    yield node
    node.database.engine.dispose()


@pytest.fixture
def headers_read(monkeypatch):
    paths, real = [], intake_module.validate_file
    monkeypatch.setattr(intake_module, "validate_file", lambda p: paths.append(p) or real(p))
    return paths


def test_headers_are_read_again_only_if_their_notice_was_dropped_or_lost(
    receiving, headers_read, monkeypatch
):
    monkeypatch.setattr(intake_module, "MAX_UNLOGGED_ARRIVALS", 3)
    receiving.send(*series(range(5)))
    assert (receiving.logged(), len(headers_read)) == ({"1.2.3": (5, "queued", "PACS")}, 2)
    receiving.send(image(9))
    receiving.restart()
    assert (receiving.logged(), len(headers_read)) == ({"1.2.3": (6, "queued", "PACS")}, 3)
    with receiving.database.read() as session:
        assert not session.scalars(select(Event)).all()


def test_a_late_notice_of_an_image_that_is_logged_already_changes_nothing(receiving):
    receiving.send(image(0))
    before = receiving.logged()
    (path,) = receiving.spool.study_folder("1.2.3").iterdir()
    receiving.intake.arrived(path.stem, intake_module.validate_file(path).description, path.stat())
    assert receiving.logged() == before
    with receiving.database.read() as session:
        assert len(session.get(Study, "1.2.3").runs) == 1
        assert not session.scalars(select(Event)).all()


def test_a_stream_is_logged_when_it_pauses_but_a_late_image_at_once(receiving, monkeypatch):
    receiving.send(image(0))
    receiving.logged()
    receiving.restart(quiet_seconds=3600)
    monkeypatch.setattr(intake_module, "PAUSE_SECONDS", 3600)
    monkeypatch.setattr(intake_module, "LOGGING_SECONDS", 3600)
    receiving.send(image(2), image(0, StudyInstanceUID="1.5"))
    assert receiving.logged() == {"1.2.3": (2, "receiving", "PACS")}
    monkeypatch.setattr(intake_module, "PAUSE_SECONDS", 0)
    assert receiving.logged()["1.5"] == (1, "receiving", "PACS")


def test_a_study_that_cannot_be_logged_holds_up_no_other_and_floods_nothing(receiving, monkeypatch):
    real = intake_module.filing.on_quiet
    monkeypatch.setattr(
        intake_module.filing, "on_quiet", lambda *a: 1 / 0 if a[-1].uid == "1.5" else real(*a)
    )
    receiving.send(image(0, StudyInstanceUID="1.5"), image(0))
    for _ in range(3):
        assert receiving.logged()["1.2.3"][1] == "queued"
    with receiving.database.read() as session:
        assert [event.study_uid for event in session.scalars(select(Event))] == ["1.5"]


def test_a_start_looks_only_into_folders_that_have_changed(receiving, monkeypatch):
    monkeypatch.setattr(intake_module, "BATCH", 2)
    images = [image(0, StudyInstanceUID=f"1.{number}") for number in range(5)]
    receiving.send(*images)
    receiving.logged()
    receiving.send(images[0])
    receiving.logged()
    receiving.send(image(0, StudyInstanceUID="1.3"))
    os.utime(receiving.spool.study_folder("1.3"), (0, 0))  # whatever the clock's grain
    looked, real = [], Spool.images
    monkeypatch.setattr(
        Spool, "images", lambda spool, uid, **how: looked.append(uid) or real(spool, uid, **how)
    )
    receiving.restart()
    assert receiving.logged()["1.3"][0] == 2
    assert set(looked) == {"1.3"}


def test_a_start_clears_only_the_nodes_own_leftovers(receiving):
    staged = receiving.spool.stage([b"half an image"])
    theirs = staged.with_name("scan.dcm")
    theirs.touch()
    receiving.spool.prepare()
    assert list(staged.parent.iterdir()) == [theirs]


def test_retention_spares_a_study_of_which_an_image_has_come_again(receiving):
    images, yesterday = series(range(2)), now() - timedelta(days=1)
    receiving.send(*images)
    receiving.age()
    receiving.send(images[0])
    assert not receiving.spool.remove_images("1.2.3", yesterday)
    receiving.age()
    assert receiving.spool.remove_images("1.2.3", yesterday)
    assert not list(receiving.spool.root.glob("*/*"))


def test_an_image_that_races_with_retention_is_kept_in_a_new_folder(receiving, monkeypatch):
    images = series(range(2))
    receiving.send(*images)
    receiving.age()
    has_opened, real_flock = threading.Event(), fcntl.flock
    resend = threading.Thread(target=receiving.send, args=images[:1])

    def flock(descriptor, how):
        if threading.current_thread() is resend:
            has_opened.set()
            return real_flock(descriptor, how)
        real_flock(descriptor, how)
        resend.start()
        assert has_opened.wait(60)

    monkeypatch.setattr("fcntl.flock", flock)
    assert receiving.spool.remove_images("1.2.3", now() - timedelta(days=1))
    resend.join()
    assert list(receiving.spool.images("1.2.3")) == [images[0].SOPInstanceUID]


def test_a_folder_whose_maker_died_before_syncing_its_name_is_synced_once(receiving, monkeypatch):
    def die(_descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", die)
    with pytest.raises(KeyboardInterrupt):
        receiving.send(image(0))
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    receiving.send(*series(range(3)))
    folder = receiving.spool.study_folder("1.2.3")
    assert (synced.count(folder.parent.stat().st_ino), synced.count(folder.stat().st_ino)) == (1, 3)
    assert folder.stat().st_mode & 0o7777 == 0o700

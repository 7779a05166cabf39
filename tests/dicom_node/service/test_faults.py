"""Stops, a flaky PACS and a broken worker. Each must end in one set of results."""

import signal
import threading
from collections import Counter
from contextlib import contextmanager
from urllib.parse import quote

import yaml
from pydicom import uid
from pynetdicom import AE, evt
from sqlalchemy import select

from benchmarks.campaign.processes import Process, is_alive
from storage.tables.core import Run
from tests.dicom_node.service.test_node import ONE_SET
from tests.support.peers import storescu, wait_for


@contextmanager
def scripted_pacs(
    node,
    answer,
    classes=(uid.SegmentationStorage, uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage),
):
    """For misbehaviour that Orthanc cannot be asked for. It takes implicit VR only."""
    ae = AE("ORTHANC")
    for kind in classes:
        ae.add_supported_context(kind, uid.ImplicitVRLittleEndian)
    server = ae.start_server(
        ("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, answer)]
    )
    node.configure(peers=[node.settings["peers"][0] | {"port": server.server_address[1]}])
    try:
        yield
    finally:
        ae.shutdown()


def test_a_refused_class_and_a_flaky_pacs_hold_nothing_else_back(study, node):
    tries = Counter()

    def answer(event):
        is_measurements = event.dataset.SeriesNumber == 9003
        tries[is_measurements] += 1
        if is_measurements and tries[True] == 1:
            event.assoc.abort()
        return 0xA700 if is_measurements and tries[True] == 2 else 0xB000

    with scripted_pacs(
        node, answer, classes=(uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage)
    ):
        storescu(node.start().port, study)
        story = node.reaches("undelivered")
    assert "does not take Segmentation Storage" in story["reason"]
    deliveries = [(d["state"], d["attempts"]) for d in story["runs"][0]["deliveries"]]
    assert deliveries == [("failed", 1), ("sent", 3), *[("sent", 1)] * 4]


def test_a_stop_hands_back_the_analysis_and_finishes_the_object_being_sent(study, node):
    received, may_answer = [], threading.Event()

    def answer(event):
        received.append((event.request.AffectedSOPInstanceUID, event.encoded_dataset()))
        may_answer.wait(180)
        return 0

    def ask_to_stop(number):
        stops = node.output().count("stopping;")
        node.process.send_signal(number)
        wait_for(lambda: node.output().count("stopping;") > stops)

    def run():
        with node.database.read() as session:
            return session.execute(select(Run.state, Run.crashes, Run.losses)).one()

    with scripted_pacs(node, answer):
        node.configure(analysis={"stop_seconds": 0})
        storescu(node.start().port, study)
        node.wait(lambda: "analysing, attempt 1" in node.output())
        children = node.children()
        ask_to_stop(signal.SIGTERM)
        assert node.process.wait(60) == 0
        assert children and not any(map(is_alive, children))
        assert run() == ("queued", 0, 0)

        # The queue's own file is not needed, as after a restore.
        for file in node.folder.glob("data/jobs.sqlite*"):
            file.unlink()
        node.configure(analysis={"stop_seconds": 120})
        node.start().wait(lambda: received)
        ask_to_stop(signal.SIGINT)
        wait_for(lambda: storescu(node.port, study[:1], check=False).returncode)
        may_answer.set()
        assert node.process.wait(60) == 0
        states = Counter(delivery["state"] for delivery in node.story()["runs"][0]["deliveries"])
        assert states == {"sent": 1, "pending": len(ONE_SET) - 1}

        may_answer.clear()
        node.start().wait(lambda: len(received) == 2)
        ask_to_stop(signal.SIGTERM)
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(60) == 128 + signal.SIGTERM
        may_answer.set()
        node.start().reaches("sent")
    assert received[1] == received[2]
    assert len(set(received)) == len(received) - 1 == len(ONE_SET)


def test_a_worker_without_its_gpu_leaves_the_study_to_one_that_can_work(
    study, orthanc, node, shared_postgres, monkeypatch
):
    """As a site has it: a user who only owns the database, with a password given either way."""
    password = "s3cret@/:%41#? é"
    shared_postgres.execute(f"CREATE USER site PASSWORD '{password}'")
    shared_postgres.execute("CREATE DATABASE site OWNER site")
    url = shared_postgres.url("site").replace("node@", "site@")
    with_password = url.replace("@", f":{quote(password, safe='')}@")
    node.configure(database_url=with_password, analysis={"on_serve": False})
    storescu(node.start().port, study)
    node.reaches("queued")
    node.kill()
    shared_postgres.execute("DROP SCHEMA dbos CASCADE", "site")  # as in a restore
    node.start()

    def worker_with(name, **changes):
        config = node.folder / f"{name}.yaml"
        config.write_text(yaml.safe_dump(yaml.safe_load(node.config.read_text()) | changes))
        return Process(name, config)

    monkeypatch.setenv("PGPASSWORD", password)
    unfit = worker_with("unfit", analysis={"device": "cuda:99"})
    fit = worker_with("fit", database_url=url)
    try:
        unfit.start()
        node.wait(lambda: unfit.said("working as unfit") and unfit.said("sees no such GPU"))
        assert node.story()["status"] == "queued"
        fit.start()
        refusal = node.cli("worker", "--name", "unfit", status=2).stderr
        assert "worker unfit is already running" in refusal
        node.reaches("sent")
        assert not unfit.said("analysing") and fit.said("analysing, attempt 1")
        assert [worker.end(signal.SIGTERM) for worker in (unfit, fit)] == [0, 0]
    finally:
        for worker in (unfit, fit):
            worker.end(signal.SIGKILL)
            print(*worker.lines)
    assert [dataset.Modality for dataset in orthanc.results()] == ONE_SET
    assert "s3cret" not in "".join([node.output(), refusal, *unfit.lines, *fit.lines])

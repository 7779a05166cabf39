"""SIGHUP reloads peers and rules. A terminal that closes stops the node in order."""

import os
import pty
import signal
import subprocess
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import pytest

from dicom_node.accounts import users
from dicom_node.config.loading import load_settings
from dicom_node.demo.pacs import free_port
from dicom_node.runtime.child_process import ChildProcess, stop_signals
from dicom_node.service.reload import ConfigReloader
from storage import credentials, queries
from storage.tables.accounts import CredentialKind
from tests.support.images import save, series
from tests.support.peers import storescu
from tests.support.running import COMMAND, Node
from tests.support.site import Browser


@pytest.fixture(autouse=True)
def without_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


def test_the_inference_process_outlives_a_hangup():
    child = ChildProcess("inference")
    try:
        pid = child.call(120, os.getpid)
        child.call(120, os.kill, pid, signal.SIGHUP)
        assert (child.call(120, os.getpid), child.deaths) == (pid, 0)
    finally:
        child.close()


def test_under_nohup_a_hangup_stays_ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert stop_signals() == [signal.SIGINT, signal.SIGTERM]


@pytest.mark.slow
def test_a_node_in_an_oddly_named_folder_stops_in_order_when_its_terminal_closes(tmp_path):
    node = Node(tmp_path / "a%20b?c", free_port(), peers=[])
    window, terminal = pty.openpty()
    with (node.folder / "output").open("ab") as output:
        command = [*COMMAND, "serve", "--config", node.config]
        node.process = subprocess.Popen(command, stdin=terminal, stdout=output, stderr=output)
    os.close(terminal)
    try:
        node.wait(lambda: "models ready" in node.output())
        os.close(window)
        for _ in range(2):  # by the shell, and by the kernel
            node.process.send_signal(signal.SIGHUP)
            time.sleep(0.05)  # or the two would be delivered as one
        assert node.process.wait(60) == 0
    finally:
        node.kill()
    assert "unfinished work stays in the queue" in node.output()
    assert [path.name for path in tmp_path.iterdir()] == [node.folder.name]
    assert {path.name for path in node.folder.glob("data/*.sqlite")} == {
        "log.sqlite",
        "jobs.sqlite",
    }


PACS = "peers: [{name: pacs, ae_title: PACS, host: 127.0.0.1, port: 104}]\n"
RUNNING = PACS + "node: {host: 0.0.0.0}\n"


def reloaded(text):
    file = Path("config.yaml")
    file.write_text(RUNNING)
    reloader = ConfigReloader(partial(load_settings, file))
    before = reloader.settings.model_copy()
    if text is None:
        file.unlink()
    else:
        file.write_text(text)
    return before, reloader.reload(), reloader.settings


def test_a_reload_takes_peers_and_rules_and_names_what_needs_a_restart():
    before, reload, after = reloaded(
        PACS.replace("104", "105")
        + "node: {host: 0.0.0.0, port: 4242}\nrouting: {pcn: {enabled: false}}\n"
        + "database_url: postgresql+psycopg://u:hunter2@db/log"
    )
    assert reload.succeeded
    assert reload.message == (
        "reloaded the config; changed: peers, routing.pcn.enabled; "
        "a restart is needed for database_url, node.port"
    )
    assert (after.peers[0].port, after.routing.pcn.enabled) == (105, False)
    assert (after.node, after.database_url) == (before.node, None)


@pytest.mark.parametrize(
    "text, cause",
    [
        (None, "cannot read the config file"),
        ("peers: [", "is not valid YAML"),
        (RUNNING.replace("104", "105") + "routing: {pcm: {}}", "did you mean 'pcn'"),
        # Valid by themselves, but not beside the settings that stay.
        ("", "there are no peers, so anyone could send"),
        (
            PACS.replace("104", "104, tls: true")
            + "tls: {certificate: a, private_key: b, trusted: c}",
            "until a restart the other settings stay, and peer pacs has tls: true",
        ),
    ],
)
def test_an_invalid_file_changes_nothing_and_says_why(text, cause, caplog):
    before, reload, after = reloaded(text)
    assert not reload.succeeded and after == before
    assert cause in reload.message and cause in caplog.text


@pytest.mark.parametrize("seconds, after, answer", [(60, 0, "stop"), (0.01, 0.3, "reload")])
def test_a_node_that_has_outlived_its_terminal_still_reloads(monkeypatch, seconds, after, answer):
    monkeypatch.setattr("dicom_node.service.reload.HANGUP_SECONDS", seconds, raising=False)
    reloader, answers = ConfigReloader(partial(load_settings, None)), SimpleQueue()
    window, terminal = pty.openpty()
    reloader._terminals = [terminal]
    os.close(window)
    reloader.watch(lambda _: answers.put("reload"), lambda: answers.put("stop"))
    time.sleep(after)
    signal.raise_signal(signal.SIGHUP)
    assert answers.get(timeout=60) == answer
    os.close(terminal)


def hang_up(node, process):
    def audited():
        with node.database.read() as session:
            return queries.audit(session, queries.Filters(), "(signal)")

    count = len(audited())
    process.send_signal(signal.SIGHUP)
    return node.wait(lambda: len(audited()) > count and audited()[0])


def test_serve_its_pages_and_a_worker_follow_a_reload_and_lose_no_study(
    node, orthanc, shared_postgres
):
    elsewhere = orthanc.as_peer() | {"port": free_port()}
    node.configure(
        peers=[elsewhere],
        database_url=shared_postgres.new_database(),
        analysis={"on_serve": False},
        results={"send_not_assessed": True},
    )
    node.start().wait(lambda: "no administrator yet" in node.output())
    with node.database.write() as session:
        user = users.add(session, "ada", ["administrator"])
        token = credentials.issue(session, CredentialKind.TOKEN, user, timedelta(hours=1))
    api = Browser(node.url, headers={"Authorization": f"Bearer {token}"}, timeout=120)

    def peers_shown():
        return [peer["name"] for peer in api.get("/api/v1/overview").json()["peers"]]

    worker = subprocess.Popen([*COMMAND, "worker", "--config", node.config, "--name", "gpu"])
    try:
        node.wait(lambda: "worker gpu has joined" in node.output())
        files = save(series([0, 2, 4]), Path("study"))
        storescu(node.port, files[:2])
        node.reaches("sending")
        assert peers_shown() == [elsewhere["name"]]
        assert storescu(node.port, files, ae_title="SCANNER", check=False).returncode

        node.config.write_text("peers: [")
        assert hang_up(node, node.process)["outcome"] == "failed"
        assert "is not valid YAML" in api.get("/api/v1/errors").text

        scanner = {"name": "ct", "ae_title": "SCANNER", "host": "127.0.0.1", "send_results": False}
        routing = node.settings["routing"] | {"ct": {"min_age_years": 12}}
        node.configure(peers=[orthanc.as_peer(), scanner], routing=routing)
        assert "changed: peers, routing.ct.min_age_years" in hang_up(node, node.process)["detail"]
        node.wait(lambda: peers_shown() == [elsewhere["name"], "ct"])
        node.wait(orthanc.results)  # they had waited for the wrong port
        node.wait(lambda: "differs from `serve` in" in api.get("/api/v1/errors").text)

        storescu(node.port, files[2:], ae_title="SCANNER")
        node.reaches("queued", images=3)
        assert hang_up(node, worker)["address"] == "gpu"
        node.reaches("not_assessed", runs=2)
    finally:
        worker.kill()
        worker.wait()

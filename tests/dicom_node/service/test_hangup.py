"""A terminal that closes stops the node in order, and crashes nothing."""

import os
import signal
import time

import pytest

from dicom_node.demo.pacs import free_port
from dicom_node.runtime.child_process import ChildProcess, stop_signals
from tests.support.running import Node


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
def test_a_node_in_an_oddly_named_folder_stops_in_order_on_a_repeated_hangup(tmp_path):
    node = Node(tmp_path / "a%20b?c", free_port(), peers=[])
    try:
        node.start().wait(lambda: "models ready" in node.output())
        for _ in range(2):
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

"""The receiver alone, in this process."""

from contextlib import ExitStack

import pytest
from pynetdicom import AE, evt

from dicom_node.config.settings import Settings
from dicom_node.demo.pacs import free_port
from dicom_node.network.scp.server import Receiver
from dicom_node.network.scu.association import keep_responses
from storage.spool import Spool

PEERS = [
    {"name": "pacs", "ae_title": "ORTHANC", "host": "localhost", "port": 1},
    {"name": "far", "ae_title": "FAR", "host": "127.0.0.9", "port": 1},
]


class Listening:
    def __init__(self, folder, on_commitment=None, node=None, **more):
        self.port, self.messages, self.arrivals = free_port(), [], []
        self.spool = Spool(folder)
        self.spool.prepare()
        settings = Settings(node={"port": self.port} | (node or {}), **{"peers": PEERS} | more)
        self.receiver = Receiver(settings, self.spool, self, on_commitment)
        self.receiver.start()

    @property
    def changes(self):
        return len(self.arrivals)

    def heard_from(self, study_uid, changed):
        pass

    def note_arrived(self, study_uid):
        pass

    def arrived(self, instance_uid, description, file):
        self.arrivals.append(instance_uid)

    def report(self, message, study_uid=None, error=None, cause=""):
        self.messages.append(f"{message}: {cause}")

    def files(self):
        return sorted(path for path in self.spool.root.rglob("*") if path.is_file())

    def send(self, *datasets):
        """With pynetdicom, which unlike DCMTK sends what is malformed."""
        ae = AE("ORTHANC")
        for dataset in datasets:
            ae.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
        handlers = [(evt.EVT_CONN_OPEN, keep_responses)]
        association = ae.associate("127.0.0.1", self.port, evt_handlers=handlers)
        statuses = [association.send_c_store(dataset).Status for dataset in datasets]
        association.release()
        return statuses


@pytest.fixture
def listening(tmp_path):
    with ExitStack() as stack:

        def start(**settings):
            started = Listening(tmp_path / "data", **settings)
            stack.callback(started.receiver.stop)
            return started

        yield start


@pytest.fixture
def scp(listening):
    return listening()

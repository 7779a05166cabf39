"""A stand-in PACS on loopback: it sends files, and saves what is sent to it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, AllStoragePresentationContexts, evt

from dicom_node.config.peers import Peer
from dicom_node.network.errors import SendError
from dicom_node.network.scu.storage import StorageScu
from dicom_node.network.status import Status
from dicom_node.series.files import BadImage, read_dataset
from pipelines.progress import Progress, tracked
from storage.spool import is_uid

AE_TITLE, HOST = "DEMO_PACS", "127.0.0.1"


def free_port() -> int:
    """Left in TIME_WAIT: a server may take it, but for a minute it is handed to nobody else."""
    with socket.create_server((HOST, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


@contextmanager
def listening(inbox: Path) -> Iterator[int]:
    """Yields the port."""

    def save(event: evt.Event) -> int:
        name = str(event.file_meta.MediaStorageSOPInstanceUID)
        if not is_uid(name):
            return Status.CANNOT_UNDERSTAND
        (inbox / f"{name}.dcm").write_bytes(event.encoded_dataset())
        return Status.SUCCESS

    inbox.mkdir(parents=True)
    ae = AE(AE_TITLE)
    ae.supported_contexts = AllStoragePresentationContexts
    server = ae.start_server((HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, save)])
    assert server is not None
    try:
        yield server.server_address[1]
    finally:
        ae.shutdown()


def send(files: list[Path], node: Peer, progress: Progress) -> dict[Path, str]:
    """Each file in its own transfer syntax. Returns those that were not taken, with why."""
    headers = (read_dataset(path, header_only=True) for path in files)
    kinds = {(header.SOPClassUID, header.file_meta.TransferSyntaxUID) for header in headers}
    refused = {}
    with StorageScu(AE_TITLE, node, [(kind, [syntax]) for kind, syntax in kinds]) as scu:
        for path in tracked(files, "sending", progress):
            try:
                scu.store(path)
            except SendError as error:
                refused[path] = error.in_full
            except (BadImage, ValueError) as error:
                refused[path] = str(error)
    return refused

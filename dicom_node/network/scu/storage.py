"""The SCU: C-STORE and C-ECHO to one peer."""

from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from dicom_node.config.peers import Peer
from dicom_node.config.tls import Tls
from dicom_node.network.errors import AssociationAborted, SendError, SopClassRejected
from dicom_node.network.negotiation import VERIFICATION
from dicom_node.network.scu.association import UNCOMPRESSED, Contexts, associated
from dicom_node.series.files import read_dataset, text

ALREADY_THERE = 0x0111  # a UID of ours always stands for the same bytes
CLASS_NOT_SUPPORTED = 0x0122


class StorageScu:
    """Associates when first needed, and again if the peer drops the association."""

    def __init__(
        self, ae_title: str, peer: Peer, contexts: Contexts, tls: Tls | None = None
    ) -> None:
        self._ae_title, self._peer, self._tls = ae_title, peer, tls or Tls()
        self._contexts = list(contexts)
        self._association: Association | None = None
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._open.close()

    def _connect(self) -> Association:
        if not (self._association and self._association.is_established):
            self._open.close()
            self._association = self._open.enter_context(
                associated(self._ae_title, self._tls, self._peer, self._contexts)
            )
        return self._association

    def echo(self) -> None:
        status = self._connect().send_c_echo()
        if status.get("Status") != 0:
            raise SendError(f"{self._peer.ae_title} did not answer C-ECHO with success")

    def store(self, path: Path) -> None:
        dataset, who = read_dataset(path), self._peer.ae_title
        association = self._connect()
        if all(c.abstract_syntax != dataset.SOPClassUID for c in association.accepted_contexts):
            raise SopClassRejected(f"{who} does not take {dataset.SOPClassUID.name}")
        status = association.send_c_store(dataset)
        if "Status" not in status:
            association.abort()
            raise AssociationAborted(f"{who} broke off, or did not answer in time")
        code = status.Status
        if code != ALREADY_THERE and code_to_category(code) not in ("Success", "Warning"):
            failure = SopClassRejected if code == CLASS_NOT_SUPPORTED else SendError
            raise failure(f"{who} answered {in_words(code)}", text(status, "ErrorComment"))


def in_words(status: object) -> str:
    """A status or a failure reason, as the peer gave it."""
    if not isinstance(status, int):
        return "it gives no reason"
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown status"))[1]
    return f"0x{status:04X} ({meaning})"


def echo(ae_title: str, peer: Peer, tls: Tls | None = None) -> None:
    with StorageScu(ae_title, peer, [(VERIFICATION, UNCOMPRESSED)], tls) as sender:
        sender.echo()

"""The Storage and Verification SCU: C-STORE and C-ECHO to one peer."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from pynetdicom.association import Association

from dicom_node.config.peers import Peer
from dicom_node.config.tls import Tls
from dicom_node.network.errors import SopClassRejected
from dicom_node.network.negotiation import UNCOMPRESSED, VERIFICATION
from dicom_node.network.scu.association import Contexts, accepts, associated
from dicom_node.network.status import check_response
from dicom_node.series.files import read_validated


class StorageScu(AbstractContextManager["StorageScu"]):
    """Associates when first needed, and again if the peer drops the association."""

    def __init__(
        self, ae_title: str, peer: Peer, contexts: Contexts, tls: Tls | None = None
    ) -> None:
        self._ae_title, self._peer, self._tls = ae_title, peer, tls or Tls()
        self._contexts = list(contexts)
        self._association: Association | None = None
        self._open = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def store(self, path: Path) -> None:
        """pynetdicom inflates a deflated file, unless the peer accepted that transfer syntax."""
        dataset, who = read_validated(path, header_only=False), self._peer.ae_title
        if not (self._association and self._association.is_established):
            self._open.close()
            self._association = self._open.enter_context(
                associated(self._ae_title, self._tls, self._peer, self._contexts)
            )
        if not accepts(self._association, dataset.SOPClassUID):
            raise SopClassRejected(f"{who} does not take {dataset.SOPClassUID.name}")
        if "Status" not in (response := self._association.send_c_store(dataset)):
            self._association.abort()
        check_response(response, who, "C-STORE")


def echo(ae_title: str, peer: Peer, tls: Tls | None = None) -> None:
    with associated(ae_title, tls or Tls(), peer, [(VERIFICATION, UNCOMPRESSED)]) as association:
        response = association.send_c_echo()
    check_response(response, peer.ae_title, "C-ECHO")

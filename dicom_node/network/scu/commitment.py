"""The messages of the Storage Commitment Push Model (PS3.4, annex J), as its SCU sees them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association

from dicom_node.config.peers import Peer
from dicom_node.config.tls import Tls
from dicom_node.network.errors import SendError, SopClassRejected
from dicom_node.network.negotiation import COMMITMENT
from dicom_node.network.scu.association import UNCOMPRESSED, associated
from dicom_node.network.scu.storage import in_words
from dicom_node.series.files import text

WELL_KNOWN_INSTANCE = UID("1.2.840.10008.1.20.1.1")
REQUEST_COMMITMENT = 1
LINGER_SECONDS = 5.0  # for a report on the same association; after that the peer must call

Ask = Callable[[str, Iterable[tuple[str, str]]], None]  # a transaction UID; class and instance UIDs


@dataclass(frozen=True)
class CommitmentReport:
    transaction_uid: str
    committed: set[str]
    refused: dict[str, str]  # why, by instance UID

    @classmethod
    def of(cls, information: Dataset) -> "CommitmentReport":
        def items(keyword: str) -> dict[str, Dataset]:
            found = information.get(keyword) or []
            return {text(item, "ReferencedSOPInstanceUID"): item for item in found}

        return cls(
            text(information, "TransactionUID"),
            set(items("ReferencedSOPSequence")),
            {
                uid: f"it did not commit the object: {in_words(item.get('FailureReason'))}"
                for uid, item in items("FailedSOPSequence").items()
            },
        )


@contextmanager
def asking(
    ae_title: str,
    tls: Tls,
    peer: Peer,
    on_report: Callable[[Dataset], int],
    settled: threading.Event,
) -> Iterator[Ask]:
    """An association for one request. It stays open a little, unless `settled` is set first."""
    answering: list[threading.Thread] = []

    def reported(event: evt.Event) -> tuple[int, None]:
        answering.append(threading.current_thread())
        return on_report(event.event_information), None

    contexts, handler = [(COMMITMENT, UNCOMPRESSED)], (evt.EVT_N_EVENT_REPORT, reported)
    try:
        with associated(ae_title, tls, peer, contexts, [handler]) as association:
            yield partial(_ask, association, peer)
            settled.wait(LINGER_SECONDS)
            for thread in answering:  # pynetdicom gives each its own, which has yet to respond
                thread.join(peer.timeout_seconds)
    except SopClassRejected:
        raise SopClassRejected(f"{peer.ae_title} does not offer storage commitment") from None


def _ask(
    association: Association, peer: Peer, transaction_uid: str, objects: Iterable[tuple[str, str]]
) -> None:
    request = Dataset()
    request.TransactionUID, request.ReferencedSOPSequence = transaction_uid, []
    for class_uid, instance_uid in objects:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = class_uid, instance_uid
        request.ReferencedSOPSequence.append(item)
    if not request.ReferencedSOPSequence:  # a late report or a new version came first
        return
    status = Dataset()
    if association.is_established:
        status, _ = association.send_n_action(
            request, REQUEST_COMMITMENT, COMMITMENT, WELL_KNOWN_INSTANCE
        )
    if "Status" not in status:
        raise SendError(f"{peer.ae_title} did not answer the request for commitment")
    if status.Status != 0:
        raise SendError(
            f"{peer.ae_title} declined the request for commitment: {in_words(status.Status)}",
            text(status, "ErrorComment"),
        )

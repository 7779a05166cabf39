"""The messages of the Storage Commitment Push Model (PS3.4, annex J), as its SCU sees them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import StorageCommitmentPushModelInstance

from dicom_node.config.peers import Peer
from dicom_node.config.tls import Tls
from dicom_node.network.errors import SopClassRejected
from dicom_node.network.negotiation import COMMITMENT, UNCOMPRESSED
from dicom_node.network.scu.association import associated
from dicom_node.network.status import check_response, describe
from dicom_node.series.files import text

REQUEST_COMMITMENT = 1
LINGER_SECONDS = 5.0  # for a report on the same association; after that the peer must call

# It takes the Transaction UID, and the class and instance UIDs of each object.
SendRequest = Callable[[str, Iterable[tuple[str, str]]], None]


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
                uid: f"it did not commit the object: {describe(item.get('FailureReason'))}"
                for uid, item in items("FailedSOPSequence").items()
            },
        )


@contextmanager
def commitment_association(
    ae_title: str,
    tls: Tls,
    peer: Peer,
    on_report: Callable[[Dataset], int],
    reported: threading.Event,
) -> Iterator[SendRequest]:
    """An association for one request. It then waits for a report, until `reported` is set."""
    responding: list[threading.Thread] = []

    def handle_report(event: evt.Event) -> tuple[int, None]:
        responding.append(threading.current_thread())
        return on_report(event.event_information), None

    contexts, handler = [(COMMITMENT, UNCOMPRESSED)], (evt.EVT_N_EVENT_REPORT, handle_report)
    try:
        with associated(ae_title, tls, peer, contexts, [handler]) as association:
            yield partial(_send_request, association, peer)
            reported.wait(LINGER_SECONDS)
            for thread in responding:  # pynetdicom gives each its own, which has yet to respond
                thread.join(peer.timeout_seconds)
    except SopClassRejected:
        raise SopClassRejected(f"{peer.ae_title} does not offer storage commitment") from None


def _send_request(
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
    response = Dataset()
    if association.is_established:
        response, _ = association.send_n_action(
            request, REQUEST_COMMITMENT, COMMITMENT, StorageCommitmentPushModelInstance
        )
    check_response(response, peer.ae_title, "request for commitment")

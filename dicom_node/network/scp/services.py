"""The DIMSE services that the node provides beside Storage, which is in `storage.py`.

To add one, write its handler here and give it a row in `services`. The server then accepts its
SOP class from any peer, and binds the handler. Describe it in the conformance statement too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import evt

from dicom_node.network.negotiation import COMMITMENT, VERIFICATION
from dicom_node.network.status import Status

# It takes the reporting peer's AE title and the Event Information, and returns the status.
OnCommitment = Callable[[str, Dataset], int]
Services = dict[UID, tuple[evt.InterventionEvent, Callable[[evt.Event], Any]]]


def services(on_commitment: OnCommitment | None, log: Callable[[str], None]) -> Services:
    """For each SOP class, pynetdicom's event and its handler."""
    table: dict[UID, Any] = {VERIFICATION: (evt.EVT_C_ECHO, lambda _: Status.SUCCESS)}
    if on_commitment:
        table[COMMITMENT] = evt.EVT_N_EVENT_REPORT, partial(_commitment_report, on_commitment, log)
    return table


def _commitment_report(
    on_commitment: OnCommitment, log: Callable[[str], None], event: evt.Event
) -> tuple[int, None]:
    peer = event.assoc.requestor
    try:
        if event.context.abstract_syntax == COMMITMENT:
            return on_commitment(peer.ae_title, event.event_information), None
    except Exception as error:  # pynetdicom would swallow it
        cause = type(error).__name__
        log(f"a commitment report of {peer.ae_title} at {peer.address} was not taken: {cause}")
    return Status.PROCESSING_FAILURE, None

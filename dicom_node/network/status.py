"""DIMSE statuses (PS3.7 annex C): those that the node acts on, and how it words any other.

The Failure Reasons of storage commitment and of STOW-RS are the same codes.
"""

from enum import IntEnum

from pydicom import Dataset
from pynetdicom import status as standard

from dicom_node.network.errors import AssociationAborted, SendError, SopClassRejected
from dicom_node.series.files import text


class Status(IntEnum):
    SUCCESS = 0x0000
    PROCESSING_FAILURE = 0x0110
    DUPLICATE_SOP_INSTANCE = 0x0111
    INVALID_ARGUMENT_VALUE = 0x0115
    SOP_CLASS_NOT_SUPPORTED = 0x0122
    NOT_AUTHORISED = 0x0124
    OUT_OF_RESOURCES = 0xA700
    AZURE_ALREADY_STORED = 0xB00E  # in STOW-RS
    CANNOT_UNDERSTAND = 0xC000


# One code may mean different things in two services. Any other request has the general statuses.
_MEANINGS = {
    "C-STORE": standard.STORAGE_SERVICE_CLASS_STATUS,
    "C-FIND": standard.QR_FIND_SERVICE_CLASS_STATUS,
    "C-MOVE": standard.QR_MOVE_SERVICE_CLASS_STATUS,
    "C-GET": standard.QR_GET_SERVICE_CLASS_STATUS,
}


def describe(code: object, request: str = "C-STORE") -> str:
    """A status or a Failure Reason, which a peer may leave out or give as anything."""
    if not isinstance(code, int):
        return "it gives no reason"
    _, meaning = _MEANINGS.get(request, standard.GENERAL_STATUS).get(code, ("", "unknown status"))
    return f"0x{code:04X} ({meaning})"


def is_pending(response: Dataset) -> bool:
    return "Status" in response and standard.code_to_category(response.Status) == "Pending"


def storage_error(code: object) -> type[SendError]:
    """An instance of an unsupported class is given up. Any other is sent again."""
    return SopClassRejected if code == Status.SOP_CLASS_NOT_SUPPORTED else SendError


def check_response(response: Dataset, peer: str, request: str) -> None:
    """Raise `SendError` unless the request succeeded. pynetdicom gives no status if none came."""
    if "Status" not in response:
        raise AssociationAborted(f"{peer} broke off the {request}, or did not answer in time")
    code, is_store = response.Status, request == "C-STORE"
    # A duplicate is as good as stored, since a UID of ours always stands for the same bytes.
    is_kept = code == Status.DUPLICATE_SOP_INSTANCE or standard.code_to_category(code) == "Warning"
    if code != Status.SUCCESS and not (is_store and is_kept):
        error = storage_error(code) if is_store else SendError
        message = f"{peer} answered the {request} with {describe(code, request)}"
        raise error(message, text(response, "ErrorComment"))

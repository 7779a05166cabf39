"""Which DIMSE responses count as success, and how the others are worded."""

import pytest
from pydicom import Dataset

from dicom_node.network.errors import AssociationAborted, SendError, SopClassRejected
from dicom_node.network.status import check_response


def response(code, **elements):
    dataset = Dataset()
    dataset.update({"Status": code, **elements})
    return dataset


@pytest.mark.parametrize("code", [0xB000, 0x0111])
def test_a_warning_or_a_duplicate_is_success_for_c_store_alone(code):
    check_response(response(code), "PACS", "C-STORE")
    for request in ("C-ECHO", "C-FIND", "C-MOVE", "C-GET", "request for commitment"):
        with pytest.raises(SendError, match=f"PACS answered the {request} with 0x{code:04X}"):
            check_response(response(code), "PACS", request)


@pytest.mark.parametrize(
    ("dimse", "code", "error", "meaning"),
    [
        ("C-STORE", 0xC000, SendError, "Cannot Understand"),
        ("C-FIND", 0xC000, SendError, "Unable to Process"),
        ("C-MOVE", 0xA801, SendError, "Move Destination unknown"),
        ("C-STORE", 0x0122, SopClassRejected, "SOP Class Not Supported"),
        ("C-FIND", 0x0122, SendError, "SOP Class Not Supported"),
        ("C-STORE", 0x7777, SendError, "unknown status"),
    ],
)
def test_a_failure_is_worded_for_its_service_without_the_peers_comment(dimse, code, error, meaning):
    with pytest.raises(SendError, match=f"(?i){meaning}") as raised:
        check_response(response(code, ErrorComment="Test^One"), "PACS", dimse)
    assert raised.type is error
    assert "Test^One" in raised.value.in_full and "Test^One" not in str(raised.value)


def test_no_response_means_that_the_association_was_aborted():
    with pytest.raises(AssociationAborted, match="PACS broke off the C-MOVE"):
        check_response(Dataset(), "PACS", "C-MOVE")

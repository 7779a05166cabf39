"""The Errors page: repeats are grouped, and each error leads to its study and its remedy."""

from dicom_node.admin.remedies import REMEDIES
from storage.error_kinds import ErrorKind


def test_every_kind_of_error_has_a_remedy():
    assert REMEDIES.keys() == set(ErrorKind), "add a row to dicom_node/admin/remedies.py"

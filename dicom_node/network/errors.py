"""How a call to a peer can fail, by DIMSE or DICOMweb."""


class SendError(Exception):
    """This object did not get through. Another try may.

    `remark` is in the peer's words and may name a patient, so it is no part of the message.
    """

    def __init__(self, message: str, remark: str = "") -> None:
        super().__init__(message)
        self.in_full = f"{message} {remark}".strip()


class Unreachable(SendError):
    """Nothing would get through to this peer now."""


class AssociationAborted(SendError):
    """The peer hung up over this object, or did not answer in time."""


class SopClassRejected(SendError):
    """The peer does not take this kind of object."""

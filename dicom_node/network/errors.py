"""How a request to a peer can fail, by DIMSE, DICOMweb or MLLP."""


class SendError(Exception):
    """This object did not get through. Another try may.

    The peer's `error_comment` may name a patient, so it is no part of the message.
    """

    def __init__(self, message: str, error_comment: str = "") -> None:
        super().__init__(message)
        self.in_full = f"{message} {error_comment}".strip()


class Unreachable(SendError):
    """Nothing would get through to this peer now."""


class AssociationAborted(SendError):
    """The peer aborted over this object, or did not answer in time."""


class MessageRefused(SendError):
    """The RIS answered that it does not take this message."""


class SopClassRejected(SendError):
    """The peer does not take this SOP class."""

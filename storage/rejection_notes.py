"""What the spool keeps of a rejection note (IHE IOCM): UIDs and a reason, and no patient data."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum


class RejectionReason(StrEnum):
    """The note's document title, in the scheme DCM."""

    QUALITY = "113001"
    PATIENT_SAFETY = "113037"
    INCORRECT_WORKLIST_ENTRY = "113038"
    RETENTION_EXPIRED = "113039"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    RejectionReason.QUALITY: "Rejected for Quality Reasons",
    RejectionReason.PATIENT_SAFETY: "Rejected for Patient Safety Reasons",
    RejectionReason.INCORRECT_WORKLIST_ENTRY: "Incorrect Modality Worklist Entry",
    RejectionReason.RETENTION_EXPIRED: "Data Retention Policy Expired",
}
# Nothing that was found in such images may be filed under this patient or study.
MISIDENTIFYING = (RejectionReason.PATIENT_SAFETY, RejectionReason.INCORRECT_WORKLIST_ENTRY)


@dataclass(frozen=True)
class RejectionNote:
    """The part of a note that concerns one study."""

    reason: RejectionReason
    sender: str | None  # its AE title; None if an administrator withdrew the images by hand
    instances: Mapping[str, str]  # each instance's UID, with that of its series

    def encode(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> "RejectionNote":
        fields = json.loads(encoded)
        return cls(RejectionReason(fields["reason"]), fields["sender"], fields["instances"])

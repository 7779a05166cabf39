"""The `hl7` section of the configuration."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dicom_node.config.addresses import Host, Port
from dicom_node.config.routing import Texts
from dicom_node.config.section import ConfigSection, suggest

RIS = "RIS"  # its name in the log, beside the peers'
EVENTS = ("preliminary", "signed", "correction", "withdrawal")


def _events(given: Any) -> Any:
    """As a list, or as words between commas; `Corrections` will do."""
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not words:
        raise ValueError(f"name some of {', '.join(EVENTS)}")
    events = [str(word).strip().lower().removesuffix("s") for word in words]
    for word, event in zip(words, events, strict=True):
        if event not in EVENTS:
            raise ValueError(f"'{word}' is no event; {suggest(event, list(EVENTS))}")
    if not {"preliminary", "signed"} & set(events):
        raise ValueError("without preliminary or signed, nothing would be sent")
    return events


class Hl7(ConfigSection):
    host: Host = Field(min_length=1)  # the RIS's address
    port: Port  # its MLLP port
    tls: bool = False  # use TLS
    from_peers: Texts = []  # whose studies are announced
    events: Annotated[tuple[str, ...], BeforeValidator(_events)] = EVENTS  # what is sent
    sending_facility: str = ""  # MSH-4
    receiving_application: str = ""  # MSH-5
    receiving_facility: str = ""  # MSH-6
    timeout_seconds: float = Field(default=30, gt=0, le=3600)  # the wait for an acknowledgement

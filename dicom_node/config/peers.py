"""One entry of `peers` in the configuration."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dicom_node.config.addresses import AETitle, Host, Port, is_loopback
from dicom_node.config.routing import Texts
from dicom_node.config.section import ConfigSection, suggest

KINDS = {  # of result objects, with the SOP class of each
    "seg": "1.2.840.10008.5.1.4.1.1.66.4",
    "sr": "1.2.840.10008.5.1.4.1.1.88.33",
    "key_image": "1.2.840.10008.5.1.4.1.1.7",
    "pdf": "1.2.840.10008.5.1.4.1.1.104.1",
}


def _kinds(given: Any) -> Any:
    """As a list, or as words between commas; `SEG` and `key images` will do."""
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not words:
        raise ValueError(f"name some of {', '.join(KINDS)}, or set send_results: false")
    kinds = ["_".join(str(w).lower().replace("-", " ").split()).removesuffix("s") for w in words]
    for word, kind in zip(words, kinds, strict=True):
        if kind not in KINDS:
            raise ValueError(f"'{word}' is no kind of object; {suggest(kind, list(KINDS))}")
    return kinds


def _service_url(url: str) -> str:
    """No message quotes it, since it might hold a password."""
    url = url.strip().rstrip("/")
    if any(sign in url for sign in "@?#"):
        raise ValueError(
            "it may hold no credentials or query; use username and password_file, or token_file"
        )
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        usable = host and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        usable = False
    if not usable or parts.scheme not in ("http", "https"):
        raise ValueError("write it as https://NAME/PATH or https://NAME:PORT/PATH")
    if parts.scheme == "http" and not is_loopback(host):
        raise ValueError("beyond loopback it starts with https://, since results are patient data")
    return url.removesuffix("/studies")


class DicomWeb(ConfigSection):
    url: Annotated[str, AfterValidator(_service_url)]  # the service's root; http only on loopback
    username: str | None = Field(default=None, pattern="^[^:]+$")  # for basic authentication
    password_file: Path | None = None  # a file with that user's password
    token_file: Path | None = None  # a file with a bearer token
    trusted: Path | None = None  # a PEM file of authorities, in place of the system's
    certificate: Path | None = None  # a client certificate
    private_key: Path | None = None  # that certificate's key

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        for one, other in (("username", "password_file"), ("certificate", "private_key")):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise ValueError(f"{one} and {other} are needed together")
        if self.username and self.token_file:
            raise ValueError("give username and password_file, or token_file, but not both")
        return self


class Peer(ConfigSection):
    name: str = Field(min_length=1)  # its name in the log and in results_to
    ae_title: AETitle = ""  # needed unless it is reached by DICOMweb alone
    host: Host = Field(default="", min_length=1)  # the address that it listens on and calls from
    port: Port | None = None  # needed if the node calls it
    tls: bool = False  # use DICOM TLS in both directions
    dicomweb: DicomWeb | None = None
    timeout_seconds: float = Field(default=120, gt=0, le=3600)  # the wait for one response
    retrieve: Literal["move", "get"] | None = None  # fetch studies from it, by move or get
    # Whether retention may rely on its copy; by default, if it takes results or has retrieve.
    keeps_images: bool | None = None
    send_results: bool = True  # with false, it never gets results
    results_to: Texts = []  # the peers that get the results of its studies, in its place
    # The kinds of result that it gets.
    objects: Annotated[tuple[str, ...], BeforeValidator(_kinds)] = ("seg", "sr", "key_image")
    compress: bool = False  # send its results deflated; few viewers can open those
    send_rejections: bool = False  # it gets rejection notes for misfiled or replaced results
    may_reject: bool = True  # with false, its rejection notes are refused
    wait_for_reading: bool = False  # it gets nothing until the case is signed
    send_routine: bool = False  # routine cases do not wait for a reading
    commitment: bool = False  # ask it for storage commitment
    commitment_hours: float = Field(default=24, gt=0, le=24 * 30)  # the wait for its commitment

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        uses_dimse = self.ae_title or self.host or self.port or self.results_to or self.retrieve
        lacking = [key for key in ("ae_title", "host") if not getattr(self, key)]
        if lacking and (uses_dimse or not self.dicomweb):
            raise ValueError(f"peer {self.name} needs {' and '.join(lacking)}")
        if self.tls and lacking:
            raise ValueError(f"peer {self.name} has no use for tls: its dicomweb.url decides")
        for key in ("commitment", "retrieve"):
            if getattr(self, key) and self.port is None:
                raise ValueError(f"peer {self.name} has {key} set, which needs its DICOM port")
        if self.wait_for_reading and "sr" not in self.objects:
            raise ValueError(
                f"peer {self.name} waits for reading, so it needs sr among its objects: "
                "what the readers correct is only in their signed report"
            )
        return self

    @property
    def is_archive(self) -> bool:
        """Whether it keeps its images. A peer that only sends may be a scanner, which does not."""
        stores = self.takes_results or self.retrieve is not None
        return stores if self.keeps_images is None else self.keeps_images

    @property
    def takes_results(self) -> bool:
        return self.send_results and (self.port is not None or self.dicomweb is not None)

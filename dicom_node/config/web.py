"""The `web` section of the configuration."""

import ipaddress
import re
import socket
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from dicom_node.config.addresses import Host, Port, is_loopback
from dicom_node.config.routing import Texts
from dicom_node.config.section import ConfigSection

VIEWER_FIELDS = ("study_uid", "accession", "patient_id")


def _viewer_url(template: str) -> str:
    """A study's values may fill in the path and the query, but cannot choose the site."""
    start = re.match(r"([a-z][a-z0-9+.-]*):(//[^/?#{}]*[/?#]|(?!//))", template, re.IGNORECASE)
    scheme = start[1].lower() if start else ""
    has_site = bool(start and len(start[2]) > 3)
    if scheme in ("", "javascript", "data") or (scheme.startswith("http") and not has_site):
        raise ValueError(f"'{template}' must start as https://NAME/ or a viewer's own scheme does")
    fields = re.findall(r"\{([^{}]*)\}", template)
    if not fields or not set(fields) <= set(VIEWER_FIELDS):
        known = ", ".join(f"{{{field}}}" for field in VIEWER_FIELDS)
        raise ValueError(f"'{template}' must name the study, by one or more of {known}")
    return template


class Web(ConfigSection):
    host: Host = "127.0.0.1"  # any address but loopback needs a certificate or a proxy
    port: Port = 8080  # the port of the pages and the API
    url: str | None = None  # where users reach the pages, such as https://pancreas.example.org
    certificate: Path | None = None  # a PEM file with its chain, for HTTPS
    private_key: Path | None = None  # a PEM file without a passphrase
    proxies: Texts = []  # the addresses or networks of HTTPS proxies
    idle_minutes: float = Field(default=30, ge=1, le=24 * 60)  # an idle session ends after this
    session_hours: float = Field(default=12, gt=0, le=24 * 30)  # any session ends after this
    # A link to your own viewer, with {study_uid}, {accession} or {patient_id} in it.
    viewer_url: Annotated[str, AfterValidator(_viewer_url)] | None = None

    @model_validator(mode="after")
    def _https_beyond_loopback(self) -> Self:
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("certificate and private_key are needed together")
        if not (is_loopback(self.host) or self.certificate or self.proxies):
            raise ValueError(
                f"host is {self.host}, so passwords and patient data would cross the network "
                "unencrypted; set certificate and private_key, or list an HTTPS proxy in proxies"
            )
        for proxy in self.proxies:
            if ipaddress.ip_network(proxy).prefixlen == 0:
                raise ValueError(f"proxies has {proxy}, which would trust any address")
        if self.proxies and self.url is None:
            raise ValueError("proxies needs url, the address at which users reach the proxy")
        if self.url is not None:
            if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", self.url):
                raise ValueError(f"url is '{self.url}'; write https://NAME or https://NAME:PORT")
            parts = urlsplit(self.url)
            if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
                raise ValueError(f"url is '{self.url}'; beyond loopback it starts with https://")
        return self

    @property
    def address(self) -> str:
        """Where users find the pages."""
        if self.url:
            return self.url.rstrip("/")
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.port}"

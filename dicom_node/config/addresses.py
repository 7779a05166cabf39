"""The types of AE titles, hosts and ports in the configuration."""

import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator, Field


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError(
            f"'{title}' is not an AE title: use 1 to 16 ASCII characters, no backslash"
        )
    return title.strip()


def _host(host: str) -> str:
    try:
        host.encode("idna")  # as the socket will
    except UnicodeError:
        raise ValueError(f"'{host}' is not an address or a host name") from None
    return host.strip()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


AETitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]

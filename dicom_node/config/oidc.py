"""The `oidc` section of the configuration."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from dicom_node.config.addresses import is_loopback
from dicom_node.config.routing import Texts
from dicom_node.config.section import ConfigSection

DISCOVERY = "/.well-known/openid-configuration"


def is_secure_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        is_usable = bool(host) and parts.port != 0 and url.isprintable() and "@" not in parts.netloc
    except ValueError:
        return False
    return is_usable and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host)))


def _issuer(url: str) -> str:
    """The address of the discovery document will do too."""
    url = url.strip().rstrip("/").removesuffix(DISCOVERY)
    if not is_secure_url(url) or any(sign in url for sign in " ?#"):
        raise ValueError("write it as https://NAME/PATH, with no credentials or query")
    return url


class RoleGroups(ConfigSection):
    radiologist: Texts = []  # groups with this role
    senior: Texts = []  # likewise
    administrator: Texts = []  # likewise

    @model_validator(mode="after")
    def _somebody_has_a_role(self) -> Self:
        if not any(groups for _, groups in self):
            raise ValueError("name a group for radiologist, senior or administrator")
        return self


class Oidc(ConfigSection):
    issuer: Annotated[str, AfterValidator(_issuer)]  # the provider's URL
    client_id: str = Field(min_length=1)  # the node's ID there
    client_secret_file: Path  # holds its secret
    roles: RoleGroups
    groups_claim: str = Field(default="groups", min_length=1)  # dots reach a nested claim
    scopes: str = "profile email"  # requested beside openid
    prompt_login: bool = True  # ask for credentials each time, for shared workstations
    trusted: Path | None = None  # PEM authorities, replacing the system's

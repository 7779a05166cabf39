"""The configuration: defaults, then `config.yaml`, then the environment."""

import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, Field, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from dicom_node.config.addresses import Host, Port, is_loopback
from dicom_node.config.analysis import Analysis
from dicom_node.config.hl7 import RIS, Hl7
from dicom_node.config.housekeeping import Alerts, Retention
from dicom_node.config.node import Node
from dicom_node.config.oidc import Oidc
from dicom_node.config.peers import Peer
from dicom_node.config.priors import Priors
from dicom_node.config.routing import Routing, Texts
from dicom_node.config.section import ConfigSection, suggest
from dicom_node.config.tls import Tls
from dicom_node.config.triage import Triage
from pipelines.errors import InputError, in_brief

Value = TypeVar("Value")

ENVIRONMENT_PREFIX = "PANCREAS_"
# These change while the node runs, so read them from the settings at each use, and keep no copy.
RELOADED = ("peers", "hl7", "routing")
VIEWER_FIELDS = ("study_uid", "accession", "patient_id")

_REWORDED = {  # pydantic's own messages for these name Python types
    "model_type": "this is a section, so write keys and values, indented beneath it",
    "list_type": "this is a list, so begin each entry with '- '",
}
_UNITS = {unit: unit for unit in ("seconds", "minutes", "hours", "days", "years")} | {"gb": "GB"}
_MAY_BE_FOR_EVER = ("retention.images_days", "retention.results_days", "retention.log_days")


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


class Results(ConfigSection):
    send_not_assessed: bool = False  # also send a report that says why a study was not assessed
    omit_empty_frames: bool = False  # makes the SEG smaller, but older viewers misplace it
    # Results that are still unsent after this count as undelivered.
    retry_days: float = Field(default=7, gt=0, le=3650)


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


class Settings(ConfigSection, BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENVIRONMENT_PREFIX, env_nested_delimiter="__")

    data_dir: Path = Path("data")  # the folder for images, results and the log
    database_url: str | None = None  # for PostgreSQL, postgresql+psycopg://USER@HOST/NAME
    log_format: Literal["text", "json"] = "text"  # the node's output, as text or json
    node: Node = Node()
    tls: Tls = Tls()
    peers: list[Peer] = []
    hl7: Hl7 | None = None
    routing: Routing = Routing()
    analysis: Analysis = Analysis()
    results: Results = Results()
    priors: Priors = Priors()
    triage: Triage = Triage()
    retention: Retention = Retention()
    alerts: Alerts = Alerts()
    web: Web = Web()
    oidc: Oidc | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="after")
    def _peers_are_consistent(self) -> Self:
        if not self.peers and not is_loopback(self.node.host):
            raise ValueError(
                f"node.host is {self.node.host} but there are no peers, so anyone could send "
                "images; list your PACS under peers, or listen on 127.0.0.1"
            )
        for key in ("name", "ae_title"):
            values = [value for peer in self.peers if (value := getattr(peer, key))]
            if twice := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"two peers have the {key} '{twice[0]}'")
        by_name = {peer.name: peer for peer in self.peers}
        for peer in self.peers:
            for name in peer.results_to:
                if name not in by_name:
                    raise ValueError(
                        f"results_to of {peer.name} names no peer '{name}'; "
                        f"{suggest(name, list(by_name))}"
                    )
                if not by_name[name].send_results:
                    raise ValueError(
                        f"results_to of {peer.name} names {name}, which has send_results: false"
                    )
        destinations = self.destinations({peer.ae_title for peer in self.peers})
        for name, peer in by_name.items():
            if name in destinations and not peer.takes_results:
                raise ValueError(
                    f"peer {name} gets results and needs a port, or send_results: false"
                )
            if name not in destinations and peer.send_results and not peer.ae_title:
                raise ValueError(
                    f"peer {name} would get nothing; name it in the results_to of a peer that sends"
                )
        return self

    @model_validator(mode="after")
    def _hl7_knows_its_peers(self) -> Self:
        if self.hl7 is None:
            return self
        if any(peer.name.upper() == RIS for peer in self.peers):
            raise ValueError(f"with hl7, the log uses the name {RIS} itself; rename that peer")
        senders = [peer.name for peer in self.peers if peer.ae_title]
        if not senders:
            raise ValueError("hl7 announces only studies from peers; list your PACS under peers")
        # To this RIS, another hospital's patient IDs would mean other patients.
        if len(senders) > 1 and not self.hl7.from_peers:
            raise ValueError(
                "hl7.from_peers must name the peers whose studies this RIS knows, among "
                f"{', '.join(senders)}"
            )
        for name in self.hl7.from_peers:
            if name not in senders:
                raise ValueError(
                    f"hl7.from_peers names no sending peer '{name}'; {suggest(name, senders)}"
                )
        return self

    @model_validator(mode="after")
    def _tls_has_its_files(self) -> Self:
        users = [f"peer {peer.name} has tls: true" for peer in self.peers if peer.tls]
        users += ["node.tls_port is set"] if self.node.tls_port else []
        if users and (lacking := [f"tls.{key}" for key, path in self.tls if path is None]):
            raise ValueError(f"{users[0]}, which needs {' and '.join(lacking)}")
        return self

    @model_validator(mode="after")
    def _each_listener_has_its_port(self) -> Self:
        if self.node.tls_port == self.node.port:
            raise ValueError(
                f"node.port and node.tls_port are both {self.node.port}; the node listens on each, "
                "so they must differ"
            )
        return self

    def adopt(self, new: "Settings") -> None:
        """Take the `RELOADED` sections of `new`, in one step, for all that hold these settings."""
        sections = {name: getattr(new, name) for name in RELOADED}
        try:
            Settings.model_validate(self.model_copy(update=sections))
        except ValidationError as error:
            problems = "; ".join(map(_error_message, error.errors()))
            raise InputError(f"until a restart the other settings stay, and {problems}") from error
        vars(self).update(sections)

    def destinations(self, senders: set[str]) -> list[str]:
        """The names of the peers that get the results of a study from these AE titles."""
        names = []
        for peer in self.peers:
            if peer.ae_title and peer.ae_title in senders:
                names += peer.results_to or ([peer.name] if peer.send_results else [])
        return list(dict.fromkeys(names))

    @property
    def announced_senders(self) -> set[str]:
        """The AE titles whose studies the RIS hears of. A sole sender need not be named."""
        named = (self.hl7.from_peers or [peer.name for peer in self.peers]) if self.hl7 else []
        return {peer.ae_title for peer in self.peers if peer.ae_title and peer.name in named}

    @property
    def sqlite_file(self) -> Path:
        return self.data_dir / "log.sqlite"

    @property
    def database_location(self) -> str:
        """For messages, so not the URL, which may hold a password."""
        return "the database that database_url names" if self.database_url else str(self.data_dir)

    @property
    def connection_url(self) -> str:
        from storage.database import sqlite_url  # SQLAlchemy is slow to import

        return self.database_url or sqlite_url(self.sqlite_file)


def changed_keys(old: ConfigSection, new: ConfigSection) -> list[str]:
    """Such as `node.port`. A list counts as one key."""
    keys = []
    for key, before in old:
        after = getattr(new, key)
        if isinstance(before, ConfigSection) and isinstance(after, ConfigSection):
            keys += [f"{key}.{inner}" for inner in changed_keys(before, after)]
        elif before != after:
            keys.append(key)
    return keys


class _Loader(yaml.SafeLoader):
    """Refuses a duplicate key, and does not read 007 as 7.

    Numbers and booleans stay text here; each setting converts to its own type.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(
                    None, None, f"the key '{key.value}' appears twice", key.start_mark
                )
        return super().construct_mapping(node, deep)


for _kind in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _loader, node: node.value)


def config_file(path: Path | None) -> Path | None:
    """`path`, else `./config.yaml` if there is one."""
    return Path("config.yaml") if path is None and Path("config.yaml").is_file() else path


def load_settings(path: Path | None) -> Settings:
    """Paths start at the file's folder."""
    path = config_file(path)
    data = _read(path) if path else {}
    _check_environment()
    try:
        settings = Settings(**data)
    except ValidationError as error:
        problems = "; ".join(map(_error_message, error.errors()))
        raise InputError(f"{path or 'configuration'}: {problems}") from error
    except SettingsError as error:
        raise InputError(
            f"{error}: lists and sections in the environment are written as JSON"
        ) from error
    return _with_absolute_paths(settings, path.parent if path else Path())


def parse_routing(text: str) -> Routing:
    """The `routing` section, with its heading or without."""
    try:
        data = yaml.load(text, _Loader)
        is_headed = isinstance(data, dict) and "routing" in data
        return Routing.model_validate(data["routing"] if is_headed else data)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        where = f" from line {mark.line + 1}" if mark else ""
        raise InputError(f"this is not valid YAML{where}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"this is not valid YAML: {in_brief(error)}") from error
    except ValidationError as error:
        raise InputError("; ".join(map(_error_message, error.errors()))) from error


def _error_message(error: Mapping[str, Any]) -> str:
    """In an administrator's words. It quotes no value, since one might be a password."""
    key = ".".join(map(str, error["loc"]))
    message = _REWORDED.get(error["type"], error["msg"].removeprefix("Value error, "))
    if error["type"] in ("float_parsing", "int_parsing"):
        unit = _UNITS.get(key.rpartition("_")[2])
        number = "a whole number" if error["type"] == "int_parsing" else "a number"
        message = f"write {number}{f' of {unit}' if unit else ''}, with no unit or comma"
    if key in _MAY_BE_FOR_EVER:
        message += ", or null to keep for ever"
    if key == "analysis.device":
        message = "write auto, cpu, cuda or cuda:N"
    return f"{key}: {message}" if key else message


def _with_absolute_paths(value: Value, base: Path) -> Value:
    """A copy in which every relative path starts at `base`."""
    resolved: Any = value
    if isinstance(value, Path):
        path = base.resolve() / value.expanduser()
        # A certificate or token is often renewed by repointing a symlink, so that is not resolved.
        resolved = path if path.is_file() else path.resolve()
    elif isinstance(value, list):
        resolved = [_with_absolute_paths(item, base) for item in value]
    elif isinstance(value, ConfigSection):
        changed = {
            key: new for key, old in value if (new := _with_absolute_paths(old, base)) != old
        }
        resolved = value.model_copy(update=changed)
    return cast(Value, resolved)


def _check_environment() -> None:
    known = list(Settings.model_fields)
    for name in os.environ:
        key, nested, _ = name.removeprefix(ENVIRONMENT_PREFIX).lower().partition("__")
        # Kubernetes sets others by itself, such as PANCREAS_PORT, so only near misses count.
        meant = name.startswith(ENVIRONMENT_PREFIX) and (
            nested or get_close_matches(key, known, cutoff=0.8)
        )
        if meant and key not in known:
            raise InputError(f"unknown setting {name} in the environment; {suggest(key, known)}")


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = yaml.load(file, _Loader) or {}
    except OSError as error:
        raise InputError(f"cannot read the config file {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold keys and values, such as `node: {{port: 11112}}`")
    for key in data:  # before pydantic-settings, which takes some names as options of its own
        if key not in Settings.model_fields:
            raise InputError(f"{path}: unknown key '{key}'; {_hint(str(key))}")
    return data


def _hint(key: str) -> str:
    sections = [
        name
        for name, field in Settings.model_fields.items()
        if isinstance(field.default, ConfigSection) and key in type(field.default).model_fields
    ]
    sections += ["an entry of peers"] if key in Peer.model_fields else []
    sections += ["hl7"] if key in Hl7.model_fields else []
    if sections:
        return f"indent it beneath {' or '.join(sections)}"
    return suggest(key, list(Settings.model_fields))

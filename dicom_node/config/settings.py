"""The whole configuration, and the checks that span its sections."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from dicom_node.config.addresses import is_loopback
from dicom_node.config.analysis import Analysis
from dicom_node.config.error_messages import in_plain_words
from dicom_node.config.hl7 import RIS, Hl7
from dicom_node.config.housekeeping import Alerts, Retention
from dicom_node.config.node import Node
from dicom_node.config.oidc import Oidc
from dicom_node.config.peers import Peer
from dicom_node.config.priors import Priors
from dicom_node.config.routing import Routing
from dicom_node.config.section import ConfigSection, suggest
from dicom_node.config.tls import Tls
from dicom_node.config.triage import Triage
from dicom_node.config.web import Web
from pipelines.errors import InputError

ENVIRONMENT_PREFIX = "PANCREAS_"
# These change while the node runs, so read them from the settings at each use, and keep no copy.
RELOADED = ("peers", "hl7", "routing")


class Results(ConfigSection):
    send_not_assessed: bool = False  # also send a report that says why a study was not assessed
    omit_empty_frames: bool = False  # makes the SEG smaller, but older viewers misplace it
    # Results that are still unsent after this count as undelivered.
    retry_days: float = Field(default=7, gt=0, le=3650)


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
            problems = in_plain_words(error)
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

"""Reading the settings: defaults, then `config.yaml`, then the environment."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from pydantic import ValidationError
from pydantic_settings import SettingsError

from dicom_node.config.error_messages import in_plain_words
from dicom_node.config.hl7 import Hl7
from dicom_node.config.peers import Peer
from dicom_node.config.routing import Routing
from dicom_node.config.section import ConfigSection, suggest
from dicom_node.config.settings import ENVIRONMENT_PREFIX, Settings
from pipelines.errors import InputError, in_brief

Value = TypeVar("Value")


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
        raise InputError(f"{path or 'configuration'}: {in_plain_words(error)}") from error
    except SettingsError as error:
        raise InputError(
            f"{error}: lists and sections in the environment are written as JSON"
        ) from error
    return _with_absolute_paths(settings, path.parent if path else Path())


def parse_routing(text: str) -> Routing:
    """The `routing` section, with its heading or without."""
    try:
        data = yaml.load(text, _Loader)
        if not (isinstance(data, dict) and "routing" in data):
            return Routing.model_validate(data)
        if stray := [key for key in data if key not in Settings.model_fields]:
            raise InputError(f"the key '{stray[0]}' is outside routing; indent it")
        return Routing.model_validate(data["routing"])
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        where = f" from line {mark.line + 1}" if mark else ""
        raise InputError(f"this is not valid YAML{where}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"this is not valid YAML: {in_brief(error)}") from error
    except ValidationError as error:
        raise InputError(in_plain_words(error)) from error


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

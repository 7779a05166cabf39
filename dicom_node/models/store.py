"""The installed models, and which model fills each role. Importing this does not import torch.

models/<name>/        a model folder
models/choices.json   every `models use`, oldest first; the last one for a role holds
models/shadow.json    the candidate that `models shadow` chose, if any
"""

import fcntl
import logging
import os
import pwd
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from pipelines.errors import InputError, in_brief
from pipelines.models.folder import (
    BUNDLED,
    CARD,
    files_of,
    is_bundled,
    peek_card,
    read_card,
    write_card,
)
from pipelines.models.roles import ROLES
from storage.spool import sync

logger = logging.getLogger(__name__)

DEFAULT = "bundled"  # as a name: whichever model the release brings for a role, if any
SHADOW = "shadow.json"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")  # it goes into paths and DICOM's short strings


class Choice(BaseModel):
    at: datetime
    by: str
    role: str
    model: str
    version: str


_CHOICES, _CHOICES_FILE = TypeAdapter(list[Choice]), "choices.json"


@dataclass(frozen=True)
class ModelStore:
    data_dir: Path

    @property
    def root(self) -> Path:
        return self.data_dir / "models"

    def bundled(self) -> dict[str, Path]:
        folders = [BUNDLED / role for role in ROLES if is_bundled(role)]
        return {peek_card(folder).name: folder for folder in folders}

    def installed(self) -> dict[str, Path]:
        folders = sorted(self.root.iterdir()) if self.root.exists() else []
        return {f.name: f for f in folders if f.is_dir() and _NAME.fullmatch(f.name)}

    def available(self) -> dict[str, Path]:
        return self.bundled() | self.installed()

    def folder(self, name: str) -> Path:
        known = self.available()
        if name not in known:
            raise InputError(f"no model '{name}' is in {self.root}; there are {', '.join(known)}")
        return known[name]

    def find(self, model: str | None, role: str) -> Path:
        """A model by its folder or its name; with neither, the one in use."""
        if model is None:
            return self.in_use()[role]
        if Path(model).is_dir():
            return Path(model)
        return BUNDLED / role if model.lower() == DEFAULT else self.folder(model.lower())

    def role_of(self, *models: str) -> str:
        """That on the first one's card. The name `bundled` fits any role; alone, it means pdac."""
        named = (name for name in models if Path(name).is_dir() or name.lower() != DEFAULT)
        return next((peek_card(self.find(name, "")).role for name in named), "pdac")

    def writable(self, folder: Path, asked_for: str | Path | None) -> Path:
        """The folder itself; for a bundled model, the site's own copy, which is made if need be.

        Only a user who has `asked_for` a bundled model by its folder writes into the package.
        """
        is_named = asked_for is not None and Path(asked_for).resolve() == folder.resolve()
        if is_named or not folder.resolve().is_relative_to(BUNDLED.resolve()):
            return folder
        card = read_card(folder)
        if (name := f"{card.name}-{card.version}") not in self.installed():
            with self.installing(name) as (staged, _):
                for file in files_of(card.role):
                    shutil.copyfile(folder / file, staged / file)
                write_card(staged, card.model_copy(update={"name": name}))
        return self.root / name

    def choices(self) -> list[Choice]:
        file = self.root / _CHOICES_FILE
        try:
            return _CHOICES.validate_json(file.read_bytes())
        except FileNotFoundError:
            return []
        except ValidationError as error:
            raise InputError(
                f"{file} is damaged ({in_brief(error)}); move it away, then `models use` again"
            ) from error

    def chosen(self) -> dict[str, str]:
        """The name of each role's model, or `DEFAULT`."""
        return dict.fromkeys(ROLES, DEFAULT) | {c.role: c.model for c in self.choices()}

    def last_choice_ns(self) -> int:
        """It changes with each `models use`, and is quick to look up."""
        file = self.root / _CHOICES_FILE
        return file.stat().st_mtime_ns if file.exists() else 0

    def in_use(self) -> dict[str, Path]:
        """The folder of each role that has a model."""
        return {
            role: self._path(name, role)
            for role, name in self.chosen().items()
            if name != DEFAULT or is_bundled(role)
        }

    def _path(self, name: str, role: str) -> Path:
        """Of a chosen model, even if it has gone. A bundled one may have another role too."""
        if name == DEFAULT:
            return BUNDLED / role
        installed = self.root / name
        return installed if installed.is_dir() else self.bundled().get(name, installed)

    @contextmanager
    def installing(self, name: str) -> Iterator[tuple[Path, Path]]:
        """A folder to write the model in, and one for scratch. The model appears atomically."""
        if not _NAME.fullmatch(name) or name == DEFAULT:
            raise InputError(
                f"'{name}' cannot name a model: give --name with up to 32 letters, digits, - and _"
            )
        with self._locked("install"), self._scratch(self.root / ".installing") as work:
            if name in self.available():
                raise InputError(f"a model called {name} is there already; remove or rename one")
            staged = work / "model"
            staged.mkdir()
            yield staged, work
            for path in (*staged.iterdir(), staged):
                sync(path)
            staged.rename(self.root / name)
            sync(self.root)

    def use(self, name: str, role: str) -> str:
        """Returns the name of the model that had the role."""
        with self._locked("choose"):
            choice, before = self._new_choice(name, role), self.chosen()[role]
            if choice.model != before:
                with suppress(InputError):  # a damaged shadow.json must not prevent a switch
                    self._adjust_shadow(choice)
                self._save(_CHOICES_FILE, _CHOICES.dump_json([*self.choices(), choice], indent=1))
            return before

    def _new_choice(self, name: str, role: str) -> Choice:
        version = "" if name == DEFAULT else read_card(self.folder(name), role).version
        model = DEFAULT if self.bundled().get(name) == BUNDLED / role else name
        return Choice(at=datetime.now(UTC), by=_user(), role=role, model=model, version=version)

    def _adjust_shadow(self, switch: Choice) -> None:
        shadow = self.shadow()
        if shadow and (shadow.model, shadow.role) == (switch.model, switch.role):
            (self.root / SHADOW).unlink()
        elif shadow and shadow.role != switch.role:
            # On earlier studies, what the switch changes would pass for the candidate's doing.
            shadow.at = switch.at
            self._save(SHADOW, shadow.model_dump_json(indent=1).encode())

    def shadow(self) -> Choice | None:
        """The candidate that runs beside the models in use."""
        file = self.root / SHADOW
        try:
            return Choice.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise InputError(
                f"{file} is damaged ({in_brief(error)}); run `models shadow --stop`"
            ) from error

    def start_shadow(self, name: str, role: str) -> None:
        """It replaces any other candidate. The same one again keeps the time that it began."""
        if not is_bundled(role):
            raise InputError(f"no pipeline reads the role {role}, so no result could differ")
        with self._locked("choose"):
            choice = self._new_choice(name, role)
            if choice.model == self.chosen()[role]:
                raise InputError(f"{name} has the role {role} already; name another model")
            if (before := self.shadow()) and (before.model, before.role) == (choice.model, role):
                return
            self._save(SHADOW, choice.model_dump_json(indent=1).encode())

    def stop_shadow(self) -> None:
        with self._locked("choose"):
            (self.root / SHADOW).unlink(missing_ok=True)

    def path_of(self, choice: Choice) -> Path:
        return self._path(choice.model, choice.role)

    def id_of(self, choice: Choice) -> tuple[str, str]:
        """Its name and version now, since new thresholds make a new version."""
        try:
            return peek_card(self.path_of(choice)).id
        except InputError:
            return choice.model, choice.version

    def _save(self, name: str, contents: bytes) -> None:
        draft = self.root / f".{name}"
        draft.write_bytes(contents)
        sync(draft)
        draft.replace(self.root / name)
        sync(self.root)

    def remove(self, name: str) -> None:
        if name in self.bundled():
            raise InputError(f"{name} is bundled, and cannot be removed")
        with self._locked("choose"), self._scratch(self.root / ".removing") as work:
            if roles := [role for role, model in self.chosen().items() if model == name]:
                raise InputError(
                    f"{name} is in use; first run: pancreas-node models use {DEFAULT} "
                    f"--role {roles[0]}"
                )
            if (shadow := self.shadow()) and shadow.model == name:
                raise InputError(
                    f"{name} runs in the shadow; first run: pancreas-node models shadow --stop"
                )
            self.folder(name).rename(work / name)

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """No model is chosen or removed meanwhile. One may still be installed."""
        with self._locked("choose"):
            yield

    @contextmanager
    def _locked(self, purpose: str) -> Iterator[None]:
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)  # images will lie there too
        self.root.mkdir(exist_ok=True)
        with (self.root / f".{purpose}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logger.warning("waiting for another `models` command to finish")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _scratch(self, folder: Path) -> Iterator[Path]:
        """An empty scratch folder. A killed command may have left one behind."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def cards_of(folders: dict[str, Path]) -> tuple[bytes, ...]:
    """They change whenever a model's output or its validation does."""
    return tuple((f / CARD).read_bytes() if (f / CARD).is_file() else b"" for f in folders.values())


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return f"user {os.getuid()}"

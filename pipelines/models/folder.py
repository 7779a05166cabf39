"""A model on disk: `weights.safetensors`, `plan.json` and `card.yaml` in one folder.

The cyst classifiers have `classifiers.json` in place of weights and plan.
"""

import datetime
import hashlib
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, RootModel, ValidationError

from pipelines.clinical.structures import VESSELS
from pipelines.errors import InputError, as_input_error
from pipelines.findings import ModelId
from pipelines.inference.plan import Plan
from pipelines.models.roles import ROLES, lacking

BUNDLED = Path(__file__).parent / "bundled"
WEIGHTS, PLAN, CARD = "weights.safetensors", "plan.json", "card.yaml"
CLASSIFIERS = "classifiers.json"
# A model's networks, by their names in its plan and weights. The segmenter fills the role. A
# locator is optional.
LOCATOR, SEGMENTER = "locator", "outliner"

PlanType = TypeVar("PlanType", bound=BaseModel)
Plans = RootModel[dict[str, Plan]]
Phase = Literal["arterial", "portal", "delayed"]
Figures = dict[str, dict[str, float | int | str]]


class Validation(BaseModel):
    """One scoring against the pathology of real patients whom training did not see."""

    model_config = ConfigDict(extra="forbid")

    version: str  # of the model that was scored
    date: datetime.date
    patients: int
    shortfalls: list[str]  # none: it passed


class Lineage(BaseModel):
    """What a model and its ancestors learned from, validation cases included."""

    model_config = ConfigDict(extra="forbid")

    started_from: list[str] = []  # the nearest first
    unrecorded: list[str] = []  # the models whose patients are not known
    patients: list[str] = []  # as their datasets call them
    scans: list[str] = []  # the first digits of each image file's SHA-256


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    name: str
    role: str
    version: str
    licence: str
    data: Literal["real", "simulated", "real and simulated", "published figures", "not stated"]
    training: str
    phases: list[Phase] = []  # of enhanced CT, that it was validated on
    sources: list[str]
    limits: list[str]
    held_out: Figures = {}
    validations: list[Validation] | None = None  # oldest first
    lineage: Lineage | None = None

    @property
    def id(self) -> ModelId:
        return ModelId(self.name, self.version)

    @property
    def is_validated(self) -> bool:
        """The latest validation decides."""
        latest = self.validations[-1] if self.validations else None
        return latest is not None and latest.version == self.version and not latest.shortfalls


def is_bundled(role: str) -> bool:
    """True of each role that a pipeline reads."""
    return (BUNDLED / role / CARD).is_file()


def files_of(role: str | None) -> tuple[str, ...]:
    """Those that decide a model's output."""
    return (CLASSIFIERS,) if role == "pcn" else (WEIGHTS, PLAN)


def content_version(folder: Path, role: str | None = None) -> str:
    """A model's version is a digest of what decides its output."""
    *binary, text = files_of(role)
    digest = hashlib.sha256()
    for name in binary:
        with (folder / name).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    digest.update(b"".join((folder / text).read_bytes().split()))
    return digest.hexdigest()[:8]


def peek_card(folder: Path) -> Card:
    """Without checking it against the weights."""
    with as_input_error(
        f"{folder} is not a model folder", OSError, yaml.YAMLError, ValidationError
    ):
        card = Card.model_validate(yaml.safe_load((folder / CARD).read_bytes()))
    if card.role not in ROLES:
        raise InputError(f"{folder / CARD} names the unknown role '{card.role}'")
    return card


def read_card(folder: Path, role: str | None = None) -> Card:
    """The card of a model that is whole, and can fill the role if one is given."""
    card = peek_card(folder)
    with as_input_error(f"{folder} is not a model folder", OSError):
        version = content_version(folder, card.role)
    if card.version != version:
        files = " or ".join(files_of(card.role))
        raise InputError(f"{folder}: {files} is not the one that the card describes")
    if role and role not in (roles := roles_of(folder)):
        raise InputError(f"{card.name} cannot fill the role {role}, only {' or '.join(roles)}")
    return card


def write_card(folder: Path, card: Card) -> None:
    fields, draft = card.model_dump(exclude_none=True), folder / f".{CARD}"
    draft.write_text(
        yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=96), encoding="utf-8"
    )
    draft.replace(folder / CARD)  # a running node may be reading it


def read_plan(folder: Path, kind: type[PlanType]) -> PlanType:
    with as_input_error(f"{folder / PLAN} is not valid", OSError, ValidationError):
        return kind.model_validate_json((folder / PLAN).read_bytes())


def write_plan(folder: Path, plan: BaseModel) -> None:
    (folder / PLAN).write_text(plan.model_dump_json(indent=1) + "\n", encoding="utf-8")


def rewrite_plan(folder: Path, plan: BaseModel) -> None:
    """The model gets a new version, and its card loses the test figures of the old one."""
    card = read_card(folder)
    write_plan(folder, plan)
    if (version := content_version(folder)) != card.version:
        kept = {key: row for key, row in card.held_out.items() if not key.startswith("test:")}
        write_card(folder, card.model_copy(update={"version": version, "held_out": kept}))


def segments_images(folder: Path) -> bool:
    """False for a classifier, and for the node's own subregion model, whose input is a mask."""
    if ROLES[peek_card(folder).role].needs is None:
        return False
    return SEGMENTER in read_plan(folder, RootModel[dict[str, Any]]).root


def borrowed_work(folder: Path) -> list[str]:
    """What the bundled gland model does for a gland model that cannot do it itself."""
    plans = read_plan(folder, Plans).root
    can = {
        "locate the gland": LOCATOR in plans,
        "find the vessels": set(VESSELS) <= set(plans[SEGMENTER].structures),
    }
    return [work for work, able in can.items() if not able]


def roles_of(folder: Path) -> list[str]:
    """That on its card, then any other that its labels suffice for."""
    own = peek_card(folder).role
    if not segments_images(folder):
        return [own]
    structures = read_plan(folder, Plans).root[SEGMENTER].structures
    return [own] + [
        name
        for name, role in ROLES.items()
        if name != own and role.modality == ROLES[own].modality and not lacking(name, structures)
    ]

"""A model on disk: `weights.safetensors`, `plan.json` and `card.yaml` in one folder."""

import hashlib
from pathlib import Path
from typing import Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from pipelines.errors import InputError
from pipelines.findings import ModelId

BUNDLED = Path(__file__).parent / "bundled"
WEIGHTS, PLAN, CARD = "weights.safetensors", "plan.json", "card.yaml"

PlanType = TypeVar("PlanType", bound=BaseModel)
Figures = dict[str, dict[str, float | int | str]]


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    name: str
    role: str
    version: str
    licence: str
    data: Literal["real", "simulated", "real and simulated"]
    training: str
    sources: list[str]
    limits: list[str]
    held_out: Figures = {}

    @property
    def id(self) -> ModelId:
        return ModelId(self.name, self.version)


def content_version(folder: Path) -> str:
    """A model's version is a digest of what decides its output."""
    content = (folder / WEIGHTS).read_bytes() + b"".join((folder / PLAN).read_bytes().split())
    return hashlib.sha256(content).hexdigest()[:8]


def read_card(folder: Path, role: str) -> Card:
    """The card of a model that is whole and has this role."""
    try:
        card = Card.model_validate(yaml.safe_load((folder / CARD).read_bytes()))
        version = content_version(folder)
    except (OSError, yaml.YAMLError, ValidationError) as error:
        raise InputError(f"{folder} is not a model folder: {error}") from error
    if card.role != role:
        raise InputError(f"{folder} holds a {card.role} model, not a {role} model")
    if card.version != version:
        raise InputError(f"{folder}: {WEIGHTS} or {PLAN} is not the one that the card describes")
    return card


def write_card(folder: Path, card: Card) -> None:
    text = yaml.safe_dump(card.model_dump(), sort_keys=False, allow_unicode=True, width=96)
    (folder / CARD).write_text(text, encoding="utf-8")


def read_plan(folder: Path, kind: type[PlanType]) -> PlanType:
    try:
        return kind.model_validate_json((folder / PLAN).read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / PLAN} is not valid: {error}") from error

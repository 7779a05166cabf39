"""The base of every section of the configuration."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


def suggest(word: str, known: list[str]) -> str:
    lowered = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), lowered, n=1, cutoff=0.5)
    return (
        f"did you mean '{lowered[nearest[0]]}'?"
        if nearest
        else f"known are {', '.join(known[:12])}"
    )


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if data is None:  # a heading with everything under it commented out
            return {}
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(
                    f"unknown key '{key}'; {suggest(str(key), list(cls.model_fields))}"
                )
        if isinstance(data, dict):
            lists = (name for name, field in cls.model_fields.items() if field.default == [])
            return data | {name: [] for name in lists if data.get(name, []) is None}
        return data

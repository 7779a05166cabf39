"""The base of every section of the configuration."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

MAX_LISTED = 20  # enough for every section's keys, but not for DICOM's keywords


def suggest(word: str, known: list[str]) -> str:
    lowered = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), lowered, n=1, cutoff=0.5)
    if nearest:
        return f"did you mean '{lowered[nearest[0]]}'?"
    more = " and others" if len(known) > MAX_LISTED else ""
    return f"known are {', '.join(known[:MAX_LISTED])}{more}"


class ConfigSection(BaseModel):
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

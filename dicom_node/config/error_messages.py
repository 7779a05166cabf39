"""What is wrong with a configuration, in an administrator's words."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

_REWORDED = {  # pydantic's own messages for these name Python types
    "model_type": "this is a section, so write keys and values, indented beneath it",
    "list_type": "this is a list, so begin each entry with '- '",
}
_UNITS = {unit: unit for unit in ("seconds", "minutes", "hours", "days", "years")} | {"gb": "GB"}
_MAY_BE_FOR_EVER = ("retention.images_days", "retention.results_days", "retention.log_days")


def in_plain_words(error: ValidationError) -> str:
    """It quotes no value, since one might be a password."""
    return "; ".join(map(_message, error.errors()))


def _message(error: Mapping[str, Any]) -> str:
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

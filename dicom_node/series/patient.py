"""The patient's age and sex, and what was ordered, as far as the tags give them."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Literal

from pydicom import Dataset

from dicom_node.series.files import BadImage, as_bad_image, text

_YEARS_IN = {"Y": 1.0, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}
_PROCEDURES = (
    "ProcedureCodeSequence",
    "RequestedProcedureCodeSequence",
    "ScheduledProtocolCodeSequence",
    "PerformedProtocolCodeSequence",
)
OLDEST_YEARS = 115  # beyond it, a date of birth is a placeholder such as 1 January 1900


def age_years(header: Dataset) -> float | None:
    """PatientAge, else the time from birth to the study. De-identified files often say 0."""
    ages = []
    if age := re.fullmatch(r"(\d{1,3}) ?(?:([YMWD])[A-Z]*)?", text(header, "PatientAge").upper()):
        ages.append(int(age[1]) * _YEARS_IN[age[2] or "Y"])
    with suppress(ValueError):
        born, scanned = (
            datetime.strptime(re.sub(r"\D", "", text(header, keyword)), "%Y%m%d")
            for keyword in ("PatientBirthDate", "StudyDate")
        )
        years = (scanned - born).days / 365.25
        ages.append(years if years < 1 else years // 1)
    return next((years for years in ages if 0 < years <= OLDEST_YEARS), None)


def sex(header: Dataset) -> Literal["F", "M"] | None:
    known: dict[str, Literal["F", "M"]] = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M"}
    return known.get(text(header, "PatientSex").upper())


def procedure_codes(header: Dataset) -> list[str]:
    """The values and meanings of the procedures that were requested, scheduled or done."""
    with suppress(BadImage), as_bad_image("its procedure codes"):
        return [
            value
            for holder in (header, *(header.get("RequestAttributesSequence") or ()))
            for keyword in _PROCEDURES
            for code in holder.get(keyword) or ()
            for part in ("CodeValue", "CodeMeaning")
            if (value := text(code, part))
        ]
    return []

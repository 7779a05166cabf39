"""Routing rules as data. `routing` applies them."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dicom_node.config.section import ConfigSection, suggest

STACK_FACTS = (
    "CallingAETitle",
    "CalledAETitle",
    "Plane",
    "SliceCount",
    "SliceStepMm",
    "CoverageMm",
    "MissingSlices",
    "MRContrast",
    "FatSaturated",
    "ProcedureCode",
    "AgeYears",
)
# Those of the default rules, so that reading the usual config needs no DICOM dictionary.
_COMMON_TAGS = (
    "ImageType",
    "RescaleType",
    "SeriesDescription",
    "ContrastBolusAgent",
    "StudyDescription",
)
_TAG_NUMBER = re.compile(r"\(?([0-9a-f]{4}),? ?([0-9a-f]{4})\)?", re.IGNORECASE)
_TESTS = ("one_of", "matches", "at_least", "at_most", "present")

Texts = Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class Condition(ConfigSection):
    """True when every test given holds. On an absent or empty tag only `present: false` does."""

    tag: str
    one_of: Texts | None = None
    matches: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    present: bool | None = None

    @field_validator("tag")
    @classmethod
    def _known_tag(cls, tag: str) -> str:
        if number := _TAG_NUMBER.fullmatch(tag):
            return "".join(number.groups()).upper()
        if tag in STACK_FACTS or tag in _COMMON_TAGS:
            return tag
        from pydicom.datadict import keyword_dict

        known = [*STACK_FACTS, *keyword_dict]
        for name in known:
            if name.lower() == tag.replace(" ", "").lower():
                return name
        raise ValueError(f"unknown tag '{tag}'; {suggest(tag, known)}")

    @field_validator("matches")
    @classmethod
    def _valid_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"'{pattern}' is not a regular expression: {error}") from error
        return pattern

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if all(getattr(self, test) is None for test in _TESTS):
            raise ValueError(f"the condition on {self.tag} needs one of {', '.join(_TESTS)}")
        return self

    def holds(self, values: list[str]) -> bool:
        """A tag with several values passes a test when any one of them does."""
        numbers = [
            float(value)
            for value in values
            if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value)
        ]
        wanted = {text.casefold() for text in self.one_of or ()}
        wanted_numbers = {float(text) for text in wanted if re.fullmatch(r"-?\d+\.?\d*", text)}
        return (
            (self.present is None or self.present == bool(values))
            and (
                self.one_of is None
                or any(value.casefold() in wanted for value in values)
                or bool(wanted_numbers.intersection(numbers))
            )
            and (
                self.matches is None
                or any(re.search(self.matches, v, re.IGNORECASE) for v in values)
            )
            and (self.at_least is None or any(number >= self.at_least for number in numbers))
            and (self.at_most is None or any(number <= self.at_most for number in numbers))
        )

    def __str__(self) -> str:
        tests = {test: getattr(self, test) for test in _TESTS}
        return f"{self.tag} " + " and ".join(
            f"{test.replace('_', ' ')} {'/'.join(value) if isinstance(value, list) else value}"
            for test, value in tests.items()
            if value is not None
        )


class Rule(ConfigSection):
    enabled: bool = True
    modality: Annotated[Literal["CT", "MR"], BeforeValidator(lambda v: str(v).upper())]
    min_age_years: float = Field(default=18, ge=0)  # a patient of unknown age is analysed
    require: list[Condition] = []
    exclude: list[Condition] = []
    prefer: list[Condition] = []


class AbdominalCTRule(Rule):
    modality: Annotated[Literal["CT"], BeforeValidator(lambda v: str(v).upper())] = "CT"
    require: list[Condition] = [
        Condition(tag="SliceCount", at_least=10),
        Condition(tag="SliceStepMm", at_most=7.5),
    ]
    exclude: list[Condition] = [
        Condition(tag="ImageType", matches=r"\b(LOCALIZER|MIP|MINIP|MAXIMUM|MINIMUM)\b"),
        Condition(tag="RescaleType", matches="^(?!HU|US$|Houns)"),
    ]
    prefer: list[Condition] = [
        Condition(tag="Plane", one_of=["axial"]),
        Condition(tag="SeriesDescription", matches="portal|venous|\\bpvp?\\b"),
        Condition(tag="ContrastBolusAgent", present=True),
        Condition(tag="MissingSlices", at_most=0),
        Condition(tag="SliceStepMm", at_most=3.1),
    ]


class T2Rule(Rule):
    modality: Annotated[Literal["MR"], BeforeValidator(lambda v: str(v).upper())] = "MR"
    require: list[Condition] = [
        Condition(tag="MRContrast", one_of=["T2"]),
        Condition(tag="Plane", one_of=["axial", "coronal"]),
        Condition(tag="SliceCount", at_least=8),
        Condition(tag="SliceStepMm", at_least=2.5, at_most=12),
    ]
    prefer: list[Condition] = [
        Condition(tag="Plane", one_of=["axial"]),
        Condition(tag="MissingSlices", at_most=0),
        Condition(tag="FatSaturated", one_of=["yes"]),
    ]
    # Any one of these marks the study as that of a patient with ADPKD.
    marked_by: list[Condition] = [Condition(tag="StudyDescription", matches="ADPKD")]
    only_marked: bool = False

    @model_validator(mode="after")
    def _can_be_marked(self) -> Self:
        if self.only_marked and not self.marked_by:
            raise ValueError("only_marked needs a condition under marked_by")
        return self


class Routing(ConfigSection):
    """One rule for each pipeline, under its name in `pipelines.catalogue`."""

    subregion: AbdominalCTRule = AbdominalCTRule()
    pdac: AbdominalCTRule = AbdominalCTRule()
    pcn: AbdominalCTRule = AbdominalCTRule()
    adpkd: T2Rule = T2Rule()

    def enabled(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self if rule.enabled}

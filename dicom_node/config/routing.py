"""The `routing` section of the configuration. `dicom_node.analysis.routing` applies it."""

import json
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    create_model,
    field_validator,
    model_validator,
)

from dicom_node.config.section import ConfigSection, suggest
from pipelines.catalogue import ON_MR, TITLES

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

    tag: str  # a DICOM keyword or number, or a fact about the stack
    one_of: Texts | None = None  # a value equals one of these
    matches: str | None = None  # a value contains this regular expression
    at_least: float | None = None  # a value is this number or more
    at_most: float | None = None  # a value is this number or less
    present: bool | None = None  # the tag has a value, or with false has none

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
    enabled: bool = True  # with false, the rule's pipelines do not run
    # Other stacks are skipped.
    modality: Annotated[Literal["CT", "MR"], BeforeValidator(lambda v: str(v).upper())]
    # Younger patients are skipped; one of unknown age is analysed.
    min_age_years: float = Field(default=18, ge=0)
    require: list[Condition] = []  # conditions that must all hold
    exclude: list[Condition] = []  # conditions of which none may hold
    prefer: list[Condition] = []  # conditions that rank the stacks; each outweighs all later ones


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
    # Any one of these conditions marks the patient as having ADPKD.
    marked_by: list[Condition] = [Condition(tag="StudyDescription", matches="ADPKD")]
    only_marked: bool = False  # skip the studies that are not marked

    @model_validator(mode="after")
    def _can_be_marked(self) -> Self:
        if self.only_marked and not self.marked_by:
            raise ValueError("only_marked needs a condition under marked_by")
        return self


class PipelineSwitch(ConfigSection):
    enabled: bool = True  # with false, this pipeline does not run


# Every pipeline in the catalogue but the one for MR takes `routing.ct`, and has only a switch.
_CT_PIPELINES = [name for name in TITLES if name not in ON_MR]
_HAD_OWN_RULE = ("subregion", "pdac", "pcn")  # in release 0.1.0

if TYPE_CHECKING:
    _Switches = ConfigSection
else:
    _fields = dict.fromkeys(_CT_PIPELINES, (PipelineSwitch, PipelineSwitch()))
    _Switches = create_model("Switches", __base__=ConfigSection, **_fields)


class Routing(_Switches):
    ct: AbdominalCTRule = AbdominalCTRule()
    adpkd: T2Rule = T2Rule()

    @model_validator(mode="before")
    @classmethod
    def _merge_own_rules(cls, data: Any) -> Any:
        """A rule that is still written under each CT pipeline becomes `ct`, if they agree."""
        if not isinstance(data, dict):
            return data
        given = {name: data.get(name) or {} for name in ("ct", *_HAD_OWN_RULE)}
        if not all(isinstance(keys, dict) for keys in given.values()):
            return data  # the fields' own validation says what is wrong
        shared = given.pop("ct")
        if all(keys.keys() <= {"enabled"} for keys in given.values()):
            return data
        merged = {"ct": shared} if shared else {}
        merged |= {name: shared | _decoded(keys) for name, keys in given.items()}
        rules = TypeAdapter(dict[str, AbdominalCTRule]).validate_python(merged)
        switches = {name: {"enabled": rules[name].enabled} for name in given}
        return data | switches | {"ct": _common_rule(rules)}

    def enabled(self) -> dict[str, Rule]:
        """The rule of each pipeline that runs, in the catalogue's order."""
        rules = {name: self.ct if name in _CT_PIPELINES else self.adpkd for name in TITLES}
        return {n: rule for n, rule in rules.items() if rule.enabled and getattr(self, n).enabled}


def _decoded(keys: dict[str, Any]) -> dict[str, Any]:
    """A list from the environment is still JSON here, since a switch has no such field."""
    texts = {k: keys[k] for k in ("require", "exclude", "prefer") if isinstance(keys.get(k), str)}
    return keys | {key: json.loads(text) for key, text in texts.items() if text.startswith("[")}


def _common_rule(rules: dict[str, AbdominalCTRule]) -> AbdominalCTRule:
    """A disabled pipeline's rule picks nothing, so it need not agree with the others."""
    in_use = {name: rule for name, rule in rules.items() if rule.enabled} or rules
    first, *others = in_use.values()
    differing = [
        key
        for key, value in first
        if key != "enabled" and any(getattr(other, key) != value for other in others)
    ]
    if differing:
        raise ValueError(
            f"one rule now picks the CT for every pipeline, but {', '.join(in_use)} differ in "
            f"{', '.join(differing)}; write the rule that you want under routing.ct "
            "(PANCREAS_ROUTING__CT__ in the environment), and leave only `enabled` under "
            "subregion, pdac and pcn"
        )
    return rules.get("ct") or first.model_copy(update={"enabled": True})

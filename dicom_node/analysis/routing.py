"""Which stacks a pipeline may take, best first, and why it may not take the others."""

from dataclasses import dataclass

import numpy as np

from dicom_node.config.routing import Condition, Routing, Rule, T2Rule
from dicom_node.series.ct_tags import reconstruction_doubt
from dicom_node.series.files import text
from dicom_node.series.mr_tags import is_fat_saturated, mr_contrast
from dicom_node.series.patient import age_years, procedure_codes
from dicom_node.series.stacks import Stack


@dataclass(frozen=True)
class Route:
    candidates: list[Stack]
    skipped: dict[Stack, str]


def values_of(stack: Stack, tag: str) -> list[str]:
    """A tag of the stack's middle slice, or one of `rules.STACK_FACTS`."""
    middle = stack.middle
    grid = stack.grid
    match tag:
        case "CallingAETitle":
            fact = text(middle.header.file_meta, "SendingApplicationEntityTitle")
        case "CalledAETitle":
            fact = text(middle.header.file_meta, "ReceivingApplicationEntityTitle")
        case "Plane":
            fact = stack.plane
        case "SliceCount":
            fact = str(len(stack.frames))
        case "SliceStepMm":
            fact = f"{grid.spacing_mm[0]:.2f}"
        case "CoverageMm":
            fact = f"{np.ptp(grid.offsets_mm):.0f}"
        case "MissingSlices":
            fact = str(grid.missing_slices)
        case "MRContrast":
            fact = mr_contrast(middle.tags) if stack.modality == "MR" else ""
        case "FatSaturated":
            fact = "yes" if is_fat_saturated(middle.tags) else "no"
        case "AgeYears":
            fact = "" if (years := age_years(middle.header)) is None else f"{years:.3g}"
        case "ProcedureCode":
            return procedure_codes(middle.header)
        case _:
            return middle.tags.get(tag)
    return [fact] if fact else []


def _holds(condition: Condition, stack: Stack) -> bool:
    return condition.holds(values_of(stack, condition.tag))


def _quote(condition: Condition, stack: Stack) -> str:
    return f"{condition} (it is {'/'.join(values_of(stack, condition.tag))[:80] or 'absent'})"


def _is_marked(rule: T2Rule, stack: Stack) -> bool:
    return any(_holds(condition, stack) for condition in rule.marked_by)


def _skip_reason(rule: Rule, stack: Stack) -> str | None:
    if stack.modality != rule.modality:
        return f"it is {stack.modality}, and the pipeline takes {rule.modality}"
    if isinstance(rule, T2Rule) and rule.only_marked and not _is_marked(rule, stack):
        marks = " or ".join(_quote(condition, stack) for condition in rule.marked_by)
        return f"the study is not marked as ADPKD, by {marks}"
    if (years := age_years(stack.middle.header)) is not None and years < rule.min_age_years:
        return f"the patient is under {rule.min_age_years:g}, and the models are for adults"
    if stack.defect:
        return stack.defect
    for condition in rule.exclude:
        if _holds(condition, stack):
            return f"excluded by the rule {_quote(condition, stack)}"
    for condition in rule.require:
        if not _holds(condition, stack):
            return f"the rule requires {_quote(condition, stack)}"
    return None


def tagged_doubt(stack: Stack) -> str | None:
    return reconstruction_doubt(stack.middle.tags) if stack.modality == "CT" else None


def _rank(rule: Rule, stack: Stack) -> list[tuple[float, str]]:
    """Scores in order of weight, each with how to say that another stack won on it."""
    tags = stack.middle.tags
    return [
        (not tagged_doubt(stack), "is a conventional image with a soft kernel"),
        *((_holds(c, stack), f"meets the preference {c}") for c in rule.prefer),
        (round(np.ptp(stack.grid.offsets_mm) / 100), "covers more of the body"),
        # With nothing else to go by, a later pass is likelier to be portal than arterial.
        (tags.number("AcquisitionDate") or 0, "was acquired later"),
        (tags.number("AcquisitionTime") or 0, "was acquired later"),
        (tags.number("AcquisitionNumber") or 0, "was acquired later"),
        (-round(stack.grid.spacing_mm[0], 2), "has thinner slices"),
    ]


def route(rule: Rule, stacks: list[Stack]) -> Route:
    reasons = {stack: _skip_reason(rule, stack) for stack in stacks}
    eligible = [stack for stack, why in reasons.items() if why is None]
    eligible.sort(key=lambda stack: [-score for score, _ in _rank(rule, stack)])
    return Route(eligible, {stack: why for stack, why in reasons.items() if why})


def is_marked_adpkd(routing: Routing, stack: Stack) -> bool:
    return _is_marked(routing.adpkd, stack)


def why_outranked(rule: Rule, stack: Stack, winner: Stack) -> str:
    for (score, _), (best, why) in zip(_rank(rule, stack), _rank(rule, winner), strict=True):
        if score != best:
            return f"the chosen stack {why}"
    return "the chosen stack is as good, and comes first"

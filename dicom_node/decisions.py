"""The record of which stack a pipeline took, and why it took no other."""

from dicom_node.result import StackDecision
from dicom_node.routing import Route, route, why_outranked
from dicom_node.rules import Routing, Rule
from dicom_node.series.stacks import Stack, build_stacks
from dicom_node.series.study import Study


def decide(
    pipeline: str, rule: Rule, routed: Route, chosen: Stack | None, declined: dict[Stack, str]
) -> list[StackDecision]:
    """`declined` are the candidates that the pipeline looked at and could not assess."""
    reasons = {}
    for stack in routed.candidates:
        if stack in declined:
            reasons[stack] = f"not assessed: {declined[stack]}"
        elif stack is chosen:
            reasons[stack] = "the best stack left" if declined else "the best stack by the rules"
        else:
            assert chosen is not None
            reasons[stack] = why_outranked(rule, stack, chosen)
    return [
        StackDecision(
            pipeline=pipeline,
            series_uid=stack.series_uid,
            stack=str(stack),
            chosen=stack is chosen,
            reason=why,
        )
        for stack, why in (reasons | routed.skipped).items()
    ]


def dry_run(study: Study, routing: Routing) -> list[StackDecision]:
    """The decisions from the headers alone."""
    stacks = build_stacks(study.frames)
    decisions = []
    for pipeline, rule in routing.enabled().items():
        routed = route(rule, stacks)
        decisions += decide(pipeline, rule, routed, next(iter(routed.candidates), None), {})
    return decisions

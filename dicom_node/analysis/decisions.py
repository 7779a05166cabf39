"""The record of which stack a pipeline took, and why it took no other."""

from dicom_node.analysis.routing import Route, route, why_outranked
from dicom_node.config.routing import Routing, Rule
from dicom_node.results.study_result import StackDecision
from dicom_node.series.stacks import Stack, build_stacks
from dicom_node.series.study import DicomStudy


def decide(
    pipeline: str,
    rule: Rule,
    routed: Route,
    chosen: Stack | None,
    passed_over: dict[Stack, str],
    also_used: dict[Stack, str],
) -> list[StackDecision]:
    """`passed_over` has the reasons against the candidates that the pipeline looked at."""
    reasons = {}
    for stack in routed.candidates:
        if stack is chosen:
            first = stack is routed.candidates[0]
            reasons[stack] = "the best stack by the rules" if first else "the best stack left"
        elif stack in also_used:
            reasons[stack] = also_used[stack]
        elif stack in passed_over:
            reasons[stack] = passed_over[stack]
        else:
            assert chosen is not None
            reasons[stack] = why_outranked(rule, stack, chosen)
    return [
        StackDecision(
            pipeline=pipeline,
            series_uid=stack.series_uid,
            stack=str(stack),
            chosen=stack is chosen or stack in also_used,
            reason=why,
        )
        for stack, why in (reasons | routed.skipped).items()
    ]


def dry_run(study: DicomStudy, routing: Routing) -> list[StackDecision]:
    """The decisions from the headers alone."""
    stacks = build_stacks(study.frames)
    decisions = []
    for pipeline, rule in routing.enabled().items():
        routed = route(rule, stacks)
        decisions += decide(pipeline, rule, routed, next(iter(routed.candidates), None), {}, {})
    return decisions

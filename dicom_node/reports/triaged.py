"""Adding the triage to what a pipeline's reports say."""

from dataclasses import replace

from dicom_node.results.assignment import Assignment
from pipelines.clinical.concerns import Answer, Classification, Weight
from pipelines.findings import Assessment, Findings, NotAssessed

MAX_WEIGHTS = 3


def with_triage(
    outcome: Findings | NotAssessed, pipeline: str, public: Assignment
) -> Findings | NotAssessed:
    """Classes are taken from `public` alone, which holds only those that may go to the PACS."""
    if isinstance(outcome, NotAssessed):
        return outcome
    classes = {
        subject.label: subject.classification
        for subject in public.subjects
        if subject.pipeline == pipeline and subject.classification
    }
    structures = [
        replace(s, assessments=(*s.assessments, *_assessments(classes[s.label])))
        if s.label in classes
        else s
        for s in outcome.structures
    ]
    reasons = [f"{label}: {explained(a)}" for label, c in classes.items() for a in c.answers]
    return replace(
        outcome,
        structures=tuple(structures),
        summary=f"{outcome.summary} {public.statement}".strip(),
        notes=(*reasons, *outcome.notes),
    )


def _assessments(classification: Classification) -> tuple[Assessment, ...]:
    return (
        Assessment("cyst_class", "Class", classification.cyst_class),
        Assessment("likeliest_type", "Likeliest type", classification.diagnosis),
    )


def explained(answer: Answer) -> str:
    def push(weight: Weight) -> str:
        value = "missing" if weight.value is None else f"{weight.value:.4g} {weight.unit}".strip()
        side = answer.positive if weight.log_odds > 0 else answer.negative
        return f"{weight.title} ({value}, towards {side})"

    text = (
        f"{answer.positive} rather than {answer.negative}, probability {answer.probability:.2f} "
        f"against a threshold of {answer.threshold:.2f}."
    )
    if weighed := [weight for weight in answer.weighed if weight.log_odds][:MAX_WEIGHTS]:
        text += f" Weighed most: {'; '.join(map(push, weighed))}."
    return text + (f" Missing: {'; '.join(answer.missing)}." if answer.missing else "")

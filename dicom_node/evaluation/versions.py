"""Keeping the results of different model versions apart."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dicom_node.evaluation.observations import Observation
from dicom_node.results.study_result import versions_of
from dicom_node.triage.detections import DETECTIONS

Versions = frozenset[str]


@dataclass
class ModelGroup:
    models: Sequence[str]
    observations: list[Observation] = field(default_factory=list)


def by_models(
    observations: Sequence[Observation], ignored: Collection[str] = ()
) -> list[ModelGroup]:
    """The group with the latest study comes first. The `ignored` models decide nothing.

    A result names only the models that ran, and that depends on what was found. Grouping by the
    names alone would part the lesions that were found from those that were missed.
    """
    named = {each: [m for m in each.models if m not in ignored] for each in observations}
    own = {each: versions_of(models) for each, models in named.items()}
    answered = [each for each in observations if _is_answered(each)]
    groups: dict[Versions, ModelGroup] = {}
    keys: dict[Versions, Versions] = {}
    for each in sorted(answered, key=lambda each: (bool(each.lesions), len(own[each]))):
        if (versions := own[each]) not in keys:
            # One further model may have described or classified a lesion.
            fewer = (key for key in groups if key < versions and len(versions - key) == 1)
            keys[versions] = next(fewer, versions) if each.lesions else versions
            groups.setdefault(keys[versions], ModelGroup(named[each]))
    recent = list(dict.fromkeys(keys[own[each]] for each in answered))
    for each in observations:
        if _is_answered(each):
            key = keys[own[each]]
        else:  # it stopped early, so it goes with the models that were in use around then
            key = next((key for key in recent if own[each] <= key), own[each])
        groups.setdefault(key, ModelGroup(named[each])).observations.append(each)
        recent = [key, *(other for other in recent if other != key)]
    return [groups[key] for key in recent]


def _is_answered(observation: Observation) -> bool:
    return any(observation.prediction.says(question) is not None for question in DETECTIONS)

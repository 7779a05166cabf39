"""What the pipelines found, joined into one report: each structure once, with its place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dicom_node.results.assignment import Subject, on_mr
from dicom_node.results.summary import KeyImage
from dicom_node.series.key_image import key_image_of
from dicom_node.series.stacks import Stack
from dicom_node.triage.lanes import DUCT
from pipelines.findings import FOUND, Assessment, Findings, ModelId, Segment, Structure, segments_on
from pipelines.geometry.components import middle_voxel
from pipelines.geometry.volume import Array


@dataclass(frozen=True)
class Assessed:
    findings: Findings
    stacks: Sequence[Stack]  # the one that was measured, then the others that were used

    @cached_property
    def located(self) -> "list[Located]":
        return _locate(self)


@dataclass(frozen=True, eq=False)
class Located:
    structure: Structure
    stack: Stack
    voxel: Array  # slice, row and column
    models: Sequence[ModelId]
    label: str  # in the whole study; the structure's own is unique only within its modality

    @property
    def key_image(self) -> KeyImage:
        point = self.stack.grid.points(self.voxel).round(2).tolist()
        return key_image_of(self.stack.frames[self.voxel[0]], point)


def _locate(assessed: Assessed) -> list[Located]:
    """A lesion is at its long axis, and what has no place of its own is in the gland."""
    findings, located = assessed.findings, []
    for structure in findings.structures:
        parts = [segment.mask for segment in findings.segments if segment.is_gland]
        masks = (
            [structure.mask]
            if isinstance(structure, Segment)
            else [findings.gland, *parts[len(parts) // 2 :]]
        )
        mask = next(filter(None, masks), None)
        stack = next(
            (s for s in assessed.stacks if mask and s.grid is mask.grid), assessed.stacks[0]
        )
        shape = np.array(stack.grid.shape)
        if line := next((m.line for m in structure.measurements if m.line), None):
            voxel = np.array([line.slice_index, *line.ends.mean(axis=0)])
        elif structure.point is not None:
            voxel = stack.grid.indices(structure.point[None])[0]
        else:
            voxel = middle_voxel(mask) if mask and mask.voxels.any() else shape // 2
        voxel = np.rint(voxel).astype(int).clip(0, shape - 1)
        located.append(Located(structure, stack, voxel, findings.models, structure.label))
    return located


@dataclass
class ReportContent:
    assessed: Mapping[str, Assessed]
    fallback: Stack  # what the report refers to if nothing was assessed
    subjects: Sequence[Subject] = ()  # of the triage, with no class that may not go to the PACS
    anatomy: dict[Stack, list[Segment]] = field(default_factory=dict, init=False)
    findings: dict[Stack, list[Segment]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        drawn: dict[Stack, dict[str, Segment]] = {}
        abnormal = set()
        for each in self.assessed.values():
            findings, stacks = each.findings, each.stacks
            for stack in stacks:
                own = segments_on(stack.grid, findings, stack is stacks[0])
                drawn.setdefault(stack, {}).update({segment.label: segment for segment in own})
                abnormal |= {stack} if findings.is_abnormal else set()
        for stack, segments in drawn.items():
            if gland := [segment for segment in segments.values() if segment.is_gland]:
                self.anatomy[stack] = gland
            rest = [segment for segment in segments.values() if not segment.is_gland]
            if rest and stack in abnormal:
                self.findings[stack] = sorted(rest, key=lambda segment: not segment.is_lesion)

    @property
    def stacks(self) -> list[Stack]:
        used = (stack for each in self.assessed.values() for stack in each.stacks)
        return list(dict.fromkeys(used)) or [self.fallback]

    @property
    def models(self) -> list[ModelId]:
        return list(
            dict.fromkeys(m for each in self.assessed.values() for m in each.findings.models)
        )

    def models_on(self, stack: Stack) -> list[ModelId]:
        own = (each.findings for each in self.assessed.values() if stack in each.stacks)
        return list(dict.fromkeys(model for findings in own for model in findings.models))

    @cached_property
    def structures(self) -> list[Located]:
        """Several pipelines describe the gland and the ducts. Each quantity is taken once."""
        merged: dict[tuple[str, str], Located] = {}
        # Where pipelines took different series, the duct is the one that the triage took.
        duct_pipeline = next((s.pipeline for s in self.subjects if s.kind == "duct"), "")
        for name, assessed in self.assessed.items():
            for each in assessed.located:
                key = each.stack.modality, each.label
                if (known := merged.get(key)) is None:
                    is_taken = each.label in {other.label for other in merged.values()}
                    merged[key] = replace(each, label=on_mr(each.label)) if is_taken else each
                elif known.stack is each.stack or not each.structure.measurements:
                    merged[key] = _joined(known, each)
                elif name == duct_pipeline and each.label == DUCT:
                    merged[key] = each
        return [self._with_class(each) for each in merged.values()]

    def _with_class(self, located: Located) -> Located:
        classed = next((s.classification for s in self.subjects if s.label == located.label), None)
        if not classed:
            return located
        assessments = (
            *located.structure.assessments,
            Assessment("cyst_class", "Class", classed.cyst_class),
            Assessment("likeliest_type", "Likeliest type", classed.diagnosis),
        )
        return replace(located, structure=replace(located.structure, assessments=assessments))


def _joined(first: Located, second: Located) -> Located:
    one, other = first.structure, second.structure
    numbers = {m.quantity.key: m for m in (*one.measurements, *other.measurements)}
    answers = {answer.key: answer for answer in one.assessments}
    # What one series shows is not withdrawn because another does not show it.
    answers |= {a.key: a for a in other.assessments if a.key not in answers or a.value == FOUND}
    structure = replace(one, measurements=(*numbers.values(),), assessments=(*answers.values(),))
    return replace(
        first, structure=structure, models=[*dict.fromkeys([*first.models, *second.models])]
    )

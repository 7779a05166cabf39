"""A study's reference outlines, and how well the AI's outlines agree with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dicom_node.datasets.segmentations import LabelNames
from dicom_node.results.study_result import results_of
from dicom_node.series.returned_segs import is_drawn, is_unchanged, own_segments, shared_voxels
from dicom_node.series.segs import SegFile, SegSegment, read_seg_file
from dicom_node.triage.lanes import SEEKERS
from pipelines.clinical.structures import PARTS
from pipelines.geometry.volume import Array
from storage.spool import Spool
from storage.tables.core import Run

LESION, PANCREAS = "lesion", "pancreas"
# A viewer saves these together, so a later SEG that has one of them replaces them all.
_GROUPS = {"tumour": LESION, "cyst": LESION, **dict.fromkeys(PARTS, PANCREAS)}


@dataclass(frozen=True, eq=False)
class Outline:
    structure: str | None  # None if its name is not known
    segment: SegSegment
    seg: SegFile
    is_model_labelled: bool

    @property
    def group(self) -> str | None:
        return self.structure and _GROUPS.get(self.structure, self.structure)


def reference_outlines(
    spool: Spool, study_uid: str, names: LabelNames
) -> tuple[list[Outline], list[SegSegment]]:
    """On each series, each group from the newest SEG in which a person drew some of it.

    A segment of that group which came back unchanged is model-labelled. With them come the node's
    own segments of every version, which they were compared with.
    """
    segs = [read_seg_file(path) for path in spool.references(study_uid)]
    own = own_segments(spool, study_uid) if segs else []
    newest: dict[tuple[str, str], list[Outline]] = {}
    for seg in sorted(segs, key=lambda seg: (seg.made, seg.path.stat().st_mtime_ns)):
        found: dict[tuple[str, str], list[Outline]] = {}
        for segment, structure in zip(seg.segments, names.guess(seg.segments), strict=True):
            drawn = is_drawn(segment, seg, own)
            is_unused = not structure and not len(segment.points)  # a viewer's blank "Segment 1"
            if not is_unused and (drawn or is_unchanged(segment, own)):
                outline = Outline(structure, segment, seg, not drawn)
                found.setdefault((seg.series_uid, outline.group or ""), []).append(outline)
        found = {key: group for key, group in found.items() if _is_reference(group)}
        if (seg.series_uid, LESION) in found:  # it may have been sent again to name a segment
            newest.pop((seg.series_uid, ""), None)
        newest |= found
    return [outline for outlines in newest.values() for outline in outlines], own


def _is_reference(group: Sequence[Outline]) -> bool:
    """A part of the gland alone is none, or the other parts would count as background."""
    structures = {outline.structure for outline in group}
    return not (structures < set(PARTS) or all(outline.is_model_labelled for outline in group))


def result_outlines(spool: Spool, run: Run) -> list[Outline]:
    """What the AI outlined in this version of the results."""
    folder = spool.result_folder(run.study_uid, run.id, run.attempt)
    files = [each.file for each in run.objects if each.kind == "seg" and not each.is_signed]
    return [
        Outline(structure, segment, seg, is_model_labelled=True)
        for seg in (read_seg_file(folder / file) for file in files)
        for segment, structure in zip(seg.segments, LabelNames([]).guess(seg.segments), strict=True)
    ]


def dice_against_references(spool: Spool, run: Run) -> dict[str, float]:
    """For `LESION` and `PANCREAS`, where a person outlined them on a series that the AI assessed.

    A lesion that the AI missed scores 0. A segment that came back unchanged counts on neither side.
    """
    if run.files_removed or not run.objects or not spool.references(run.study_uid):
        return {}
    references, _ = reference_outlines(spool, run.study_uid, LabelNames([]))
    ours, results = result_outlines(spool, run), results_of(run)
    sought = {r.series_uid for name, r in results.items() if name in SEEKERS and r.is_assessed}
    scores = {}
    for group, without_outline in ((LESION, sought), (PANCREAS, set())):
        theirs, own = ([o for o in each if o.group == group] for each in (references, ours))
        assessed = without_outline | {outline.seg.series_uid for outline in own}
        drawn = {outline.seg.series_uid for outline in theirs}
        for series_uid in sorted(drawn & assessed)[:1]:
            if (dice := _dice(theirs, own, series_uid)) is not None:
                scores[group] = dice
    return scores


def _dice(references: Sequence[Outline], own: Sequence[Outline], series_uid: str) -> float | None:
    """None if both are empty, or if the reference was resampled, so that no voxels are shared."""
    references = [outline for outline in references if outline.seg.series_uid == series_uid]
    own = [outline for outline in own if outline.seg.series_uid == series_uid]
    sides = [sorted(outline.seg.voxel_sides_mm) for outline in (*references, *own)]
    if not np.allclose(sides, sides[0], rtol=0.02):
        return None
    confirmed = [o.segment for o in references if o.is_model_labelled]
    truth = _union([o.segment for o in references if not o.is_model_labelled])
    found = _union([o.segment for o in own if not is_unchanged(o.segment, confirmed)])
    total = len(truth) + len(found)
    return 2 * float(shared_voxels(found, truth).sum()) / total if total else None


def _union(segments: Sequence[SegSegment]) -> Array:
    points = np.zeros((0, 3))
    for each in segments:
        points = np.concatenate([points, each.points[~shared_voxels(each.points, points)]])
    return points

"""Whether a lesion that a person drew is the pancreas's, where its name does not say."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from dicom_node.datasets.references import LESION, Outline
from dicom_node.datasets.segmentations import IGNORE, LabelNames, names_the_pancreas
from dicom_node.series.segs import SegSegment
from dicom_node.triage.conclusion import Finding
from pipelines.clinical.structures import GLAND, PARTS
from pipelines.errors import InputError

REACH_MM = 10  # an outline of the gland may stop short of a tumour


def check_places(
    references: Sequence[Outline],
    own: Sequence[SegSegment],
    findings: Sequence[Finding],
    names: LabelNames,
) -> None:
    """Raises `InputError` for a "lesion" that is near nothing known to be of the pancreas.

    That is an outline of the gland, one of the node's `own` in it, or a place that readers signed.
    Where no gland is outlined, `--label` may vouch for the name.
    """
    known = [(o.structure, o.segment) for o in references if o.group != LESION]
    known += zip(LabelNames([]).guess(own), own, strict=True)
    known = [(name, each) for name, each in known if name in GLAND and len(each.points)]
    shows_gland = any(name in ("pancreas", *PARTS) for name, _ in known)
    unsure = [
        outline.segment
        for outline in references
        if outline.group == LESION and len(outline.segment.points)
        if not names_the_pancreas(outline.segment.label)
        if shows_gland or not names.given_for(outline.segment)
    ]
    if not unsure:
        return
    signed = [f.verdict.place.point for f in findings if f.verdict.place]
    points = [np.reshape(signed, (-1, 3)), *(each.points for _, each in known)]
    tree = KDTree(np.concatenate(points), balanced_tree=False)
    for segment in unsure:
        if np.isinf(tree.query(segment.points, distance_upper_bound=REACH_MM)[0]).all():
            raise _unplaced(segment.label, shows_gland)


def _unplaced(label: str, shows_gland: bool) -> InputError:
    why, remedy = f"it is over {REACH_MM} mm from the pancreas", ""
    if not shows_gland:
        why, remedy = "no pancreas is outlined", f"give such as --label 'tumour={label}', or "
    return InputError(
        f"the segment '{label}' may lie in another organ, as {why}. If it does, give --label "
        f"'{IGNORE}={label}'; if not, {remedy}send it again as 'Pancreatic tumour' or "
        "'Pancreatic cyst'"
    )

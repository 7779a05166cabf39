"""Which SEGs that the node receives hold a person's outlines, and so are kept as references."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom.filereader import read_file_meta_info

from dicom_node.series import limits
from dicom_node.series.files import BadImage, as_bad_image, read_dataset, text
from dicom_node.series.segs import SegFile, SegSegment, read_seg_file
from pipelines.geometry.volume import Array
from storage.spool import Spool

SAME_VOXEL_MM = 0.1  # writers round positions differently


def shared_voxels(points: Array, others: Array) -> Array:
    """Which of `points` are among `others`."""
    from scipy.spatial import KDTree  # slow to load, and the receiver compares nothing

    tree = KDTree(others, balanced_tree=False)
    return np.asarray(np.isfinite(tree.query(points, distance_upper_bound=SAME_VOXEL_MM)[0]))


def is_unchanged(segment: SegSegment, own: Sequence[SegSegment]) -> bool:
    """It has the voxels of one of the node's own segments, whatever it is called now."""
    alike = (each for each in own if len(each.points) == len(segment.points))
    return any(shared_voxels(segment.points, each.points).all() for each in alike)


def is_drawn(segment: SegSegment, seg: SegFile, own: Sequence[SegSegment]) -> bool:
    """A person drew or corrected it. `own` are the node's segments of that study.

    Viewers leave a corrected segment AUTOMATIC, so one that began as ours counts if it changed.
    """
    began_as_ours = any(
        segment.tracking_uid == each.tracking_uid
        # Another node's results have our algorithm's name too.
        or (segment.algorithm == each.algorithm and not seg.is_by_a_node)
        for each in own
    )
    return (began_as_ours or not segment.is_automatic) and not is_unchanged(segment, own)


def own_segments(spool: Spool, study_uid: str) -> list[SegSegment]:
    """Of every version, since the viewer may have opened any."""
    return [each for path in spool.result_segs(study_uid) for each in read_seg_file(path).segments]


def is_echo(spool: Spool, study_uid: str, instance_uid: str) -> bool:
    """Quickly, since a PACS that forwards studies sends back every SEG that it gets."""
    metas = map(read_file_meta_info, spool.result_segs(study_uid))
    with as_bad_image("the study's own SEGs cannot be read"):
        return any(meta.MediaStorageSOPInstanceUID == instance_uid for meta in metas)


def is_new_reference(spool: Spool, path: Path, study_uid: str, instance_uid: str) -> bool:
    """Raises `BadImage` if the SEG cannot be read."""
    own = own_segments(spool, study_uid)
    with as_bad_image("its segments"):
        described = read_dataset(path, header_only=True).get("SegmentSequence", [])
        makers = {text(each, "SegmentAlgorithmName") for each in described}
        kinds = {text(each, "SegmentAlgorithmType") for each in described}
    if kinds <= {"AUTOMATIC"} and not makers & {each.algorithm for each in own}:
        return False  # before its frames are read: another AI may outline a hundred organs
    seg = read_seg_file(path)
    if not any(is_drawn(each, seg, own) for each in seg.segments):
        return False
    kept = spool.references(study_uid)
    for earlier in (read_seg_file(each) for each in kept if each.stem == instance_uid):
        return len(seg.segments) != len(earlier.segments) or any(
            now.label != then.label or not is_unchanged(now, [then])
            for now, then in zip(seg.segments, earlier.segments, strict=True)
        )
    if len(kept) >= limits.MAX_STUDY_REFERENCES:
        raise BadImage(f"its study is at the limit of {limits.MAX_STUDY_REFERENCES} references")
    return True

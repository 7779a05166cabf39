"""Key pictures of MR. Its slices are too thick to cut any other way, so they are shown whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.measure import find_contours

from dicom_node.reports.pictures import VIEW_HEIGHT, VIEWS, WIDTH, credit, mark_sides, page_of
from pipelines.findings import Findings, Segment, segments_on
from pipelines.geometry.volume import Array, Mask, Volume

PIXEL_MM = 0.28
MAX_MEASURED = 12  # structures that get pictures of their own; the SEG and the SR hold all
CLEARANCE_MM = 2.0  # between a measured structure and its outline, which would hide a small one


def draw(
    findings: Findings, scans: Sequence[tuple[str, Volume]], title: str, notes: list[str]
) -> list[tuple[str, Array]]:
    """With each picture's view. One of each series, then each measured structure in each."""
    notes = [*findings.notes, *notes, *credit(findings)]
    left_out = {s.label for s in [s for s in findings.segments if s.measurements][MAX_MEASURED:]}
    shown = replace(
        findings, structures=tuple(s for s in findings.structures if s.label not in left_out)
    )
    if left_out:
        notes.insert(0, f"{len(left_out)} more are in the report and the outlines only.")
    overviews = []
    details: dict[str, list[tuple[str, Array]]] = {}
    for number, volume in scans:
        segments = segments_on(volume.grid, findings, volume is scans[0][1])
        largest = max(segments, key=lambda segment: segment.mask.volume_ml, default=None)
        for segment in segments:
            is_detail = bool(segment.measurements) and segment.label not in left_out
            if is_detail or segment is largest:
                view, picture = _slice_through(segment.mask, volume, segments)
                where = f"{view}, series {number}" if number else view
            if segment is largest:
                overviews.append((view, page_of(f"{title}: {where}", picture, shown, notes)))
            if is_detail:
                page = page_of(f"{segment.label}: {where}", picture, shown, notes, about=segment)
                details[segment.label] = [*details.get(segment.label, []), (view, page)]
    return overviews + [page for s in findings.segments for page in details.get(s.label, [])]


def _slice_through(mask: Mask, volume: Volume, segments: list[Segment]) -> tuple[str, Image.Image]:
    """The slice with most of the mask, centred on it, and upright whichever way it was stored."""
    grid = volume.grid
    view = "coronal" if np.abs(grid.normal).argmax() == 1 else "axial"
    index = int(np.bincount(mask.indices[:, 0]).argmax())
    steps = np.stack([grid.row_step, grid.column_step])
    wanted = np.array([VIEWS[view][1], (1, 0, 0)]) * PIXEL_MM
    to_source = (wanted @ np.linalg.pinv(steps)).T
    middle = mask.indices[mask.indices[:, 0] == index, 1:].mean(axis=0)
    offset = middle - to_source @ (VIEW_HEIGHT / 2, WIDTH / 2)

    values = volume.read_slice(index).astype(np.float32)
    shown = ndimage.affine_transform(values, to_source, offset, (VIEW_HEIGHT, WIDTH))
    window = (0, max(float(np.percentile(shown, 99.8)), 1e-6))
    picture = Image.fromarray(np.interp(shown, window, (0, 255)).astype(np.uint8)).convert("RGB")
    pen = ImageDraw.Draw(picture)
    for segment in segments:
        if (section := ndimage.binary_fill_holes(segment.mask.whole()[index])).any():
            outside_mm = ndimage.distance_transform_edt(~section, sampling=grid.spacing_mm[1:])
            level = grid.spacing_mm[1] / 2 + CLEARANCE_MM * bool(segment.measurements)
            for contour in find_contours(outside_mm, level):
                points = (contour - offset) @ np.linalg.inv(to_source).T
                pen.line([(x, y) for y, x in points], fill=segment.colour, width=2)
    mark_sides(pen, view)
    return view, picture

"""Key images of the lesions that readers added."""

from collections.abc import Iterator, Mapping

import numpy as np

from dicom_node.reports import sections
from dicom_node.reports.key_images import AMBER, Figure
from dicom_node.results.assignment import LONG_AXIS
from dicom_node.results.summary import Summary
from dicom_node.series.frames import Frame
from dicom_node.series.stacks import Stack
from dicom_node.triage.conclusion import Conclusion
from pipelines.clinical.codes import ABNORMAL_STRUCTURE, MASS
from pipelines.findings import Segment
from pipelines.geometry.volume import Array, Grid, Mask, Volume

RING_CLEARANCE_MM = 4


def marked_figures(
    conclusion: Conclusion, summary: Summary, frames: Mapping[str, tuple[Frame, Array]]
) -> Iterator[Figure]:
    """`frames` are the images that were marked and their values, by the lesions' labels."""
    for finding in conclusion.findings:
        label, place = finding.proposed.label, finding.verdict.place
        if not place or label not in frames:
            continue
        (frame, values), (column, row) = frames[label], place.pixel
        stack = Stack([frame])
        flat = stack.grid
        origins = np.stack([frame.position, frame.position + frame.normal])  # a grid needs two
        grid = Grid(origins, flat.row_step, flat.column_step, flat.rows, flat.columns)
        centre = grid.origins[0] + row * grid.row_step + column * grid.column_step
        radius_mm = finding.corrected.measurements[LONG_AXIS] / 2 + RING_CLEARANCE_MM
        disc = np.linalg.norm(grid.slice_points(0) - centre, axis=-1) <= radius_mm
        mask = Mask.of(np.stack([disc, disc]), grid)
        pixels, _ = sections.source_slice(
            Volume.of(np.stack([values] * 2), grid),
            np.array([0, row, column]),
            [Segment(label, MASS, ABNORMAL_STRUCTURE, (), mask, AMBER)],
            [],
            stack.modality == "CT",
        )
        headline = next(each.sentences[0] for each in summary.impression if each.label == label)
        legend = {"The ring marks the reader's place, and is not a contour": AMBER}
        yield Figure(f"{label}: {place.image}", f"{headline}.", legend, pixels, stack.plane)

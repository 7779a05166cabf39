"""Which images of the source go with the summary: each finding, the ducts, then the gland."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from dicom_node.reports import sections
from dicom_node.reports.content import Located, ReportContent
from dicom_node.reports.key_images import Figure
from dicom_node.results.summary import Statement, Summary
from dicom_node.series.stacks import Stack
from dicom_node.triage.lanes import GLAND
from pipelines.findings import Segment
from pipelines.geometry.components import middle_voxel
from pipelines.geometry.volume import Volume

MAX_LESIONS = 12  # that get pictures; the SEG and the SRs hold all
MAX_CAPTION_LINES = 2


def figures_of(
    content: ReportContent, summary: Summary, volume_of: Callable[[Stack], Volume]
) -> list[Figure]:
    return [*_findings(content, summary, volume_of), *_glands(content, summary, volume_of)]


def _findings(
    content: ReportContent, summary: Summary, volume_of: Callable[[Stack], Volume]
) -> Iterator[Figure]:
    """In the summary's order. A duct is shown only if the impression speaks of it."""
    by_label = {each.label: each for each in content.structures}
    lesions = (
        s for s in summary.findings if s.label in by_label and by_label[s.label].structure.is_lesion
    )
    statements: dict[str, Statement] = {}
    for statement in (*summary.impression, *lesions):
        if statement.label in by_label:
            statements.setdefault(statement.label, statement)
    for label, statement in list(statements.items())[:MAX_LESIONS]:
        located, caption = (
            by_label[label],
            "\n".join(f"{s}." for s in statement.sentences[:MAX_CAPTION_LINES]),
        )
        yield _figure(located, content.findings.get(located.stack, []), caption, volume_of)
        for stack, segments in content.findings.items():
            is_further = (
                stack is not located.stack and stack.modality == located.stack.modality == "MR"
            )
            for segment in segments:
                if is_further and segment.label == located.structure.label:
                    again = Located(segment, stack, middle_voxel(segment.mask), (), label)
                    yield _figure(again, segments, f"{caption} Also seen here.", volume_of)
    vessels: dict[tuple[Stack, int], list[Located]] = {}
    for located in content.structures:
        if located.structure.point is not None and not located.structure.measurements:
            vessels.setdefault((located.stack, located.voxel[0]), []).append(located)
    for (stack, _), together in vessels.items():
        named = replace(together[0], label=", ".join(located.label for located in together))
        caption = "The contact angle is largest here. It is measured across the vessel's course."
        yield _figure(named, content.findings.get(stack, []), caption, volume_of)


def _glands(
    content: ReportContent, summary: Summary, volume_of: Callable[[Stack], Volume]
) -> Iterator[Figure]:
    for stack, segments in content.anatomy.items():
        middle = segments[len(segments) // 2]  # a slice through the body shows most of the gland
        located = Located(middle, stack, middle_voxel(middle.mask), (), GLAND)
        if stack.modality == "MR":  # its slices are too thick to cut any other way
            yield _figure(located, segments, "The region in which cysts were sought.", volume_of)
            continue
        caption = next((f"{s.sentences[0]}." for s in summary.findings if s.label == GLAND), "")
        legend = {segment.label: segment.colour for segment in segments}
        pixels = sections.projection(volume_of(stack), segments)
        yield Figure(f"{GLAND}: coronal slab, parts projected", caption, legend, pixels, "coronal")
        yield _figure(located, segments, caption, volume_of)


def _figure(
    located: Located,
    segments: list[Segment],
    caption: str,
    volume_of: Callable[[Stack], Volume],
) -> Figure:
    stack, lines = located.stack, [m.line for m in located.structure.measurements if m.line]
    pixels, shown = sections.source_slice(
        volume_of(stack), located.voxel, segments, lines, stack.modality == "CT"
    )
    title = ": ".join(filter(None, [located.label, str(located.key_image)]))
    legend = {segment.label: segment.colour for segment in shown[:MAX_LESIONS]}
    return Figure(title, caption, legend, pixels, stack.grid.plane)

"""What the tags of a few images say of their series. Reading all would delay the first slice."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from dicom_node.series.files import BadImage, read_dataset, text
from dicom_node.series.frames import Frame, frames_of
from dicom_node.series.mr_tags import mr_contrast
from dicom_node.series.phase_tags import tagged_phase
from dicom_node.series.stacks import Stack

T = TypeVar("T")


class SeriesTags(NamedTuple):
    phase: str = ""
    is_scout: bool = False
    is_stack: bool = False  # not a single image, a dose report or the like
    frame_of_reference: str = ""


def phase_by_tags(stack: Stack) -> str:
    """Of an MR, its contrast. Empty if the tags do not tell."""
    name = tagged_phase(stack) if stack.modality == "CT" else mr_contrast(stack.middle.tags)
    return "" if name in ("undetermined", "unknown") else name


def _is_scout(frame: Frame) -> bool:
    return (
        "LOCALIZER" in frame.tags.get("ImageType") or phase_by_tags(Stack([frame])) == "localiser"
    )


def _sample(items: list[T]) -> list[T]:
    return items if len(items) <= 3 else [items[0], items[len(items) // 2], items[-1]]


def read_series_tags(paths: list[Path]) -> SeriesTags:
    """A series whose images name several phases is named by none."""
    frames = []
    for path in _sample(sorted(paths)):
        with suppress(FileNotFoundError, BadImage):
            frames += _sample(frames_of(path, read_dataset(path, header_only=True)))
    slices = [frame for frame in frames if not _is_scout(frame)]
    if not slices:
        return SeriesTags(is_scout=bool(frames))
    phases = {phase_by_tags(Stack([frame])) for frame in slices}
    return SeriesTags(
        phase=phases.pop() if len(phases) == 1 else "",
        is_stack=max(len(paths), len(slices)) > 1,
        frame_of_reference=text(slices[0].header, "FrameOfReferenceUID"),
    )

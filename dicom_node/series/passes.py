"""Telling apart passes over the same anatomy, among frames of one geometry."""

import bisect
import math
from collections import defaultdict
from itertools import compress, pairwise

import numpy as np

from dicom_node.series.frames import Frame
from pipelines.geometry.volume import Array

SAME_POSITION_MM = 0.05
_SPAN_STEP_MM = SAME_POSITION_MM / 10  # so that positions which differ by noise share few spans

# These split only where the parts overlap: some scanners change them along a single pass.
_RECONSTRUCTION = ("ImageType", "ConvolutionKernel")
_ACQUISITION = ("StackID", "TemporalPositionIdentifier", "AcquisitionNumber")


def split_by(
    frames: list[Frame], keywords: tuple[str, ...], values: int | None = None
) -> list[list[Frame]]:
    """Group by these tags, or by only the first few `values` of each."""
    groups = defaultdict(list)
    for frame in frames:
        groups[tuple(tuple(frame.tags.get(keyword)[:values]) for keyword in keywords)].append(frame)
    return list(groups.values())


def split_passes(frames: list[Frame]) -> list[list[Frame]]:
    """Frames come in the order of acquisition; each pass is returned in order of position."""
    normal = frames[0].normal
    passes = [p for alike in split_by(frames, _RECONSTRUCTION) for p in _passes(alike, normal)]
    return [sorted(p, key=lambda frame: frame.position @ normal) for p in _chain(passes, normal)]


def _offsets(frames: list[Frame], normal: Array) -> Array:
    return np.array([frame.position @ normal for frame in frames])


def _passes(frames: list[Frame], normal: Array) -> list[list[Frame]]:
    steps = np.diff(np.sort(_offsets(frames, normal)))
    thickness = frames[0].tags.number("SliceThickness")
    even = len(steps) > 0 and np.ptp(steps) < 0.1 * steps.min()
    if even and thickness and steps.min() > max(0.9 * thickness, SAME_POSITION_MM):
        return [frames]  # the slices tile the volume, even if they were acquired interleaved
    slabs = [
        slab
        for acquisition in split_by(frames, _ACQUISITION)
        for sweep in _sweeps(acquisition, normal)
        for slab in _without_repeats(sweep, normal)
    ]
    return _chain(_without_seams(slabs, normal), normal)


def _without_seams(slabs: list[list[Frame]], normal: Array) -> list[list[Frame]]:
    """Blocks of one pass may share a slice or two where they meet. More is another pass."""
    trimmed, seams, earlier = [], [], None
    for slab in slabs:
        if len(slab) >= 5:
            offsets = _offsets(slab, normal)
            if earlier is not None:
                shared = _within(offsets, earlier)
                if max(shared.sum(), _within(earlier, offsets).sum()) <= 2:
                    seams += [[frame] for frame in compress(slab, shared)]
                    slab = list(compress(slab, ~shared))
            earlier = offsets
        trimmed.append(slab)
    return trimmed + seams


def _chain(slabs: list[list[Frame]], normal: Array) -> list[list[Frame]]:
    """Add each slab to the latest pass that it does not overlap, or start a new one with it."""
    chains: list[tuple[list[Frame], list[tuple[int, int]]]] = []
    taken_below: dict[tuple[int, int], int] = {}  # a cine has one span thousands of times
    for slab in slabs:
        offsets = _offsets(slab, normal)
        span = (
            math.floor((offsets.min() - SAME_POSITION_MM / 2) / _SPAN_STEP_MM),
            math.ceil((offsets.max() + SAME_POSITION_MM / 2) / _SPAN_STEP_MM),
        )
        for members, spans in reversed(chains[taken_below.get(span, 0) :]):
            place = bisect.bisect(spans, span)
            neighbours = spans[max(place - 1, 0) : place + 1]
            if all(span[0] > high or span[1] < low for low, high in neighbours):
                members += slab
                spans.insert(place, span)
                break
        else:
            chains.append((slab, [span]))
            taken_below[span] = len(chains)
    return [members for members, _ in chains]


def _sweeps(frames: list[Frame], normal: Array) -> list[list[Frame]]:
    """Passes that no tag tells apart, from where the table turned or jumped back."""
    offsets = _offsets(frames, normal)
    steps = np.diff(offsets)
    starts = [0]
    for index, step in enumerate(steps, 1):
        length = index - starts[-1]
        if abs(step) <= SAME_POSITION_MM or (length > 1 and step * steps[index - 2] < 0):
            # At a turn, the slice before belongs to the next pass if only that is in step with it.
            fits_last = length < 3 or np.isclose(steps[index - 2], steps[index - 3], rtol=0.2)
            fits_next = index < len(steps) and np.isclose(step, steps[index], rtol=0.2)
            starts.append(index - 1 if fits_next and not fits_last else index)
    cuts = [slice(start, stop) for start, stop in pairwise([*starts, len(frames)])]
    # Shuffled numbers give short sweeps, and one misnumbered slice gives no real overlap.
    if len(frames) >= 5 * len(cuts) and any(
        min(_within(offsets[a], offsets[b]).sum(), _within(offsets[b], offsets[a]).sum()) >= 3
        for a, b in pairwise(cuts)
    ):
        return [frames[cut] for cut in cuts]
    return [frames]


def _within(offsets: Array, others: Array) -> Array:
    low, high = others.min() - SAME_POSITION_MM, others.max() + SAME_POSITION_MM
    return np.asarray((offsets >= low) & (offsets <= high))


def _without_repeats(frames: list[Frame], normal: Array) -> list[list[Frame]]:
    """The first frame at each position, then the second, and so on."""
    offsets = _offsets(frames, normal)
    order = np.argsort(offsets, kind="stable")
    layers = defaultdict(list)
    for same in np.split(order, np.flatnonzero(np.diff(offsets[order]) > SAME_POSITION_MM) + 1):
        for layer, index in enumerate(sorted(same)):
            layers[layer].append(frames[index])
    return list(layers.values())

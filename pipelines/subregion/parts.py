"""Making a labelling anatomical: head, body and tail, each connected, in that order."""

import numpy as np
from scipy import ndimage
from skimage.graph import MCP

from pipelines.geometry import components
from pipelines.geometry.volume import Array, Mask
from pipelines.subregion.landmarks import Landmarks

HEAD, BODY, TAIL = 1, 2, 3
NAMES = {HEAD: "head", BODY: "body", TAIL: "tail"}


def _around(mask: Array) -> Array:
    return np.asarray(ndimage.maximum_filter(mask, size=3))


def tidy(labels: Array) -> Array:
    """Relabel a connected gland so that each part is connected and head never touches tail."""
    gland = labels > 0
    head = components.largest(labels == HEAD)
    tail = components.largest((labels == TAIL) & ~_around(head))
    body = gland & ~head & ~tail
    numbered, count = ndimage.label(body)
    if count > 1:
        at_head, at_tail = (set(np.unique(numbered[_around(end) & body])) for end in (head, tail))
        links = at_head & at_tail or {np.bincount(numbered.ravel())[1:].argmax() + 1}
        head |= np.isin(numbered, list(at_head - links))
        tail |= np.isin(numbered, list(at_tail - links))
        # Components that went to different ends may touch at a corner.
        body = _connect(gland & ~head & ~(tail & ~_around(head)), gland)
        head, tail = components.largest(head & ~body), components.largest(tail & ~body)
    return np.select([head, tail, gland], [HEAD, TAIL, BODY]).astype(np.uint8)


def _connect(body: Array, gland: Array) -> Array:
    """Join the strands of a body that runs round a vessel, by paths within the gland."""
    outer = components.surfaces(ndimage.label(body)[0])
    if len(outer) > 1:
        main, *others = sorted(outer.values(), key=len, reverse=True)
        paths = MCP(np.where(gland, np.where(body, 1e-3, 1.0), -1.0), fully_connected=False)
        paths.find_costs(main[:1].tolist())
        for other in others:
            body[tuple(np.transpose(paths.traceback(other[0])))] = True
    return body


def by_rule(gland: Mask, landmarks: Landmarks) -> Array:
    """Rule-derived labels in the gland's box. The uncinate process stays with the head."""
    assert landmarks.vein_edge is not None and landmarks.tail_border is not None
    x = gland.points[:, 0]
    labels = np.zeros(gland.voxels.shape, np.uint8)
    labels[gland.voxels] = HEAD + np.digitize(x, (landmarks.vein_edge, landmarks.tail_border))
    return tidy(labels)

"""SEGs as a viewer saves them, drawn on a `cases.Site`'s images."""

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from tests.support.images import COLUMNS, ROWS

_STUDY_TAGS = ("PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime")


def box(slices, rows, columns):
    voxels = np.zeros((12, ROWS, COLUMNS), bool)
    voxels[slice(*slices), slice(*rows), slice(*columns)] = True
    return voxels


# Where `cases.findings` puts a pipeline's first lesion.
AI_CYST, AI_SOLID = box((0, 2), (3, 8), (2, 6)), box((0, 2), (3, 8), (6, 10))


def drawn(images, segments, algorithm=None, kind="BINARY", **tags):
    """By hand, or automatically if the `algorithm` is named."""
    for image in images:
        image.update({k: "" for k in (*_STUDY_TAGS, "AccessionNumber") if k not in image})
    how = ["MANUAL"]
    if algorithm:
        family = codes.DCM.ArtificialIntelligence
        how = ["AUTOMATIC", hd.AlgorithmIdentificationSequence(algorithm, family, "1")]
    described = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, *how)
        for number, label in enumerate(segments, 1)
    ]
    pixels = np.stack(list(segments.values()), axis=-1).astype(np.uint8)
    identity = hd.UID(), 5, hd.UID(), 1, "Viewer", "model", "1", "1"
    seg = hd.seg.Segmentation(images, pixels, kind, described, *identity)
    seg.update(tags)
    return seg

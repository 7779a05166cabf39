"""What a CT's tags say of its reconstruction. Where they are silent, the images are measured."""

import re
from contextlib import suppress

from dicom_node.series.files import BadImage, as_bad_image, text
from dicom_node.series.frames import Tags

# Virtual monoenergetic images in this range stand for a conventional one.
CONVENTIONAL_KEV = (60, 80)
_SHARP_KERNEL = re.compile(
    r"""
    lung | bone | ^edge | ^ultra            # GE and Canon by name; ConvolutionKernelGroup
    | ^(?!fc)[a-z]{1,2}[5-9]\d[a-z]?$       # Siemens, from 50: B70f, Br59, Bl64, I70f
    | ^fc(3[015]|5\d|8\d)                   # Canon
    | ^(y[a-f]|[del])$ | ^y-|sharpplus      # Philips
    | ^[bh]_v?sharp                         # United Imaging
    """,
    re.IGNORECASE | re.VERBOSE,
)
_KEV = re.compile(
    r"(?<![\d.])(\d{2,3})(?:[.,]\d+)?[ _-]?kev|mono ?(?:e|\+)?[ _-]?(\d{2,3})\b", re.IGNORECASE
)
_MONOENERGETIC = re.compile(r"\b(vmi|mono(e|energetic|chromatic)\b|mono\+)", re.IGNORECASE)
_MATERIAL_MAP = re.compile(
    r"\b(mat_(specific|fractional|value_based)|eff_atomic_num|electron_density|z.?eff"
    r"|iodine.?(map|\(|no.?water|density))",
    re.IGNORECASE,
)


def reconstruction_doubt(tags: Tags) -> str | None:
    """Why the models cannot assess this kind of image."""
    words = " ".join(tags.get("ImageType") + tags.get("SeriesDescription"))
    if _MATERIAL_MAP.search(words):
        return "it is a material map, not a conventional image"
    kev = _stated_kev(tags, " ".join([words, *tags.get("ImageComments")]))
    if kev is None and _MONOENERGETIC.search(words):
        return "it is a monoenergetic image of unknown energy"
    if kev is not None and not CONVENTIONAL_KEV[0] <= kev <= CONVENTIONAL_KEV[1]:
        return f"it is a {kev:g} keV image, not a conventional one"
    for kernel in tags.get("ConvolutionKernel")[:1] + tags.get("ConvolutionKernelGroup"):
        if _SHARP_KERNEL.search(kernel):
            return f"its kernel, {kernel[:16]}, is a sharp one for lung or bone"
    return None


def _stated_kev(tags: Tags, words: str) -> float | None:
    if kev := tags.number("MonoenergeticEnergyEquivalent"):  # in an enhanced image's groups
        return kev
    with suppress(BadImage), as_bad_image("its energy"):
        for item in tags.header.get("MultienergyCTCharacteristicsSequence") or ():
            return float(text(item, "MonoenergeticEnergyEquivalent"))
    named = _KEV.search(words)
    return float(named[1] or named[2]) if named else None

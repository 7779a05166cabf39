"""What an MR stack's tags say of its contrast, for Siemens, GE and Philips, classic or enhanced.

Timing decides where it can. Names only settle what timing cannot, since people type them.
"""

import re

from dicom_node.series.frames import Tags

T2_ECHO_MS = (45.0, 400.0)  # beyond it, as in MRCP, nothing but fluid is left
SLAB_MM = 20.0
STIR_BELOW_MS, FLAIR_FROM_MS = 300.0, 1200.0


def _words(tags: Tags, *keywords: str) -> str:
    """In lower case, with blanks for underscores and the like."""
    values = (value for keyword in keywords for value in tags.get(keyword))
    return re.sub("[^a-z0-9]+", " ", " ".join(values).lower())


def _name(tags: Tags) -> str:
    """GE's ProtocolName is that of the whole examination, so it only stands in."""
    given = _words(tags, "SeriesDescription") or _words(tags, "ProtocolName")
    return f"{given} {_words(tags, 'SequenceName', 'PulseSequenceName')}"


def _has(words: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words))


def _inversion_ms(tags: Tags) -> float:
    inverted = "IR" in tags.get("ScanningSequence") or tags.get("InversionRecovery") == ["YES"]
    time_ms = tags.number("InversionTime") or tags.number("InversionTimes") or 0.0
    return time_ms if inverted else 0.0


def mr_contrast(tags: Tags) -> str:
    """T2, or what it is instead."""
    name, sequence = _name(tags), tags.get("ScanningSequence")
    words = f"{_words(tags, 'ImageType', 'AcquisitionContrast')} {name}"
    echo_ms, repetition_ms = tags.number("EchoTime"), tags.number("RepetitionTime")
    if _has(words, r"loc|locali[sz]er|\w*scout|survey|3 ?pl(ane)?"):
        return "localiser"
    is_slab = (tags.number("SliceThickness") or 0) >= SLAB_MM
    if is_slab or _has(words, "mip|minip|maximum|minimum|projection|pjn"):
        return "projection"
    has_b_value = (tags.number("DiffusionBValue") or 0) > 0
    if has_b_value or _has(words, r"diff(usion)?|[a-z]?dwi?|dwibs|[a-z]?adc|tracew?|ep b\w+"):
        return "diffusion"
    if "EP" in sequence or tags.get("EchoPlanarPulseSequence") == ["YES"]:
        return "echo planar"
    if echo_ms is None or echo_ms < T2_ECHO_MS[0]:
        balanced = r"tru(e ?)?fi(sp)?\w*|tfi\w+|fiesta|b ?[tf]fe|b?ssfp"
        if _has(name, balanced) or tags.get("SteadyStatePulseSequence") == ["FREE_PRECESSION"]:
            return "balanced"
    if sequence == ["GR"] or tags.get("EchoPulseSequence") == ["GRADIENT"]:
        return "T1" if echo_ms and echo_ms < 10 else "gradient echo"
    if not echo_ms:
        if _has(words, r"t1\w*"):
            return "T1"
        return "T2" if _has(words, r"t2w?|haste|ssfse") else "unknown"
    if echo_ms < T2_ECHO_MS[0]:
        return "proton density" if repetition_ms and repetition_ms > 1500 else "T1"
    if echo_ms >= T2_ECHO_MS[1]:
        return "MRCP"
    if _inversion_ms(tags) >= FLAIR_FROM_MS or _has(name, "flair|dark fluid"):
        return "FLAIR"
    if {"F", "FAT", "P", "PHASE"} & {*tags.get("ImageType"), *tags.get("ComplexImageComponent")}:
        return "fat or phase only"
    return "T2"


def is_fat_saturated(tags: Tags) -> bool:
    """GE's SAT_GEMS alone means a saturation band, and is not enough."""
    return (
        bool({"FS", "SFS"} & set(tags.get("ScanOptions")))
        or tags.get("SpectrallySelectedSuppression") in (["FAT"], ["FAT_AND_WATER"])
        or 0 < _inversion_ms(tags) < STIR_BELOW_MS
        or _has(_words(tags, "ImageType"), "w|water")
        or _has(_name(tags), r"(?<!non )(?<!no )((t2)?fs|fat ?sat|spir|spair|aspir|stir|tirm)")
    )

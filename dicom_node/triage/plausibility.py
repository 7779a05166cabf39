"""Values that are more likely slips than measurements. A reader must confirm them."""

from collections.abc import Iterator

from dicom_node.results.assignment import BILE_CALIBRE, CALIBRE, LONG_AXIS
from dicom_node.triage.conclusion import Conclusion, Finding
from pipelines.clinical.codes import GREATEST, SHORT_AXIS

SLIP_FACTOR = 6  # a digit too many gives 10 or more, and so does a size in centimetres
_BY_KEY = {CALIBRE: (1, 30), BILE_CALIBRE: (1, 40)}
_BY_UNIT: dict[str, tuple[float, float]] = {"mm": (2, 150), "ml": (0, 2000), "HU": (-200, 500)}


def queries(conclusion: Conclusion) -> list[str]:
    return [f"{f.proposed.label}: {query}" for f in conclusion.findings for query in _queries(f)]


def _queries(finding: Finding) -> Iterator[str]:
    typed, values = finding.verdict.measurements, finding.corrected.measurements
    for key, value in typed.items():
        term, proposed = finding.proposed.terms[key], finding.proposed.measurements[key]
        said = f"{term.title} is {value:g} {term.symbol}"
        low, high = _BY_KEY.get(key) or _BY_UNIT.get(term.symbol, (value, value))
        smaller, larger = sorted((value, proposed))
        if not low <= value <= high:
            yield f"{said}, outside the usual {low} to {high}"
        elif term.symbol == "mm" and larger >= SLIP_FACTOR * smaller:
            yield f"{said}, and the node measured {proposed:g}"
    if (long_mm := values.get(LONG_AXIS)) is None:
        return
    if typed.keys() & {LONG_AXIS, SHORT_AXIS.key} and values.get(SHORT_AXIS.key, 0) > long_mm:
        yield f"the short axis, {values[SHORT_AXIS.key]:g} mm, exceeds the long, {long_mm:g} mm"
    if typed.get(GREATEST.key, long_mm) < long_mm:
        yield f"the greatest diameter is less than the long axis, {long_mm:g} mm"

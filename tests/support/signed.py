"""Reading a signed SR's verdicts and an encapsulated PDF back."""

import pypdfium2

from tests.support.reading import sr_groups


def groups_of(report):
    """By label, each measurement group's values by their names."""

    def value(item):
        if item.ValueType == "NUM":
            return float(item.MeasuredValueSequence[0].NumericValue)
        if item.ValueType == "CODE":
            return item.ConceptCodeSequence[0].CodeMeaning
        if item.ValueType == "SCOORD":
            return list(item.GraphicData)
        return item.get("TextValue") or item.get("UID") or item.ReferencedSOPSequence[0]

    return {
        label: {item.ConceptNameCodeSequence[0].CodeMeaning: value(item) for item in items}
        for label, items in sr_groups(report).items()
    }


def pdf_text(dataset):
    """On one line."""
    with pypdfium2.PdfDocument(dataset.EncapsulatedDocument) as document:
        return " ".join(
            w for page in document for w in page.get_textpage().get_text_range().split()
        )


def observers_of(report):
    """By label, who is coded as having given each number."""
    return {
        label: {
            item.ConceptNameCodeSequence[0].CodeMeaning: [
                str(each.get("PersonName") or each.TextValue)
                for each in item.get("ContentSequence", [])
                if each.RelationshipType == "HAS OBS CONTEXT"
            ]
            for item in items
            if item.ValueType == "NUM"
        }
        for label, items in sr_groups(report).items()
    }

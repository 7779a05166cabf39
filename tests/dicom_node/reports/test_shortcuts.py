"""What spares the libraries work must give what they would have given."""

import json
import random
from io import BytesIO

import numpy as np
import pydicom
import pytest
from highdicom import _standard_utils
from pydicom import FileMetaDataset, uid

from dicom_node.reports import standard_tables
from dicom_node.reports.encoding import encode
from dicom_node.reports.source import item
from dicom_node.reports.typesetting import Document

VALUES = {
    "CodeMeaning": ["", "odd", "even", "Größe"],
    "PersonName": ["Müller^Jörg", "Ng"],
    "ReferencedSOPInstanceUID": ["1.2.3", "1.2.34"],
    "ImagePositionPatient": [["1", "2", "3"], ["1.0", "2.0", "3.0"]],
    "SliceThickness": ["1", "1.0", None],
    "DimensionIndexValues": [1, [1, 2]],
    "SmallestImagePixelValue": [7],  # its VR depends on an ancestor
    "SpecificCharacterSet": ["ISO_IR 100", "ISO_IR 192"],
}


def random_item(rng, depth, earlier):
    if earlier and rng.random() < 0.3:
        return rng.choice(earlier)
    made = item(**{key: rng.choice(VALUES[key]) for key in rng.sample(list(VALUES), 3)})
    for keyword in rng.sample(["ContentSequence", "SourceImageSequence"], min(depth, 2)):
        items = [random_item(rng, depth - 1, earlier) for _ in range(rng.randrange(4))]
        setattr(made, keyword, items)
    if "SpecificCharacterSet" in made or not {"CodeMeaning", "PersonName"} & {*made.dir()}:
        earlier.append(made)
    return made


def by_pydicom(dataset):
    dataset.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()


@pytest.mark.parametrize("seed", range(20))
def test_a_file_has_the_bytes_that_pydicom_would_write(seed):
    def made():
        dataset = random_item(random.Random(seed), 3, [])
        dataset.update(item(SOPClassUID=uid.SegmentationStorage, SOPInstanceUID="1.2"))
        dataset.update(item(BitsAllocated=8, PixelRepresentation=0, PixelData=b"odd"))
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        return dataset

    expected = by_pydicom(made())
    assert encode(made()) == expected
    assert encode(pydicom.dcmread(BytesIO(expected))) == expected


def test_highdicom_is_given_its_own_table():
    standard_tables.load_on_demand()
    table = _standard_utils.get_module_attribute_map()
    assert isinstance(table, standard_tables.ModuleTable)
    assert dict(standard_tables.ModuleTable()) == json.loads(standard_tables.TABLE.read_bytes())


def test_the_latin_font_draws_what_the_whole_one_does():
    text = "".join(map(chr, range(32, 127)))
    drawn = []
    for texts in (text, "é"):
        document = Document((400, 200), 10, texts)
        assert list(document.fonts) == ["text"]
        document.set_text_shaping(False)
        document.add_page()
        document.paragraph(text, 18, (255, 255, 255))
        drawn += document.pictures()
    assert drawn[0].any() and np.array_equal(*drawn)

"""Whatever a file holds, it ends in a stack or as a reason. FUZZ_EXAMPLES makes the run long."""

import os
import struct
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from dicom_node.analysis.routing import is_marked_adpkd, route
from dicom_node.config.routing import Routing
from dicom_node.series import patient
from dicom_node.series.files import BadImage, identity_of, text
from dicom_node.series.layout import scan_elements
from dicom_node.series.phase_tags import tagged_phase
from dicom_node.series.pixels import Decoder, FrameReader, UndecodableFrame
from dicom_node.series.resend import is_correction
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from dicom_node.series.validation import validate_file
from tests.support.images import enhanced, series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
fuzzing = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 80)))
KEYWORDS = """
    ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope
    RescaleIntercept Rows Columns NumberOfFrames SamplesPerPixel BitsAllocated BitsStored
    PixelRepresentation PhotometricInterpretation InstanceNumber AcquisitionNumber AcquisitionTime
    ImageType EchoTime RepetitionTime InversionTime ScanningSequence DiffusionBValue PatientName
    PatientID PatientAge PatientBirthDate StudyDate SpecificCharacterSet SeriesDescription
    SeriesNumber SOPClassUID SOPInstanceUID SeriesInstanceUID ContrastBolusStartTime
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence ProcedureCodeSequence
    RequestAttributesSequence
"""
NUMBERS = st.sampled_from(
    ["0", "1", "-1", "2", "0.5", "1e-300", "9e8", "-9e8", "1e308", "nan", "inf", "", "1,5", "x"]
)
VALUES = st.one_of(
    st.sampled_from([1, 2, 3, 6])
    .flatmap(lambda count: st.lists(NUMBERS, min_size=count, max_size=count).map("\\".join))
    .map(str.encode),
    st.sampled_from([uid.MRImageStorage.encode(), b"ISO 2022 IR 87", b"RGB", b"YBR_FULL_422"]),
    st.sampled_from([0, 1, 2, 3, 8, 12, 32, 64, 4096]).map(lambda n: n.to_bytes(2, "little")),
    st.binary(max_size=12),
)
VRS = st.one_of(st.none(), st.none(), st.sampled_from(["UN", "US", "FD", "OB", "SQ", "LO", "PN"]))


def as_bytes(dataset):
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


@cache
def sound_files(form):
    images = series(range(0, 6, 2))
    for number, dataset in enumerate(images):
        dataset.SOPInstanceUID = f"1.2.9.{number}"
    if form.startswith("enhanced"):
        images = [enhanced(images)]
        images[0].SOPInstanceUID = "1.2.9"
        images[0]["PerFrameFunctionalGroupsSequence"].is_undefined_length = True
    for dataset in images:
        if form.endswith("RLE"):
            dataset.compress(uid.RLELossless, generate_instance_uid=False)
        elif form.endswith("implicit"):
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return tuple(map(as_bytes, images))


def go_through(contents, original):
    with tempfile.TemporaryDirectory() as folder:
        sound, *paths = (Path(folder, f"{n}.dcm") for n in range(len(contents) + 1))
        for path, content in zip([sound, *paths], [original, *contents], strict=True):
            path.write_bytes(content)
        study, decoder = read_study(paths), Decoder()
        assert {frame.path for frame in study.frames} | set(study.unusable) == set(paths)
        stacks = build_stacks(study.frames)
        assert sorted(id(f) for s in stacks for f in s.frames) == sorted(map(id, study.frames))
        for rule in Routing().enabled().values():
            route(rule, stacks)
        for stack in stacks:
            header, whole = stack.first.header, validate_file(stack.first.path)
            assert identity_of(header) == whole.description.identity  # as the log has it
            assert text(header, "SOPInstanceUID") == whole.instance_uid
            assert str(stack) and tagged_phase(stack)
            is_marked_adpkd(Routing(), stack), patient.age_years(header), patient.sex(header)
            if not stack.defect:
                assert min(stack.grid.spacing_mm) > 0 and stack.grid.missing_slices >= 0
            for frame in stack.frames:
                with suppress(UndecodableFrame):
                    values = decoder.values(frame)
                    assert values.shape == (header.Rows, header.Columns)
                    assert np.isfinite(values).all() and decoder.digests(frame)
        with suppress(BadImage):
            validate_file(paths[0])
            is_correction(paths[0], sound), is_correction(sound, paths[0])


@fuzzing
@example("classic", [("SOPInstanceUID", "US", b"12", False)])
@given(
    st.sampled_from(["classic", "enhanced"]),
    st.lists(
        st.tuples(st.sampled_from(KEYWORDS.split()), VRS, VALUES, st.booleans()),
        min_size=1,
        max_size=3,
    ),
)
def test_any_value_in_any_tag_gives_stacks_or_a_reason(form, changes):
    datasets = [pydicom.dcmread(BytesIO(content)) for content in sound_files(form)]
    for keyword, vr, value, is_in_all in changes:
        tag, value = Tag(keyword), value + b" " * (len(value) % 2)
        element = RawDataElement(tag, vr or dictionary_VR(tag), len(value), value, 0, False, True)
        for dataset in datasets if is_in_all else datasets[:1]:
            dataset[tag] = element
    contents = []
    for dataset, content in zip(datasets, sound_files(form), strict=True):
        buffer = pydicom.filebase.DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, False
        buffer.write(content[: 144 + int.from_bytes(content[140:144], "little")])
        for tag in sorted(dataset.keys()):
            pydicom.filewriter.write_data_element(buffer, dataset.get_item(tag, keep_deferred=True))
        contents.append(buffer.getvalue())
    go_through(contents, sound_files(form)[0])


@fuzzing
@given(
    st.sampled_from(
        ["classic", "implicit", "RLE", "enhanced", "enhanced implicit", "enhanced RLE"]
    ),
    st.randoms(use_true_random=True),
)
def test_any_damage_to_the_bytes_gives_stacks_or_a_reason(form, random):
    first, *rest = sound_files(form)
    damaged = bytearray(first)
    for _ in range(random.randint(1, 3)):
        at, noise = random.randrange(128, len(damaged)), random.randbytes(random.choice([1, 1, 4]))
        damaged[at : at + random.choice([len(noise)] * 6 + [0, 8])] = random.choice(
            [noise, noise, b"\xff" * len(noise), bytes(len(noise))]
        )
    go_through([bytes(damaged), *rest], first)


def test_a_garbled_vr_in_a_truncated_file_still_gives_a_reason():
    first = sound_files("classic")[0]
    garbled = first.replace(b"\x20\0\x0d\0UI", b"\x20\0\x0d\0U\xf3")
    assert garbled != first
    go_through([garbled[:-20]], first)


def test_a_run_that_overshoots_its_frame_spoils_that_image_alone(tmp_path):
    (dataset,) = series([0])
    dataset.compress(uid.RLELossless)
    segment = b"\x81\1" + b"\x7f" + bytes(128)
    head = struct.pack("<16L", 2, 64, 64 + len(segment), *[0] * 13)
    dataset.PixelData = pydicom.encaps.encapsulate([head + segment * 2])
    (tmp_path / "image.dcm").write_bytes(as_bytes(dataset))
    with pytest.raises(UndecodableFrame):
        FrameReader().read(tmp_path / "image.dcm", 0)


def test_the_walk_and_the_decoder_agree_with_pydicom_on_its_own_odd_files():
    walked = decoded = 0
    for path in sorted((Path(pydicom.__file__).parent / "data").glob("*_files/*.dcm")):
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            dataset, layout = pydicom.dcmread(path, force=True), scan_elements(file)
            assert ("PixelData" in dataset) == (layout.pixels is not None), path.name
            if layout.pixels:
                layout.stream.seek(layout.pixels.offset)
                assert layout.stream.read(len(dataset.PixelData)) == dataset.PixelData
                walked += 1
            if path.name.startswith(("CT_", "MR_small", "693", "J2K_pixelrep")):
                assert (FrameReader().read(path, 0) == dataset.pixel_array).all(), path.name
                decoded += 1
    assert walked > 50 and decoded > 8

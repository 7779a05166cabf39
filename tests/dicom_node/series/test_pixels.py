import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate, get_frame

from dicom_node.series.files import BadImage
from dicom_node.series.pixels import Decoder
from dicom_node.series.resend import is_correction
from dicom_node.series.study import read_study
from dicom_node.series.validation import validate_file
from tests.support.images import enhanced, garbled, image, save
from tests.support.peers import call

SIGNED = np.random.default_rng(0).integers(-2000, 2000, (48, 40)).astype(np.int16)
DCMTK = {
    "implicit": ("dcmconv", "+ti"),
    "big endian": ("dcmconv", "+tb"),
    "RLE": ("dcmcrle",),
    "JPEG lossless SV1": ("dcmcjpeg", "+e1"),
    "JPEG lossless": ("dcmcjpeg", "+el"),
    "JPEG-LS": ("dcmcjpls", "+el"),
}


def values(path):
    study = read_study([path])
    assert not study.unusable
    return Decoder().values(study.frames[0])


def encoded(dataset, name, folder):
    if name == "JPEG 2000":
        dataset.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
        return save([dataset], folder)[0]
    (plain,) = save([dataset], folder)
    call(*DCMTK[name], plain, folder / "encoded.dcm")
    return folder / "encoded.dcm"


@pytest.mark.parametrize("bits", [16, 13])
@pytest.mark.parametrize("name", [*DCMTK, "JPEG 2000"])
def test_negative_values_survive_every_syntax(tmp_path, name, bits):
    dataset = image(0, pixels=SIGNED, BitsStored=bits, HighBit=bits - 1)
    assert (values(encoded(dataset, name, tmp_path)) == SIGNED).all()


@pytest.mark.parametrize("name", [*DCMTK, "JPEG 2000"])
def test_a_truncated_file_is_noticed_in_every_syntax(tmp_path, name):
    path = encoded(image(0, pixels=SIGNED), name, tmp_path)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(BadImage, match="truncated"):
        validate_file(path)


def test_frames_past_the_cache_are_decoded_once_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr("dicom_node.series.pixels.CACHE_BYTES", SIGNED.nbytes)
    paths = [encoded(image(z, pixels=SIGNED + z), "RLE", tmp_path / str(z)) for z in range(3)]
    frames, decoder = read_study(paths).frames, Decoder()
    for frame in frames:
        decoder.values(frame)
        frame.path.unlink()
    assert [(decoder.values(frame) - SIGNED).mean() for frame in frames] == [0, 1, 2]


@pytest.mark.parametrize("options", [(), ("-ot",), ("+fs", 1), ("+fs", 1, "-ot")], ids=str)
def test_each_compressed_frame_is_found_however_it_is_cut_up(tmp_path, options):
    (path,) = save([enhanced([image(z, pixels=SIGNED + z) for z in range(3)])], tmp_path)
    call("dcmcjpeg", *options, path, path)
    frames, decoder = read_study([path]).frames, Decoder()
    assert [(decoder.values(frame) - SIGNED).mean() for frame in frames[::-1]] == [2, 1, 0]


@pytest.mark.parametrize("tool", [("dcmcjpls",), ("dcmconv", "+td"), ("dcmconv",)], ids=str)
def test_threads_give_what_one_gives(tmp_path, monkeypatch, tool):
    monkeypatch.setattr("dicom_node.series.pixels.CACHE_BYTES", 3 * SIGNED.nbytes)
    (path,) = save([enhanced([image(z, pixels=SIGNED + z) for z in range(40)])], tmp_path)
    call(*tool, path, path)
    frames, alone, threaded = read_study([path]).frames, Decoder(), Decoder()
    assert threaded.decode_all(frames, threads=8) == {}
    assert [(threaded.values(frame) - SIGNED).mean() for frame in frames] == [*range(40)]
    assert [*map(threaded.digests, frames)] == [*map(alone.digests, frames)]


def test_damage_within_a_jpeg_ls_frame_spoils_that_frame_alone(tmp_path):
    paths = [encoded(image(z, pixels=SIGNED), "JPEG-LS", tmp_path / str(z)) for z in range(3)]
    content = paths[1].read_bytes()
    paths[1].write_bytes(content[:-900] + bytes(100) + content[-800:])
    frames = read_study(paths).frames
    faults = Decoder().decode_all(frames, threads=2)
    assert list(faults) == [frames[1]] and "cannot be decoded" in faults[frames[1]]


def test_lossless_jpeg_with_a_point_transform_loses_only_its_lowest_bits(tmp_path):
    (path,) = save([image(0, pixels=SIGNED)], tmp_path)
    call("dcmcjpeg", "+el", "+pt", 2, path, path)
    assert (values(path) == SIGNED & ~3).all()


def test_lossless_jpeg_may_have_an_odd_header_but_no_marker_among_its_pixels(tmp_path):
    path = encoded(image(0, pixels=SIGNED), "JPEG lossless SV1", tmp_path)
    content = path.read_bytes()
    assert content.count(jfif := b"\xff\xd8\xff\xe0") == 1
    path.write_bytes(content.replace(jfif, b"\xff\xd8\xff\x22"))  # a segment of an unknown kind
    assert (values(path) == SIGNED).all()
    path.write_bytes(content[:-900] + b"\0\xff\x55" + content[-897:])
    with pytest.raises(BadImage, match="cannot be decoded"):
        values(path)


def with_frame(path, change):
    dataset = dcmread(path)
    dataset.PixelData = encapsulate([change(get_frame(dataset.PixelData, 0, number_of_frames=1))])
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    "damage",
    [
        lambda frame: frame[:-900] + b"\xff\xd9",
        lambda frame: frame[:-900] + frame[-850:],
        lambda frame: frame[:-900] + b"\xff\xd0" + frame[-898:],
        lambda frame: frame[:-900] + bytes(200) + frame[-700:],
        lambda frame: frame[:-900] + frame[-950:],
    ],
    ids=["ends early", "has a hole", "has a marker", "has zeros", "repeats a part"],
)
@pytest.mark.parametrize("name", ["JPEG lossless SV1", "JPEG lossless"])
def test_no_pixels_are_made_up_for_a_damaged_lossless_jpeg(tmp_path, name, damage):
    with pytest.raises(BadImage, match="cannot be decoded"):
        values(with_frame(encoded(image(0, pixels=SIGNED), name, tmp_path), damage))


@pytest.mark.parametrize("predictor", range(1, 8))
def test_a_sound_lossless_jpeg_is_read_with_any_predictor_values_and_padding(tmp_path, predictor):
    pixels = np.random.default_rng(predictor).integers(-(2**15), 2**15, (48, 40), np.int16)
    pixels[:9, ::2], pixels[:9, 1::2] = 0, -(2**15)  # the one difference that has no further bits
    (path,) = save([image(0, pixels=pixels)], tmp_path)
    call("dcmcjpeg", "+el", "+sv", predictor, path, path)
    assert (values(path) == pixels).all()
    padded = bytes(99) + b"\xff" * 99 + b"\xd9" + bytes(99)
    with_frame(path, lambda frame: frame[: frame.rindex(b"\xff\xd9")] + padded)
    assert (values(path) == pixels).all()


def test_a_file_that_is_replaced_after_its_header_was_read_is_validated_again(tmp_path):
    path = encoded(image(0, pixels=SIGNED), "RLE", tmp_path / "a")
    (frame,) = read_study([path]).frames
    encoded(image(0, pixels=SIGNED + 1), "JPEG-LS", tmp_path / "b").replace(path)
    assert (Decoder().values(frame) == SIGNED + 1).all()


def test_the_same_bytes_are_read_in_each_image_s_own_character_set(tmp_path):
    names = {"ISO_IR 100": "é", "ISO_IR 144": "щ"}  # both are the byte E9
    images = [image(0, SpecificCharacterSet=c, SeriesDescription=n) for c, n in names.items()]
    frames = read_study(save(images, tmp_path)).frames
    assert [frame.tags.get("SeriesDescription") for frame in frames] == [["é"], ["щ"]]


def test_large_unsigned_values_are_rescaled_without_overflow(tmp_path):
    pixels = np.array([[0, 1024], [40000, 65535]], np.uint16)
    (path,) = save([image(0, pixels=pixels, RescaleIntercept=-1024, RescaleSlope=2)], tmp_path)
    assert values(path).tolist() == [[-1024, 1024], [78976, 130046]]


def test_an_absent_rescale_is_the_identity(tmp_path):
    (path,) = save([image(0, pixels=SIGNED, RescaleIntercept=None, RescaleSlope=None)], tmp_path)
    assert (values(path) == SIGNED).all()


@pytest.mark.parametrize(
    ("change", "corrects"),
    [
        ({"StationName": "coerced by the archive"}, False),
        ({"PatientName": "TEST^ONE^^^"}, False),
        ({"RetrieveAETitle": "ARCHIVE"}, False),
        ({"SliceThickness": "2.00"}, False),
        ({"StudyID": ""}, False),
        ({"PatientID": "P2"}, True),
        ({"StudyDate": "20240102"}, True),
        ({"StudyDescription": "Pancreas"}, True),
        ({"SeriesDescription": "Venous"}, True),
        ({"PatientAge": "045Y"}, True),
        ({"ContrastBolusAgent": "Iohexol"}, True),
        ({"RescaleType": "US"}, True),
        ({"ConvolutionKernel": "B70f"}, True),
        ({"ImageType": ["DERIVED", "SECONDARY"]}, True),
        ({"KVP": 80}, True),
        ({"ReconstructionDiameter": 180}, True),
        ({"ProtocolName": "read by a routing rule"}, True),
        ({"PatientName": "Test^Two"}, True),
        ({"AccessionNumber": "A1"}, True),
        ({"RescaleIntercept": -1024}, True),
        ({"ImagePositionPatient": [0, 0, 9]}, True),
        ({"pixels": SIGNED[::-1].copy()}, True),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_any_change_is_a_correction_unless_archives_make_it_as_they_store(
    tmp_path, change, corrects
):
    same = {"pixels": SIGNED, "SOPInstanceUID": "1.2.9"}
    (stored,) = save([image(0, **same)], tmp_path)
    assert (
        is_correction(stored, encoded(image(0, **same | change), "JPEG 2000", tmp_path)) == corrects
    )


@pytest.mark.parametrize(
    ("kev", "private", "corrects"),
    [(70, "a", False), (70, None, False), (40, "a", True), (70, "b", True)],
)
def test_sequences_and_private_values_are_compared_across_encodings(
    tmp_path, kev, private, corrects
):
    def made(kev, private):
        dataset, item = image(0, SOPInstanceUID="1.9"), Dataset()
        item.MonoenergeticEnergyEquivalent = kev
        dataset.MultienergyCTCharacteristicsSequence = [item]
        dataset.add_new("PixelPaddingValue", "SS", -2000)
        if private:
            dataset.private_block(0x0019, "VENDOR", create=True).add_new(1, "LO", private)
        return dataset

    resent = made(kev, private)
    resent.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert is_correction(*save([made(70, "a"), resent], tmp_path)) == corrects


def test_a_good_image_heals_a_garbled_one_but_not_the_reverse(tmp_path):
    good, bad = save(
        [image(0, SOPInstanceUID="1.9"), garbled(image(0, SOPInstanceUID="1.9"))], tmp_path
    )
    assert is_correction(bad, good)
    with pytest.raises(BadImage, match="cannot be decoded"):
        is_correction(good, bad)


@pytest.mark.parametrize(
    "lossless, either",
    [(uid.JPEG2000Lossless, uid.JPEG2000), (uid.JPEGLSLossless, uid.JPEGLSNearLossless)],
)
def test_a_small_correction_is_kept_in_a_syntax_that_only_allows_loss(tmp_path, lossless, either):
    old, new = (
        image(0, pixels=(SIGNED + shift).astype(np.uint16), SOPInstanceUID="1.9")
        for shift in (2000, 2001)
    )
    new.compress(lossless, generate_instance_uid=False)
    new.file_meta.TransferSyntaxUID = either
    assert is_correction(*save([old, new], tmp_path))


def test_a_poorer_copy_never_replaces_a_good_image(tmp_path):
    good, lossy, other = (
        image(0, pixels=(p + 2000).astype(np.uint16), SOPInstanceUID="1.9")
        for p in (SIGNED, SIGNED, SIGNED[::-1])
    )
    for dataset in (lossy, other):
        dataset.compress(uid.JPEGLSNearLossless, jls_error=3, generate_instance_uid=False)
        dataset.LossyImageCompression, dataset.ImageType[0] = "01", "DERIVED"
    placeless = image(0, SOPInstanceUID="1.9", ImagePositionPatient=None)
    good, lossy, other, placeless = save([good, lossy, other, placeless], tmp_path)
    assert [is_correction(good, lossy), is_correction(good, other)] == [False, True]
    assert is_correction(placeless, good)
    with pytest.raises(BadImage, match="no ImagePositionPatient"):
        is_correction(good, placeless)

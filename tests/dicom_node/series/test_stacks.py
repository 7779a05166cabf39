import bisect
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from dicom_node.series.frames import frames_of
from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from tests.support.images import decimals, enhanced, image, save, series, stacks_of

HEIGHTS = list(range(0, 24, 2))


def numbers(stacks):
    return sorted(sorted(int(frame.header.InstanceNumber) for frame in s.frames) for s in stacks)


def test_slices_are_ordered_by_position_whatever_their_numbers_say(tmp_path):
    shuffled = np.random.default_rng(0).permutation(HEIGHTS)
    (stack,) = stacks_of(series(shuffled, SliceThickness=9, SpacingBetweenSlices=5), tmp_path)
    volume = Decoder().volume(stack)
    assert stack.grid.spacing_mm == pytest.approx((2, 0.8, 1.3))
    assert stack.grid.points(np.array([3, 10, 10])) == pytest.approx([6, 12, 6])
    assert [volume.read_slice(k)[0, 0] for k in range(12)] == [z * 4 - 70 for z in HEIGHTS]


@pytest.mark.parametrize(
    "difference",
    [
        {"AcquisitionNumber": 2},
        {"EchoNumbers": 2},
        {"EchoTime": 4.8},
        {"TemporalPositionIdentifier": 2},
        {"ImageType": ["DERIVED", "PRIMARY", "W"]},
        {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "LATE"]},
        {"ConvolutionKernel": "BONE"},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, 0.28]},
        {"PixelSpacing": [0.8, 0.8]},
        {"FrameOfReferenceUID": "1.9"},
        {},
    ],
    ids=str,
)
def test_two_passes_in_one_series_become_two_stacks(tmp_path, difference):
    datasets = series(HEIGHTS) + series(HEIGHTS, first=13, **difference)
    assert numbers(stacks_of(datasets, tmp_path)) == [list(range(1, 13)), list(range(13, 25))]


@pytest.mark.parametrize("second", [range(-8, 16, 2), range(23, 0, -2), range(10, 34, 2)], ids=str)
def test_untagged_passes_over_different_ranges_are_not_mixed(tmp_path, second):
    stacks = stacks_of(series(HEIGHTS) + series(second, first=13), tmp_path)
    assert numbers(stacks) == [list(range(1, 13)), list(range(13, 25))]


@pytest.mark.parametrize("acquisition", [lambda n: n, lambda n: n // 4, lambda n: n % 2])
def test_acquisition_numbers_within_one_pass_do_not_split_it(tmp_path, acquisition):
    datasets = [image(z, n, AcquisitionNumber=acquisition(n)) for n, z in enumerate(HEIGHTS)]
    assert len(stacks_of(datasets, tmp_path)) == 1


def test_a_pass_with_a_gap_and_a_number_for_each_slice_stays_whole(tmp_path):
    datasets = [image(z, n, AcquisitionNumber=n) for n, z in enumerate(HEIGHTS) if n != 5]
    (stack,) = stacks_of(datasets, tmp_path)
    assert [gap.missing for gap in stack.grid.gaps] == [1]


def test_a_localiser_or_a_repeated_slice_is_split_off(tmp_path):
    localiser = image(0, 99, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    stacks = stacks_of([*series(HEIGHTS), localiser, image(10, 6)], tmp_path)
    assert sorted(len(stack.frames) for stack in stacks) == [1, 1, 12]
    assert [s.defect for s in stacks if len(s.frames) == 1] == [
        "a single slice is not a volume"
    ] * 2


def test_rounding_in_the_orientation_does_not_split(tmp_path):
    datasets = [image(z, ImageOrientationPatient=[1, 0, 1e-5 * (z % 3), 0, 1, 0]) for z in HEIGHTS]
    assert len(stacks_of(datasets, tmp_path)) == 1


def test_each_plane_of_a_rotating_series_is_a_stack_of_its_own(tmp_path):
    rng = np.random.default_rng(0)
    angles = np.repeat(np.linspace(0, 3, 20), 2) + rng.uniform(0, 5e-4, 40)
    datasets = [
        image(0, k, ImageOrientationPatient=decimals([np.cos(a), np.sin(a), 0, 0, 0, -1]))
        for k, a in enumerate(angles)
    ]
    for dataset in datasets[1::2]:
        normal = np.cross(*np.reshape(dataset.ImageOrientationPatient, (2, 3)))
        dataset.ImagePositionPatient = decimals(dataset.ImagePositionPatient + 2 * normal)
    assert numbers(stacks_of(datasets, tmp_path)) == [[k, k + 1] for k in range(0, 40, 2)]


def test_a_cine_whose_position_wavers_is_split_without_comparing_every_pair(monkeypatch):
    (frame,) = frames_of(Path("cine"), image(0))
    heights = np.random.default_rng(0).uniform(0, 0.04, 500)
    frames = [replace(frame, position=np.array([0, 0, z])) for z in heights]
    compared = Mock(wraps=bisect.bisect)
    monkeypatch.setattr(bisect, "bisect", compared)
    assert len(build_stacks(frames)) == len(frames)
    assert 0 < compared.call_count < 30 * len(frames)


def test_an_enhanced_image_with_two_acquisitions_gives_two_volumes(tmp_path):
    slices = [
        image(z, AcquisitionNumber=a, RescaleIntercept=1000 * a)
        for z in HEIGHTS[::-1]
        for a in (1, 2)
    ]
    volumes = [Decoder().volume(stack) for stack in stacks_of([enhanced(slices)], tmp_path)]
    assert [[v.read_slice(k)[0, 0] for k in (0, 11)] for v in volumes] == [
        [930, 1018],
        [1930, 2018],
    ]


@given(
    st.lists(
        st.tuples(st.integers(0, 15), st.integers(0, 2), st.integers(0, 40)),
        min_size=1,
        max_size=30,
    )
)
def test_every_frame_ends_in_one_stack_with_no_position_twice(slices):
    datasets = [image(z, n, AcquisitionNumber=a) for z, a, n in slices]
    frames = [frames_of(Path(str(i)), dataset)[0] for i, dataset in enumerate(datasets)]
    stacks = build_stacks(frames)
    assert sorted(id(f) for stack in stacks for f in stack.frames) == sorted(map(id, frames))
    assert all((np.diff([f.position[2] for f in stack.frames]) > 0).all() for stack in stacks)
    assert [s.frames for s in build_stacks(frames[::-1])] == [s.frames for s in stacks]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImagePositionPatient": None}, "no ImagePositionPatient"),
        ({"ImagePositionPatient": [1, 2]}, "ImagePositionPatient should be 3"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        ({"PixelSpacing": [0, 1]}, "PixelSpacing is 0"),
        ({"NumberOfFrames": 2}, "truncated"),
        ({"Rows": 5000}, "outside the limits"),
    ],
)
def test_one_bad_header_fails_alone_with_its_cause(tmp_path, tags, cause):
    paths = save([*series(HEIGHTS), image(24, **tags)], tmp_path)
    study = read_study(paths)
    assert len(study.frames) == 12
    assert cause in study.unusable[paths[-1]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_anywhere_in_a_file_never_stops_the_study(tmp_path):
    rng = np.random.default_rng(1)
    compressed = image(24)
    compressed.compress(uid.JPEGLSLossless)
    datasets = [*series(HEIGHTS), image(24), compressed, enhanced(series([24, 26]))]
    for number, dataset in enumerate(datasets):  # random UIDs would move the damage about
        dataset.SOPInstanceUID = f"1.2.3.{1000 * number + 1111}.{number}"
    *good, a, b, c = save(datasets, tmp_path)
    for original in [path.read_bytes() for path in (a, b, c)] * 100:
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(132, len(content), 3)] = rng.integers(256, size=3)
        a.write_bytes(
            content[: rng.integers(len(content)) if rng.random() < 0.3 else None].tobytes()
        )
        stacks = build_stacks(read_study([*good, a]).frames)
        assert any(len(stack.frames) >= 12 for stack in stacks)
        assert all(str(stack) and stack.defect != "" for stack in stacks)


def test_an_impossible_extent_is_refused_before_any_memory_is_spent(tmp_path):
    (stack,) = stacks_of(series(HEIGHTS, PixelSpacing=[900, 900]), tmp_path)
    assert "more than any scanner covers" in stack.defect


def test_real_series_split_and_measure_as_described(data):
    def stacks(name):
        return build_stacks(read_study(sorted((data / "dicom" / name).iterdir())).frames)

    assert [len(stack.frames) for stack in stacks("two-phases-one-series")] == [37, 37]
    (tilted,) = stacks("head-ct-tilted")
    assert len(tilted.frames) == 28
    assert not tilted.grid.gaps
    assert [(s.plane, s.modality) for s in stacks("t2-coronal")] == [("coronal", "MR")]


@pytest.mark.parametrize(("start", "sizes"), [(22, [1, 23]), (20, [2, 22]), (14, [12, 12])])
def test_blocks_that_share_a_slice_or_two_are_joined(tmp_path, start, sizes):
    second = series(range(start, start + 24, 2), first=13, AcquisitionNumber=2)
    assert sorted(len(s.frames) for s in stacks_of(series(HEIGHTS) + second, tmp_path)) == sizes

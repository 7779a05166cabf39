import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pipelines import nifti
from pipelines.geometry import components
from pipelines.geometry.resample import antialias, interpolate, resample
from pipelines.geometry.volume import Grid, Mask, Volume

seeds = st.integers(0, 2**32 - 1)


def awkward_grid(rng, shape=(30, 70, 60)):
    """Turned any way, tilted, unevenly stepped, in either direction."""
    normal, down, across = Rotation.random(rng=rng).as_matrix()
    steps = rng.uniform(1.5, 3, shape[0]) * rng.choice([-1, 1])
    origins = np.cumsum(steps)[:, None] * (normal + 0.3 * down) + rng.uniform(-200, 200, 3)
    return Grid(origins, down * 0.7, across * 0.9, *shape[1:])


def along_z(heights):
    origins = np.outer(heights, [0, 0, 1.0])
    return Grid(origins, np.array([0, 0.5, 0]), np.array([2.0, 0, 0]), 4, 5)


@given(seeds)
def test_indices_and_points_are_inverses(seed):
    rng = np.random.default_rng(seed)
    grid = awkward_grid(rng)
    indices = rng.integers(0, grid.shape, (20, 3))
    assert grid.indices(grid.points(indices)) == pytest.approx(indices, abs=1e-6)


@given(seeds, st.sampled_from([1.0, 3.0]))
def test_resampling_keeps_values_at_their_place_in_the_patient(seed, spacing):
    grid = awkward_grid(np.random.default_rng(seed))
    slope = np.array([1.0, -2.0, 0.5])
    volume = Volume(grid, lambda index: grid.slice_points(index) @ slope)
    centre = grid.points(np.array([15, 35, 30]))
    target = Grid.covering(centre - 9, centre + 9, (spacing,) * 3)
    expected = np.stack([target.slice_points(k) @ slope for k in range(target.shape[0])])
    assert resample(volume, target, (-9999, 9999))[1:-1, 1:-1, 1:-1] == pytest.approx(
        expected[1:-1, 1:-1, 1:-1], abs=0.6
    )


@given(seeds, st.sampled_from([0.0, 0.02]))
def test_aligned_and_nearly_aligned_grids_are_interpolated_as_by_scipy(seed, tilt):
    """Reversed, unevenly stepped, and reaching beyond the source."""
    rng = np.random.default_rng(seed)
    turn = Rotation.random(rng=rng).as_matrix()

    def grid(tilt):
        shape, steps = rng.integers(2, 9, 3), turn * rng.choice([-1.5, -0.6, 0.8, 2], (3, 1))
        origins = np.cumsum(rng.uniform(0.5, 2, shape[0]))[:, None] * (steps[0] + tilt * turn[1])
        return Grid(origins + rng.uniform(-2, 2, 3), steps[1], steps[2], *shape[1:].tolist())

    source, target = grid(tilt), grid(0)
    values = rng.random((1, *source.shape), np.float32)
    where = source.indices(np.stack([target.slice_points(k) for k in range(target.shape[0])]))
    expected = ndimage.map_coordinates(
        values[0], np.moveaxis(where, -1, 0), order=1, mode="nearest"
    )
    assert interpolate(values, source, target)[0] == pytest.approx(expected, abs=1e-4)


def test_very_thin_slices_are_resampled_to_the_same_place():
    grid = Grid.regular((601, 12, 14), np.zeros(3), np.diag([2.0, 2.5, 0.07])[::-1])
    slope = np.array([1.0, -2.0, 3.0])
    volume = Volume(grid, lambda index: grid.slice_points(index) @ slope)
    target = Grid.covering(np.array([8, 8, 9]), np.array([17, 17, 33]), (3.0,) * 3)
    expected = np.stack([target.slice_points(k) @ slope for k in range(target.shape[0])])
    found = resample(volume, target, (-9999, 9999))
    assert found[2:-2, 1:-1, 1:-1] == pytest.approx(expected[2:-2, 1:-1, 1:-1], abs=0.1)


@pytest.mark.parametrize(("step_mm", "most_hu"), [(1, 0.01), (0.5, 0.01), (0.4, 0.01), (0.3, 5)])
def test_only_very_thin_slices_are_averaged_and_that_hardly_shows(step_mm, most_hu):
    grid = Grid.regular((201, 12, 14), np.zeros(3), np.diag([2.0, 2.5, step_mm])[::-1])
    hu = np.random.default_rng(0).normal(0, 20, grid.shape).astype(np.float32)
    hu[103:] += 100
    target = Grid.covering(*grid.bounds, (3.0,) * 3)  # the coarsest that a bundled model has
    plain = interpolate(antialias(hu, grid, target.spacing_mm)[None], grid, target)[0]
    found = resample(Volume.of(hu, grid), target, (-9999, 9999))
    assert found[1:-2] == pytest.approx(plain[1:-2], abs=most_hu)


def test_volume_follows_uneven_steps():
    voxels = np.zeros((5, 4, 5), bool)
    voxels[1:4, 1, 2] = True  # they reach from z = 0.5 to 7
    assert Mask.of(voxels, along_z([0, 1, 2, 5, 9])).volume_ml == pytest.approx(
        6.5 * 0.5 * 2 / 1000
    )


@pytest.mark.parametrize(
    ("heights", "missing"),
    [
        (np.round(np.arange(40) * 0.625, 1), 0),
        ([*range(0, 40, 2), *range(43, 100, 5)], 0),
        (np.delete(np.arange(40) * 2.5, [17]), 1),
        (np.delete(np.arange(40) * 2.5, [1, 38]), 2),
        (np.delete(np.arange(40) * 2.5, [10, 12, 14, 20, 21, 22]), 6),
    ],
    ids=["rounded", "two step sizes", "one", "near both ends", "several"],
)
def test_missing_slices_are_counted_and_uneven_steps_are_not(heights, missing):
    assert sum(gap.missing for gap in along_z(heights).gaps) == missing


def test_nifti_keeps_a_left_handed_grid(tmp_path):
    steps = np.array([[0, -3.0, 0], [0, 0, 1.5], [0.5, 0, 0]])
    grid = Grid.regular((4, 5, 6), np.array([10.0, -20, 30]), steps)
    array = np.arange(120, dtype=np.int16).reshape(grid.shape)
    nifti.write_array(array, grid, tmp_path / "a.nii.gz")
    read, read_grid = nifti.read_array(tmp_path / "a.nii.gz")
    assert (read == array).all()
    by_itk = sitk.ReadImage(tmp_path / "a.nii.gz").TransformIndexToPhysicalPoint((5, 4, 3))
    assert by_itk == pytest.approx([12.5, -29, 36])
    assert read_grid.points(np.array([3, 4, 5])) == pytest.approx([12.5, -29, 36])


@given(seeds)
def test_joining_makes_one_piece_and_loses_nothing(seed):
    mask = np.random.default_rng(seed).random((9, 12, 15)) < 0.02
    joined = components.join(mask, (3, 1, 2))
    assert ndimage.label(joined)[1] == 1
    assert joined[mask].all()


def test_joining_leaves_out_what_is_beyond_reach():
    mask = np.zeros((3, 3, 40), bool)
    mask[1, 1, [0, 1, 2, 6, 30]] = True
    assert np.flatnonzero(components.join(mask, (1, 1, 2), reach_mm=20)[1, 1]).tolist() == list(
        range(7)
    )

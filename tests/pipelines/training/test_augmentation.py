"""The warps and changes of resolution that CT and MR patches share."""

import numpy as np
import pytest
import torch

from pipelines.training.augmentation import smooth_noise, thick_slices
from pipelines.training.patches import box_near, mirrored, random_warp, sample_at
from pipelines.training.simulator.displacement import REACH, displaced_voxels

SHAPE, SPACING_MM = (24, 30, 36), np.array([2.0, 1.0, 1.5])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_thick_slices_blur_one_axis_and_keep_the_mean(axis):
    image = torch.rand(SHAPE, generator=torch.Generator().manual_seed(0))
    thick = thick_slices(image, axis, 3)
    steps = [float(thick.diff(dim=n).std()) for n in range(3)]
    assert steps.pop(axis) < min(steps) / 2
    assert float(thick.mean()) == pytest.approx(float(image.mean()), abs=0.005)


def test_smooth_noise_has_about_unit_spread():
    field = smooth_noise(SHAPE, 4, np.random.default_rng(0))
    assert float(field.std()) == pytest.approx(0.9, abs=0.2) and field.diff().std() < 0.5


def test_a_patch_that_is_neither_turned_nor_bent_keeps_its_spacing_and_its_axes():
    field_mm, size_mm = np.array([[0, 0, 0], [400, 400, 400]]), np.subtract(SHAPE, 1) * SPACING_MM
    near_mm, rng = np.array([100, 200, 300]), np.random.default_rng(0)
    places = random_warp(near_mm, field_mm, size_mm, SHAPE, lambda _: (np.eye(3), 0), rng)
    for axis, mm in enumerate(SPACING_MM):
        assert places[axis].diff(dim=axis).numpy() == pytest.approx(mm, abs=1e-3)
        assert places[axis].min() < near_mm[axis] < places[axis].max()


def test_sampling_at_whole_indices_gives_those_voxels_and_mirrors_as_numpy_does():
    image = torch.arange(np.prod(SHAPE)).view(SHAPE).float()
    value = sample_at(image[None], torch.tensor([[[[3.0, 20, 7]]]]))
    assert float(value) == pytest.approx(float(image[3, 20, 7]), abs=0.01)
    assert (mirrored(np.arange(-4, 9), 5) == np.pad(np.arange(5), 4, "symmetric")).all()


def test_tissue_moves_away_from_a_lesion_and_only_within_its_reach():
    _, offsets = box_near(np.array([24, 15, 27]), REACH * 8, SHAPE, SPACING_MM)
    moved, source = displaced_voxels(offsets, SPACING_MM, 8, 0.8)
    corner_mm = [axis[0] for axis in offsets]
    now_mm, before_mm = (
        np.linalg.norm(indices.numpy() * SPACING_MM + corner_mm, axis=1)
        for indices in (torch.stack(moved, dim=1), source)
    )
    assert now_mm.max() <= REACH * 8 and (before_mm <= now_mm + 1e-3).all()
    assert before_mm[now_mm < 0.79 * 8].max() < 1e-3

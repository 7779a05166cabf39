"""The parts of inference, each against the library call that nnU-Net makes in its place."""

import itertools
import logging

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.transform import resize
from torch import nn

from benchmarks import comparison, parity
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid, Volume
from pipelines.inference.device import CPU, Compute, place
from pipelines.inference.layers import InstanceNorm, MeanPool
from pipelines.inference.outputs import Outputs
from pipelines.inference.plan import Plan, Resizing, Spline, UNetShape
from pipelines.inference.resized import Resized
from pipelines.inference.segmenter import Segmenter
from pipelines.inference.sliding_window import tile_spans
from pipelines.inference.unet import UNet
from tests.support.peers import missing

EXACT = Compute(CPU, half_precision=False)
AXES = [
    "".join(letters)
    for pairs in itertools.permutations(("SI", "PA", "LR"))
    for letters in itertools.product(*pairs)
]


def plan(spacing=(2.0, 1.7, 1.3), axes="SPL", order=3, **more):
    linear = Spline(order=1, thick_ratio=None)
    image = Spline(order=order, thick_ratio=None)
    fields = {
        "classes": ("background", "a", "b", "c"),
        "structures": {},
        "spacing_mm": spacing,
        "intensity": "unchanged",
        "resizing": Resizing(axes=axes, image=image, labels=linear, logits=linear),
        "tile": (8, 8, 12),
        "tile_overlap": 0.5,
        "network": UNetShape.plain((4, 6), (1, 1)).model_copy(update={"norm": "instance"}),
    }
    return Plan(**fields | more)


def scan(shape=(14, 23, 31), spacing=(2.5, 0.9, 1.1), seed=0):
    values = np.random.default_rng(seed).uniform(1, 2, shape).astype(np.float32)
    return values, Grid.regular(shape, np.array([5.0, -7, 11]), np.diag(spacing[::-1])[::-1])


def segmenter(its_plan, seed=0):
    torch.manual_seed(seed)
    network = place(UNet.of(its_plan), CPU).eval()
    network.head.bias.data[:] = 0
    return Segmenter(its_plan, [network], EXACT)


def test_masks_are_those_of_nnunet_with_a_model_that_it_trained(data, tmp_path):
    if not (comparison.NNUNET / ".installed").exists():
        missing("nnU-Net to compare with (`make reference`)")
    for result in parity.measure("old", data / "pdac-crops", tmp_path, steps=150).values():
        assert result.truth_dice > 0.1
        assert result.agreement >= parity.TARGET_AGREEMENT
        assert result.dice >= parity.TARGET_DICE


@given(
    st.tuples(*[st.integers(2, 70)] * 3),
    st.tuples(*[st.floats(0.7, 4)] * 3),
    st.sampled_from([1, 3]),
)
def test_resizing_is_scikit_images(shape, spacing, order):
    values, grid = scan(shape)
    image = Resized(Volume.of(values, grid), plan(spacing, order=order), None).image().numpy()
    expected = resize(values.astype(float), image.shape, order, mode="edge", anti_aliasing=False)
    assert np.abs(image - expected).max() < 1e-4


@given(st.sampled_from(AXES), st.sampled_from(AXES), st.booleans())
def test_a_network_sees_its_own_axes_however_the_scan_is_stored(stored, wanted, uneven):
    directions = dict(zip("LPSRAI", [*np.eye(3), *-np.eye(3)], strict=True))
    steps = np.stack([directions[letter] for letter in stored]) * [[2.5], [0.9], [1.1]]
    grid = Grid.regular((14, 23, 31), np.array([5.0, -7, 11]), steps)
    if uneven:  # and tilted
        kept = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 13])
        grid = Grid(grid.origins[kept] + np.outer(kept, steps[1] / 5), *steps[1:], 23, 31)

    def ramp(grid):
        points = np.stack([grid.slice_points(k) for k in range(grid.shape[0])])
        return (500 + points @ (1, 2, 3)).astype(np.float32)

    voxels = Resized(Volume.of(ramp(grid), grid), plan(axes=wanted, order=1), None)
    inner = (slice(1, -1),) * 3
    assert np.abs(voxels.image().numpy() - ramp(voxels.grid))[inner].max() < 0.01
    own = np.stack([voxels.grid.normal, voxels.grid.row_step, voxels.grid.column_step])
    for axis, letter in zip(voxels.network_axes, wanted, strict=True):
        assert own[axis] @ directions[letter] > 0.9 * np.linalg.norm(own[axis])
    back = voxels.to_scan(torch.from_numpy(ramp(voxels.grid))[None], lambda _: torch.tensor([0]))
    assert np.abs(np.stack([plane[0] for _, plane in back]) - ramp(grid))[inner].max() < 0.01


@given(st.tuples(*[st.floats(0, 0.9)] * 3), st.sampled_from(AXES))
def test_a_region_has_the_voxels_of_the_whole_scan_and_fills_a_tile(fraction, axes):
    values, grid = scan((30, 50, 60))
    volume, its_plan = Volume.of(values, grid), plan(axes=axes)
    low = grid.bounds[0] + np.array(fraction) * (grid.bounds[1] - grid.bounds[0])
    whole, part = Resized(volume, its_plan, None), Resized(volume, its_plan, (low, low + 4))
    start = whole.grid.indices(part.grid.origins[:1])[0].round().astype(int)
    box = tuple(map(slice, start, start + part.grid.shape))
    assert torch.allclose(part.image(), whole.image()[box], atol=0.02)
    assert (np.array(part.grid.shape)[part.network_axes] >= its_plan.tile).all()
    middle = grid.indices(low[None] + 2)[0].round()
    assert all(axis.start <= at < axis.stop for axis, at in zip(part.box, middle, strict=True))


@given(st.integers(0, 300), st.integers(1, 64), st.sampled_from([0, 0.2, 0.5, 0.9]))
def test_tiles_cover_an_axis_with_weights_that_add_up_to_one(extra, side, overlap):
    total = torch.zeros(side + extra)
    for where, weights in tile_spans(side + extra, side, overlap):
        total[where] += weights
    assert torch.allclose(total, torch.ones(1))


def test_tiles_lie_where_nnunet_documents_them():
    assert [where.start for where, _ in tile_spans(110, 64, 0.5)] == [0, 23, 46]


@torch.inference_mode()
def test_the_fast_layers_give_what_pytorchs_do_even_on_a_nearly_empty_tile():
    torch.manual_seed(0)
    features = torch.full((2, 3, 64, 64, 64), 30.0)
    features[:, :, :5] += torch.randn(2, 3, 5, 64, 64)
    expected = nn.functional.instance_norm(features.double())
    assert (InstanceNorm(3, 1e-5)(features.clone()) - expected).abs().max() < 0.01
    assert torch.allclose(MeanPool((1, 2, 2))(features), nn.AvgPool3d((1, 2, 2))(features))


@given(st.integers(0, 99), st.sampled_from([(4, None), (20, None), (4, (2, 1, 3, 1))]))
def test_a_group_wins_exactly_where_one_of_its_labels_would(seed, kind):
    count, region_labels = kind
    logits = torch.from_numpy(np.random.default_rng(seed).normal(size=(count, 200)))
    labels = logits.argmax(dim=0)
    if region_labels:
        labels = torch.zeros(200, dtype=torch.long)
        for region, label in zip(logits, region_labels, strict=True):
            labels[region > 0] = label
    outputs = Outputs(plan(classes=("x",) * count, region_labels=region_labels), [[3], [1]])
    kept = outputs.reduce(logits)
    channels = outputs.needed(kept)
    expected = (labels == 3) + 2 * (labels == 1)
    assert torch.equal(outputs.winners(channels, kept[channels]).long(), expected)
    assert torch.equal(outputs.scores(kept).argmax(dim=0), expected)


@pytest.mark.parametrize("count", [4, 20])
def test_a_label_asked_for_alone_is_where_it_is_among_all_though_folds_disagree(count):
    its_plan = plan((2.5, 0.9, 1.1), classes=("x",) * count, tile=(14, 24, 32), mirror_axes=(1,))
    folds = [segmenter(its_plan, seed).networks[0] for seed in range(3)]
    model, volume = Segmenter(its_plan, folds, EXACT), Volume.of(*scan())
    every = model.predict(volume).labels()[0]
    label = 1 + np.bincount(every.ravel())[1:].argmax()
    alone = model.predict(volume, None, [[label]])
    assert 0.05 < np.mean(every == label) < 0.95
    assert np.array_equal(alone.labels()[0] == 1, every == label)
    assert np.array_equal(alone.probabilities()[1] > 0.5, every == label)


@pytest.mark.parametrize(
    "norm, keeps_to_tiles, limit, shown",
    [
        ("batch", False, 14 * 24 * 32, (14, 24, 32)),
        ("batch", False, 14 * 24 * 32 - 1, (8, 8, 12)),
        ("batch", True, 10**6, (8, 8, 12)),
        ("instance", False, 10**6, (8, 8, 12)),
    ],
)
def test_an_image_goes_through_whole_unless_it_is_large_or_the_tiles_matter(
    monkeypatch, norm, keeps_to_tiles, limit, shown
):
    monkeypatch.setattr("pipelines.inference.sliding_window.MAX_UNTILED_VOXELS", limit)
    network, seen = UNetShape.plain((4, 6), (1, 1)).model_copy(update={"norm": norm}), set()
    model = segmenter(plan((2.5, 0.9, 1.1), network=network, keeps_to_tiles=keeps_to_tiles))
    model.networks[0].encoder.register_forward_pre_hook(lambda _, x: seen.add(x[0].shape[2:]))
    assert model.predict(Volume.of(*scan())).probabilities().shape[1:] == (14, 23, 31)
    assert seen == {shown}


def test_running_out_of_memory_costs_speed_and_a_log_line_but_not_the_result(caplog):
    model, volume = segmenter(plan()), Volume.of(*scan())
    expected = model.predict(volume).probabilities()
    room = [1]

    def small_device(_, inputs):
        if len(inputs[0]) > room[0]:
            torch.empty(2**50)

    model.networks[0].encoder.register_forward_pre_hook(small_device)
    with caplog.at_level(logging.WARNING):
        assert np.allclose(model.predict(volume).probabilities(), expected, atol=1e-5)
    assert "ran out of memory; trying fewer tiles" in caplog.text
    room[0] = 0
    with pytest.raises(InputError, match="not enough memory"):
        model.predict(volume)


def test_output_that_is_not_finite_is_an_error_and_no_outline():
    model = segmenter(plan())
    model.networks[0].head.bias.data[1] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        model.predict(Volume.of(*scan()))


@pytest.mark.parametrize("mm", [300, 1e9])
def test_a_scan_with_an_absurd_spacing_is_refused_before_it_is_resized(mm):
    with pytest.raises(InputError, match="is the scan's spacing right"):
        segmenter(plan()).predict(Volume.of(*scan(spacing=(mm, mm, mm))))

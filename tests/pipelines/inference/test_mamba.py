"""The Mamba U-Net's own layers, against their plain definitions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pipelines.inference.mamba import (
    OFFSET_GROUPS,
    DeformableConv,
    MambaUNet,
    SelectiveScan,
    linear_scan,
)
from pipelines.training.ct.presets import MAMBA_PRESETS
from pipelines.training.ct.segmentation import mixed
from pipelines.training.lesions.kinds import KIND_PRESETS
from pipelines.training.partial_labels import CLASSES


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 45])
def test_the_scan_equals_its_recurrence(length):
    decay, added = torch.rand(2, length, 3, 2), torch.randn(2, length, 3, 2)
    states = [torch.zeros(2, 3, 2)]
    for t in range(length):
        states.append(decay[:, t] * states[-1] + added[:, t])
    torch.testing.assert_close(linear_scan(decay, added), torch.stack(states[1:], dim=1))


def test_the_scan_carries_each_end_of_the_volume_to_the_other():
    features = torch.randn(1, 8, 2, 3, 5, requires_grad=True)
    scanned = SelectiveScan(8, 4, 2)(features)
    for here, there in (((0, 0, 0), (1, 2, 4)), ((1, 2, 4), (0, 0, 0))):
        (pull,) = torch.autograd.grad(scanned[0, 0][here], features, retain_graph=True)
        assert pull[0, 0][there] != 0


def test_a_deformable_convolution_is_a_plain_one_on_taps_that_moved():
    layer, image = DeformableConv(8, 5), torch.randn(2, 8, 4, 5, 7)
    kernel = layer.mix.weight.view(5, 8, 3, 3, 3)
    close = {"atol": 1e-5, "rtol": 1e-4}
    torch.testing.assert_close(layer(image), functional.conv3d(image, kernel, padding=1), **close)
    image[:, 0] = 1  # so that the offsets are the same everywhere: one voxel along the last axis
    layer.offsets.weight.data.view(OFFSET_GROUPS, 27, 3, 8)[:, :, 2, 0] = 1
    moved = functional.conv3d(image, kernel, padding=1)[..., 1:]
    torch.testing.assert_close(layer(image)[..., :-1], moved, **close)


def test_the_papers_size_has_its_parameters_and_four_supervised_levels():
    network = MambaUNet(MAMBA_PRESETS["paper"].plan.network, 1, len(CLASSES))
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(7.4e6, rel=0.02)
    levels = network(torch.randn(1, 1, 16, 32, 48))
    assert [tuple(level.shape[2:]) for level in levels] == [
        (16 // n, 32 // n, 48 // n) for n in (1, 2, 4, 8)
    ]
    sum(level.mean() for level in levels).backward()
    assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize("size", KIND_PRESETS)
def test_each_size_of_the_densenet_has_121_layers(size):
    with torch.device("meta"):
        layers = KIND_PRESETS[size].plan.network().modules()
    assert sum(isinstance(layer, torch.nn.Conv3d | torch.nn.Linear) for layer in layers) == 121


def test_mixed_patches_keep_their_labels():
    target, changed = torch.arange(3).view(3, 1, 1, 1).expand(3, 8, 8, 8), set()
    for seed in range(16):
        image, targets = mixed(target.float(), target, np.random.default_rng(seed))
        torch.testing.assert_close(image, sum(fraction * labels for fraction, labels in targets))
        if not image.equal(target.float()):
            changed.add(len(targets))
    assert changed == {1, 2}  # CutMix and MixUp

"""A real GPU against the CPU. Without one, these are skipped, in CI too."""

import logging

import numpy as np
import pytest
import torch

from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.settings import Settings
from pipelines.geometry.volume import Volume
from pipelines.inference import sliding_window
from pipelines.inference.device import CPU, Compute
from pipelines.inference.plan import Mamba, UNetShape
from pipelines.inference.segmenter import Segmenter, build_network
from pipelines.progress import silent
from pipelines.training import loop
from pipelines.training.losses import Supervised
from pipelines.training.work_folder import TrainingContext
from tests.pipelines.inference.test_inference import plan, scan

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

GPU = torch.device("cuda")
PLAIN = UNetShape.plain((16, 16, 32, 32), (1, 1, 1, 1))
NETWORKS = {
    "batch norm": PLAIN,
    "instance norm": PLAIN.model_copy(update={"norm": "instance"}),
    "residual": PLAIN.model_copy(update={"norm": "instance", "residual": True}),
    "mamba": PLAIN.model_copy(update={"mamba": Mamba(inner=8, states=4)}),
}


def probabilities(network, compute, **more):
    its_plan = plan(network=network, tile=(16, 16, 16), **more)
    torch.manual_seed(0)
    segmenter = Segmenter(its_plan, [build_network(its_plan).eval()], compute)
    segmenter.networks[0].head.bias.data[:] = 0
    return segmenter.predict(Volume.of(*scan((30, 60, 50)))).probabilities()


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("network", NETWORKS)
def test_each_kind_of_network_gives_the_cpus_probabilities(network, half):
    exact = probabilities(NETWORKS[network], Compute(CPU, False), mirror_axes=(0, 2))
    found = probabilities(NETWORKS[network], Compute(GPU, half), mirror_axes=(0, 2))
    assert np.abs(found - exact).max() < 0.005


def test_an_output_too_large_for_the_gpu_is_blended_on_the_cpu(monkeypatch):
    whole = probabilities(PLAIN, Compute(GPU))
    monkeypatch.setattr(sliding_window, "MAX_GPU_VALUES", 0)
    np.testing.assert_allclose(probabilities(PLAIN, Compute(GPU)), whole, atol=1e-5)


def test_a_gpu_without_free_memory_leaves_the_work_to_the_cpu(caplog):
    exact = probabilities(PLAIN, Compute(CPU, False))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        with caplog.at_level(logging.WARNING):
            found = probabilities(PLAIN, Compute(GPU, False))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "going on with the CPU" in caplog.text
    np.testing.assert_allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize("optimiser", ["muon", "adam", "sgd"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_run_that_began_on_the_gpu_learns_and_ends_on_the_cpu(
    network, optimiser, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY", 19)
    its_plan, losses = plan(network=NETWORKS[network], tile=(16, 16, 16)), []

    def draw(rng):
        return torch.from_numpy(rng.standard_normal((2, 1, 16, 16, 16), np.float32))

    def loss(model, image):
        target = (image[:, 0] > 0).long()
        losses.append(model.loss(image, target, torch.nn.functional.cross_entropy))
        return losses[-1]

    def train(device, progress):
        schedule = loop.Schedule(20, 1e-2, optimiser=optimiser)
        context = TrainingContext(tmp_path, device, 0, progress)
        loop.fit(
            "run", lambda: Supervised(build_network(its_plan), True), draw, loss, schedule, context
        )

    def interrupt(_task, done, _total):
        if done == 20:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train(GPU, interrupt)
    train(CPU, silent)
    assert len(losses) == 21
    assert losses[-1] < losses[0]
    assert losses[-1].item() == pytest.approx(losses[-2].item(), rel=0.05)


def test_a_study_gets_the_cpus_measurements(study, tmp_path):
    on_cpu, on_gpu = (
        analyse("1.2", study, tmp_path / name, Settings(analysis=analysis))
        for name, analysis in (
            ("cpu", {"device": "cpu", "half_precision": False}),
            ("gpu", {"device": "cuda"}),
        )
    )
    assert on_gpu.triage.lane == on_cpu.triage.lane
    measured = on_cpu.pipelines["subregion"].measurements
    assert measured
    for label, values in measured.items():
        assert on_gpu.pipelines["subregion"].measurements[label] == pytest.approx(values, rel=0.02)

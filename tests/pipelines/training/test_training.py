import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from pipelines import nifti
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid, Mask
from pipelines.gland.model import GlandModel
from pipelines.inference.device import CPU, Compute, place, training_precision
from pipelines.inference.layers import Conv
from pipelines.inference.plan import UNetShape
from pipelines.inference.unet import UNet
from pipelines.models.folder import read_card
from pipelines.progress import silent
from pipelines.training import loop
from pipelines.training.cases import load_cases
from pipelines.training.loop import Schedule, fit
from pipelines.training.matching import Matching
from pipelines.training.metrics import Estimate
from pipelines.training.work_folder import TrainingContext
from tests.support.commands import invoke


def test_an_interrupted_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY", 15)

    def train(name, progress=silent):
        shape, losses = UNetShape.plain((16, 16), (1, 1)), []

        def draw(rng):
            return torch.from_numpy(rng.standard_normal((2, 1, 8, 8, 8), np.float32))

        def loss(network, image):
            target = (image[:, 0] > 0).long()
            losses.append(torch.nn.functional.cross_entropy(network(image), target))
            return losses[-1]

        context = TrainingContext(tmp_path, CPU, 0, progress)
        network = fit(name, lambda: UNet(shape, 1, 2), draw, loss, Schedule(40, 2e-2), context)
        return network.state_dict(), losses

    def interrupt(_task, done, _total):
        if done == 20:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train("b", interrupt)
    whole, losses = train("a")
    monkeypatch.setattr(TrainingContext, "drawing_processes", 2)  # as beside a GPU
    resumed, rest = train("b")
    assert losses[-1] < losses[0] / 2
    assert len(rest) == 25
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


@pytest.mark.parametrize("slices", range(1, 6))
@pytest.mark.parametrize("depth", [3, 5])
def test_gradients_in_half_precision_are_right_on_a_thin_input(depth, slices):
    torch.manual_seed(0)
    layer = place(Conv(16, 16, (depth, 3, 3), padding=(depth // 2, 1, 1), bias=False), CPU)
    image, upstream = torch.randn(2, 2, 16, slices, 4, 4)
    (exact,) = torch.autograd.grad(layer(image), layer.weight, upstream)
    with training_precision(CPU):
        output = layer(image)
    (half,) = torch.autograd.grad(output.float(), layer.weight, upstream)
    assert (half - exact).abs().max() < 0.02 * exact.abs().max()


def test_a_gradient_that_is_not_finite_never_reaches_a_checkpoint(tmp_path):
    layer, schedule = torch.nn.Linear(1, 1), Schedule(1, 0.1, optimiser="sgd")
    context = TrainingContext(tmp_path, CPU, 0, silent)
    with pytest.raises(FloatingPointError, match="gradient"):
        fit("run", lambda: layer, id, lambda *_: (layer.bias * 0).sqrt().sum(), schedule, context)
    assert not (tmp_path / "run.pt").exists()


@pytest.mark.slow
def test_train_gland_makes_a_model_folder_and_refuses_foreign_checkpoints(dataset, data):
    unlabelled = sorted((data / "pdac-crops" / "imagesTr").iterdir())[9]
    Path("recipe.yaml").write_text(
        f"name: mine\ndatasets: [{{folder: {dataset}}}]\nscans: [{{image: {unlabelled}}}]"
    )
    invoke("train", "gland", "recipe.yaml", "--out", "model", "--steps", 3)
    card = read_card(Path("model"), "gland")
    assert card.training.startswith("6 scans") and "1 with a model-labelled gland" in card.training
    assert card.held_out == {}
    assert GlandModel.load(Path("model"), Compute(CPU)).ids[0].name == "mine"
    invoke("evaluate", "gland", "recipe.yaml", "--model", "model", "--record")
    assert read_card(Path("model"), "gland").held_out["dataset, test"]["mean Dice"] < 0.5
    with pytest.raises(InputError, match="checkpoints from other data or settings"):
        invoke("train", "gland", dataset, "--out", "model", "--steps", 3)
    with Path("model/weights.safetensors").open("ab") as weights:
        weights.write(b"\0")
    with pytest.raises(InputError, match="not the one that the card describes"):
        GlandModel.load(Path("model"), Compute(CPU))


@pytest.mark.slow
def test_subregions_train_and_are_scored_in_four_folds_beside_their_parts(dataset):
    invoke("train", "subregion", dataset, "--out", "model", "--steps", 4)
    invoke("evaluate", "subregion", dataset, "--model", "model", "--steps", 4, "--record")
    figures = read_card(Path("model"), "subregion").held_out
    assert len(list(Path("subregion-folds").glob("fold-*-joint.pt"))) == 4
    assert figures["four folds: joint"]["cases"] == figures["four folds: U-Net alone"]["cases"] >= 4
    assert figures["four folds: Bayes alone"]["mean Dice"] > 0.6


def test_bad_training_data_is_refused_with_the_file_named(dataset):
    label = sorted((dataset / "labelsTr").iterdir())[0]
    array, grid = nifti.read_array(label)
    label.unlink()
    with pytest.raises(InputError, match=label.name):
        load_cases(dataset)
    nifti.write_array(
        array, Grid(grid.origins + 5, grid.row_step, grid.column_step, *grid.shape[1:]), label
    )
    with pytest.raises(InputError, match=f"{label.name} is not on the grid"):
        load_cases(dataset)[1][0].read()
    Path("recipe.yaml").write_text(f"scans: [{{image: {label}}}, {{image: {label}, split: test}}]")
    with pytest.raises(InputError, match="in two splits"):
        load_cases(Path("recipe.yaml"))
    (dataset / "dataset.json").write_text(json.dumps({"labels": {"liver": 1}}))
    with pytest.raises(InputError, match="none of the labels"):
        load_cases(dataset)


def test_the_matching_rules_differ_only_by_their_parameters():
    grid = Grid.regular((3, 4, 60), np.zeros(3), np.diag([0.5, 1.0, 2.0])[::-1])

    def line(start, stop):
        voxels = np.zeros(grid.shape, bool)
        voxels[1, 2, start:stop] = True
        return Mask.of(voxels, grid)

    references, detections = [line(0, 10), line(20, 30)], [line(29, 39), line(0, 5), line(45, 60)]
    any_overlap, strict = Matching(references, detections), Matching(references, detections, 0.2)
    assert any_overlap.dice == pytest.approx([2 / 3, 0.1]) and any_overlap.closest(0) == 1
    assert (any_overlap.found, strict.found) == ([True, True], [True, False])
    assert (strict.hits(0), strict.hits(1)) == ([], [0])
    assert strict.is_false_positive == [False, False, True]
    assert Matching(references[:1], detections, pooled=True).dice == [0.25]
    assert Matching(references, [], pooled=True).found == [False, False]
    assert Matching([], detections).is_false_positive == [True] * 3


def test_estimates_have_their_intervals_and_none_is_made_of_nothing():
    found = Estimate.proportion([True] * 17 + [False] * 4)
    assert (found.value, found.count, found.range_text(2)) == (17 / 21, 21, "0.60 to 0.92")
    values = np.random.default_rng(0).normal(5, 2, 200).tolist()
    expected = stats.norm.interval(0.95, np.mean(values), stats.sem(values))
    assert Estimate.mean(values).interval == pytest.approx(expected, abs=0.02)
    assert Estimate.mean([1, 2]) == Estimate(1.5, 2) and Estimate(1.5, 2).range_text(2) == ""
    assert Estimate.mean([]) is None and Estimate.proportion([]) is None

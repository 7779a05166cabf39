import json
from pathlib import Path

import numpy as np
import pytest
import torch

from pipelines import nifti
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid
from pipelines.gland.model import GlandModel
from pipelines.inference.device import CPU, Compute, place, training_precision
from pipelines.inference.layers import Conv
from pipelines.inference.plan import UNetShape
from pipelines.inference.unet import UNet
from pipelines.models.folder import read_card
from pipelines.progress import silent
from pipelines.training.cases import load_cases
from pipelines.training.loop import Schedule, fit
from tests.dicom_node.cli.test_commands import invoke


def test_an_interrupted_run_ends_where_an_unbroken_one_does(tmp_path):
    def train(name, *stops):
        for stop in stops:
            torch.manual_seed(0)
            shape = UNetShape.plain((16, 16), (1, 1))
            network, losses = place(UNet(shape, 1, 2), CPU), []

            def loss(rng, network=network, losses=losses):
                image = torch.from_numpy(rng.standard_normal((2, 1, 8, 8, 8), np.float32))
                losses.append(
                    torch.nn.functional.cross_entropy(network(image), (image[:, 0] > 0).long())
                )
                return losses[-1]

            fit(network, loss, Schedule(40, 2e-2), tmp_path / name, silent, stop)
        return network.state_dict(), losses

    (whole, losses), (resumed, rest) = train("a.pt", None), train("b.pt", 15, None)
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
    layer, schedule = torch.nn.Linear(1, 1), Schedule(1, 0.1, as_nnunet=True)
    with pytest.raises(FloatingPointError, match="gradient"):
        fit(layer, lambda _: (layer.bias * 0).sqrt().sum(), schedule, tmp_path / "run.pt", silent)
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

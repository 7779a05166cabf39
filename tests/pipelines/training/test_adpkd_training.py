"""Simulating cysts on T2, training the paper's variants, and scoring a model."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.config.settings import Settings
from dicom_node.models.cache import models_for
from pipelines import catalogue, nifti
from pipelines.adpkd import wording
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.inference.device import CPU
from pipelines.inference.unet import UNet
from pipelines.models.folder import BUNDLED, SEGMENTER, Plans, read_card, read_plan
from pipelines.progress import silent
from pipelines.training.adpkd import evaluate
from pipelines.training.adpkd.datasets import T2Data
from pipelines.training.adpkd.fluid import VoxelGeometry
from pipelines.training.adpkd.held_out import T2HeldOutScan, with_inserted_cysts
from pipelines.training.adpkd.insertion import draw_diameter_mm
from pipelines.training.adpkd.train import operating_point
from pipelines.training.adpkd.variants import VARIANTS, Variant, overlap_loss, preset
from pipelines.training.loop import fit
from pipelines.training.losses import Supervised
from pipelines.training.work_folder import TrainingContext
from tests.support.nnunet_folders import edit_checkpoint, edit_json, write_folder
from tests.support.t2 import held_out_host

SLAB = VoxelGeometry((14, 70, 60), np.array([7.7, 1.1, 1.3]), 7.7, 0.7)
VOXEL_MM3 = SLAB.spacing_mm.prod()


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@given(st.floats(2, 40), st.floats(45, 55), st.floats(0, 3))
def test_an_inserted_cyst_holds_its_true_volume_wherever_the_slices_fall(diameter_mm, at_mm, angle):
    radii_mm = diameter_mm / 2 * np.array([1, 0.8, 1.25])
    share = SLAB.ellipsoid(np.array([at_mm, 38, 37]), radii_mm, angle).fraction
    assert share.sum() * VOXEL_MM3 == pytest.approx(np.pi / 6 * diameter_mm**3, rel=0.04)
    assert share.max() <= min(diameter_mm / 7.7, 1) + 1e-6


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0.6, 0.8)])
def test_an_inserted_duct_holds_its_true_volume(direction):
    course = np.array([40, 15, 15]) + np.array([[0], [50]]) * direction
    share = SLAB.tube(course, 1.5).fraction
    assert share.sum() * VOXEL_MM3 == pytest.approx(np.pi * 1.5**2 * 50, rel=0.06)


def test_inserted_sizes_are_the_papers():
    rng = np.random.default_rng(0)
    sizes = [draw_diameter_mm(rng) for _ in range(4000)]
    assert np.percentile(sizes, (25, 50, 75)) == pytest.approx((3.4, 4.2, 5.2), abs=0.25)
    assert min(sizes) >= 2 and 30 < max(sizes) <= 40


def test_tversky_minds_a_miss_more_than_a_false_positive_and_dice_does_not():
    target = torch.zeros(1, 400)
    target[0, :100] = 1

    def loss(marked, miss_weight):
        odds = torch.where(torch.arange(400) < marked, 6.0, -6.0)[None]
        return overlap_loss(torch.stack([0 * odds, odds], dim=1), target, miss_weight).item()

    assert loss(90, 0.9) - loss(110, 0.9) > 0.06
    assert loss(90, 0.5) == pytest.approx(loss(110, 0.5), abs=0.01)
    assert loss(100, 0.5) < 0.01


def test_the_eight_variants_have_the_papers_sizes():
    assert set(VARIANTS) == set(product(("2d", "3d"), ("dice", "tversky"), ("positive", "all")))
    best = preset(Variant(), "paper")
    assert (Variant(), best.batch, best.patch) == (("2d", "dice", "all"), 26, (1, 320, 384))
    assert preset(Variant("3d", scans="positive"), "paper").patch == (48, 192, 192)


@pytest.mark.parametrize("network", ["2d", "3d"])
def test_the_papers_networks_learn_with_adam(network, tmp_path, monkeypatch):
    # In bfloat16 on a CPU, the gradient of a kernel that is deeper than its input can be garbage.
    monkeypatch.setattr("pipelines.inference.device.has_bfloat16", lambda _: False)
    chosen = preset(Variant(network), "paper")
    torch.manual_seed(0)
    supervised = Supervised(UNet.of(chosen.plan), chosen.deep_supervision)
    target = torch.zeros(1, 1 if network == "2d" else 4, 32, 32)
    target[..., 8:16, 8:16] = 1
    losses = []

    def batch_loss(*_):
        losses.append(supervised.loss(target[:, None], target, lambda *p: overlap_loss(*p, 0.5)))
        return losses[-1]

    context = TrainingContext(tmp_path, CPU, 0, silent, steps=3)
    fit("run", lambda: supervised, id, batch_loss, chosen.schedule, context)
    assert losses[-1] < losses[0]


def test_scores_give_no_credit_for_an_empty_scan_a_wrong_place_or_no_answer():
    grid = Grid.regular((4, 9, 11), np.zeros(3), np.diag([1.0, 1.0, 5.0])[::-1])
    none, two, wrong = np.zeros((3, *grid.shape), np.uint8)
    two[1, 1:3, 1:3], two[2, 6:8, 6:8], wrong[3, 0, 9:] = 1, 2, 1

    def scored(truth, *marked):
        scan = T2HeldOutScan("p", Volume.of(none, grid), truth, [2.5, 12][: truth.max()], wrong > 0)
        return evaluate.score(scan, [Mask.of(m, grid) for m in marked])

    declined = evaluate.score(T2HeldOutScan("p", Volume.of(none, grid), none, [], none), None)
    scores = [
        scored(two, two == 1),
        scored(two, wrong),
        scored(none),
        scored(none, wrong),
        declined,
    ]
    figures = evaluate.summarise(scores, interval=False)
    assert figures[wording.SENSITIVITY] == figures["Cysts under 3 mm"] == "50 % (1 of 2)"
    assert figures[evaluate.SPECIFICITY] == "33 % (1 of 3)"
    assert figures[evaluate.PER_CYST] == "25 % (1 of 4)"
    assert (figures[evaluate.DICE], figures["Reported in liver, kidneys or spleen"]) == (0.33, 2)


def test_two_readers_agree_on_a_cyst_if_each_covers_over_half_of_it():
    one, other = np.zeros((2, 1, 1, 30), bool)
    one[..., 0:4], other[..., 1:5] = True, True
    one[..., 10:12], other[..., 10:16] = True, True
    one[..., 20:22] = True
    assert evaluate.label_agreement(one, other) == [True, False, False]


def test_the_threshold_lies_above_all_but_a_twentieth_of_the_false_positives():
    assert 0.9 < operating_point([0] * 37 + [0.9, 0.97, 0.99]).least_confidence < 0.97
    assert operating_point([0] * 5).least_confidence == 0.5


def test_no_patient_of_the_bundled_models_is_in_two_splits(data):
    for_cysts, for_region = (
        T2Data.load(BUNDLED / role / "recipe.yaml", data).backgrounds
        for role in ("adpkd", "gland-mr")
    )
    assert for_cysts == for_region
    assert len({case.patient for case in for_cysts.t2}) == len(for_cysts.t2) == 15


@pytest.fixture(scope="module")
def labelled(data, tmp_path_factory):
    """A dataset in nnU-Net's layout, with a scan that has two cysts and one that has none."""
    folder, host = tmp_path_factory.mktemp("labelled"), held_out_host(data)
    box = (slice(3, 22), slice(30, 220), slice(20, 240))
    for suffix, number in product(("Tr", "Ts"), (0, 1)):
        scan = with_inserted_cysts(
            host, [7, 12][: 2 * number], np.random.default_rng(1), altered=number > 0
        )
        for kind, name, array in (
            ("images", f"{suffix}{number}_0000.nii", scan.volume.read(box)),
            ("labels", f"{suffix}{number}.nii", (scan.cysts[box] > 0).astype(np.uint8)),
        ):
            (folder / f"{kind}{suffix}").mkdir(exist_ok=True)
            nifti.write_array(array, host.grid.crop(box), folder / f"{kind}{suffix}" / name)
    (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "Cysts": 1}}))
    return folder


def test_a_site_trains_the_papers_best_variant_on_its_own_labels(labelled, tmp_path):
    command("train", "adpkd", labelled, "--out", "own", "--steps", 2, "--network", "2D")
    card = read_card(tmp_path / "own", "adpkd")
    assert card.data == "real" and "2 labelled scans" in card.training
    assert "2D, Dice, all scans" in card.training
    assert read_plan(tmp_path / "own", Plans).root[SEGMENTER].tile[0] == 1


def test_both_models_train_from_scans_without_cysts_and_the_variants_are_compared(data, tmp_path):
    hosts = yaml.safe_load((BUNDLED / "gland-mr" / "hosts.yaml").read_bytes())
    t2 = [next(e for e in hosts["t2"] if e["split"] == split) for split in ("train", "validation")]
    (tmp_path / "hosts.yaml").write_text(yaml.safe_dump({"t2": t2, "scans": hosts["scans"][:1]}))
    (tmp_path / "recipe.yaml").write_text("hosts: hosts.yaml")
    common = ("recipe.yaml", "--root", data, "--steps", 1)
    command("train", "gland-mr", *common, "--out", "region")
    assert "1 T2 scans, and 1 CT" in read_card(tmp_path / "region", "gland-mr").training
    table = command("train", "adpkd", *common, "--out", "eight", "--compare", "--planted", 2)
    assert all(str(variant) in table for variant in VARIANTS)
    cards = [read_card(tmp_path / "eight" / "-".join(variant)) for variant in VARIANTS]
    assert {card.data for card in cards} == {"simulated"}
    assert len({card.version for card in cards}) == 8


def test_evaluate_gives_agreement_and_records_real_cysts_only_when_told(labelled, tmp_path):
    shutil.copytree(BUNDLED / "adpkd", tmp_path / "model")
    (tmp_path / "again").mkdir()  # the repeat of the scan with cysts shows none
    shutil.copy(labelled / "imagesTs" / "Ts0_0000.nii", tmp_path / "again" / "Ts1_0000.nii")
    readers = ("--second-labels", labelled / "labelsTs", "--retest", "again")
    command("evaluate", "adpkd", labelled, "--model", "model", "--record", *readers)
    held_out = read_card(tmp_path / "model").held_out
    assert wording.REAL_FIGURES not in held_out
    figures = held_out["labelled cysts, test"]
    assert figures[evaluate.PER_CYST].startswith("100 % (2 of 2")
    assert figures[evaluate.SPECIFICITY].startswith("100 % (1 of 1")
    assert figures["Cysts that both label sets agree on"].startswith("100 % (2 of 2")
    assert figures["Test-retest agreement"].startswith("0 % (0 of 1")


def test_inserted_cysts_cannot_be_recorded_as_real(data):
    with pytest.raises(InputError, match="are for labelled cysts"):
        command("evaluate", "adpkd", BUNDLED / "adpkd/recipe.yaml", "--root", data, "--real-cysts")


def test_a_2d_nnunet_folder_takes_the_role(labelled, tmp_path):
    """Its network hands the image on unchanged, and marks what is bright."""
    plan = preset(Variant("2d"), "cpu").plan
    shape, network = plan.network, UNet.of(plan)
    for kernel in (p.data for p in network.parameters() if p.ndim == 5):
        kernel.zero_()
    for block in network.encoder.stages[0][0].convs:
        block.conv.weight.data[0, 0, 0, 1, 1] = 1
    network.decoder.stages[-1].convs[0].conv.weight.data[0, shape.widths[0], 0, 1, 1] = 1
    network.head.weight.data[1, 0], network.head.bias.data = 10, torch.tensor([0, -25.0])
    folder = write_folder(tmp_path / "theirs", labels={"background": 0, "pancreatic cyst": 1})

    def flatten(plans):
        flat = plans["configurations"]["2d"] = plans["configurations"].pop("3d_fullres")
        flat |= {"spacing": [1.25] * 2, "patch_size": [128, 192]}
        flat["normalization_schemes"] = ["ZScoreNormalization"]
        flat["architecture"]["arch_kwargs"] |= {
            "features_per_stage": shape.widths,
            "strides": [stride[1:] for stride in shape.strides],
            "n_conv_per_stage": shape.encoder_convs,
            "norm_op": "torch.nn.modules.batchnorm.BatchNorm2d",
        }

    weights = {n: t.squeeze(2) if t.ndim == 5 else t for n, t in network.state_dict().items()}
    edit_json(folder / "plans.json", flatten)
    edit_checkpoint(
        folder, lambda c: c.update(network_weights=weights, init_args={"configuration": "2d"})
    )
    command("models", "add", folder, "--role", "adpkd", "--orientation", "LPS", "--name", "theirs")
    command("models", "use", "theirs")
    models, case = models_for(Settings()), T2Data.load(labelled, None).labelled[-1]
    assert catalogue.load_models("adpkd", models)[0].name == "theirs"
    scan = T2HeldOutScan.labelled(case)
    assert any(evaluate.score(scan, evaluate.reported(scan.volume, models)).found)

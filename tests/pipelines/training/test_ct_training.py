"""Partial labels, pseudo-labels, grafts and patches for the CT networks, and their calibration."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.volume import Grid, Mask
from pipelines.inference.device import CPU
from pipelines.models.folder import BUNDLED, read_card
from pipelines.training.cases import GLAND, Tissue, load_cases
from pipelines.training.ct.grafts import Graft, real_grafts
from pipelines.training.ct.presets import GLAND_PRESETS, MAMBA_PRESETS
from pipelines.training.ct.reading import Labellers
from pipelines.training.ct.sampler import Chances, PatchSampler
from pipelines.training.ct.segmentation import loss_for
from pipelines.training.lesions import calibration
from pipelines.training.lesions.evaluate import KindEvidence
from pipelines.training.partial_labels import CLASSES, LESIONS, bits, possible_tissues
from pipelines.training.samples import Sample
from tests.support.commands import invoke

LESION_PLAN, GLAND_PLAN = MAMBA_PRESETS["cpu"].plan, GLAND_PRESETS["cpu"]["outliner"].plan
GIVEN = {Tissue.PARENCHYMA, Tissue.LESION}


def loss(plan, label, given, answer):
    measure = loss_for(plan, CPU)
    possible = possible_tissues(np.full((1, 4, 5, 6), label, np.uint8), given)
    logits = torch.zeros(1, len(plan.classes), 4, 5, 6)
    logits[:, plan.classes.index(answer)] = 20
    return float(measure(logits, measure.target(torch.from_numpy(possible))))


@pytest.mark.parametrize(
    "plan, label, given, allowed",
    [
        (LESION_PLAN, Tissue.OTHER, GIVEN, {"other", "veins", "arteries", "bile_duct"}),
        (LESION_PLAN, Tissue.PARENCHYMA, GIVEN, {"pancreas", "pancreatic_duct", "bile_duct"}),
        (LESION_PLAN, Tissue.OTHER, {Tissue.LESION}, set(CLASSES) - {"tumour", "cyst"}),
        (LESION_PLAN, Tissue.OTHER, set(Tissue), {"other"}),
        (LESION_PLAN, Tissue.CYST, GIVEN, {"cyst"}),
        (LESION_PLAN, Tissue.UNKNOWN, GIVEN, set(CLASSES)),
        (GLAND_PLAN, Tissue.CYST, GIVEN, {"pancreas"}),
        (GLAND_PLAN, Tissue.OTHER, GIVEN, {"other", "veins", "arteries"}),
        (GLAND_PLAN, Tissue.BILE_DUCT, GIVEN, {"other"}),
    ],
)
def test_only_what_a_label_rules_out_is_punished(plan, label, given, allowed):
    losses = {answer: loss(plan, label, given, answer) for answer in plan.classes}
    assert {answer for answer, value in losses.items() if value < 0.01} == allowed
    assert all(value > 5 for answer, value in losses.items() if answer not in allowed)


@pytest.fixture(scope="module")
def cases(data):
    return {c.name: c for c in load_cases(BUNDLED / "pdac/recipe.yaml", data, of_gland=False)[1]}


def test_the_recipes_train_on_all_that_is_marked_for_it_and_on_nothing_else(data, cases):
    marked = {}
    for folder in ("pdac-crops", "whole-ct", "lesion-slabs"):
        header, *rows = (
            line.split(",") for line in (data / folder / "cases.csv").read_text().splitlines()
        )
        marked |= {row[0]: row[header.index("split")] for row in rows}
    for name, split in marked.items():
        assert cases[name].split in ((split, "validation") if split == "train" else (split,))
    assert all(case.split != "train" for name, case in cases.items() if name.startswith("lits"))
    for role in ("gland", "lesions", "lesion-kind"):
        own = load_cases(BUNDLED / role / "recipe.yaml", data, of_gland=False)[1]
        assert {c.name: c.split for c in own if c.name in cases} == {
            name: case.split for name, case in cases.items()
        }


@pytest.fixture(scope="module")
def healthy(cases):
    models = Models()
    labellers = Labellers(models.gland, models.source("pdac").segmenter)
    return labellers.complete(Sample.of(cases["chaos_portal"])).around_gland(26)


def test_a_scan_without_a_tumour_gets_a_gland_and_vessels_but_never_a_lesion(healthy):
    assert not (healthy.possible & bits(LESIONS)).any() and healthy.possible.all()
    for kinds, least_ml in ((GLAND, 30), ([Tissue.VEIN], 3), ([Tissue.ARTERY], 3)):
        assert Mask.of(healthy.possible & ~bits(kinds) == 0, healthy.grid).volume_ml > least_ml


def test_a_missing_pixel_of_a_slab_teaches_nothing_and_its_background_may_be_gland(cases):
    slab = Sample.of(cases["msd_049"])
    missing, background = (slab.tissue == each for each in (Tissue.UNKNOWN, Tissue.OTHER))
    assert missing.any() and (slab.possible[missing] == bits(Tissue)).all()
    assert (slab.possible[background] & bits([*LESIONS, Tissue.PARENCHYMA]) == 2).all()
    assert slab.hu.min() >= -150
    (graft,) = real_grafts(slab)
    assert (graft.kind, graft.long_axis_mm) == (Tissue.CYST, pytest.approx(32.8, abs=1.5))


@given(st.floats(0.4, 1.2), st.sampled_from([(2.0, 1.5, 1.5), (5.0, 0.8, 0.7)]))
def test_a_graft_has_the_size_that_was_asked_for(scale, spacing_mm):
    own_mm = np.array([2.5, 0.9, 0.8])
    offsets = (np.moveaxis(np.indices((20, 50, 60)), 0, -1) - (10, 25, 30)) * own_mm
    inside = np.linalg.norm(offsets / (14, 11, 17), axis=-1) < 1
    graft = Graft.of(np.where(inside, 12.0, 100), inside, inside, own_mm, Tissue.CYST)
    grid = Grid.covering(np.zeros(3), np.full(3, 70.0), spacing_mm)
    box, hu, share = graft.placed(np.full(3, 35.0), grid.shape, np.array(spacing_mm), scale)
    placed = Mask(grid, box, share.numpy() > 0.5)
    assert slice_axes(placed).long.length_mm == pytest.approx(34 * scale, abs=2)
    assert hu.numpy() == pytest.approx(12, abs=0.01)


def test_patches_repeat_by_seed_and_their_hu_range_does_not_tell_the_healthy(cases, healthy):
    samples = [healthy, *(Sample.of(cases[name]) for name in ("pan_100043", "msd_040", "msd_021"))]
    sampler = PatchSampler(samples, (2.0, 1.5, 1.5), MAMBA_PRESETS["cpu"].chances, Path())
    sampler.prepare(threads=2)
    shape, prepared = (24, 32, 40), [set(vars(each)) for each in (sampler, *sampler.scans)]
    patches, again = (
        [sampler.draw(shape, np.random.default_rng(n)) for n in range(40)] for _ in "ab"
    )
    assert [set(vars(each)) for each in (sampler, *sampler.scans)] == prepared
    assert all(
        a.hu.equal(b.hu) and a.hu.isfinite().all() for a, b in zip(patches, again, strict=True)
    )
    assert all(patch.possible.all() for patch in patches)
    assert all(any((patch.tissue == kind).any() for patch in patches) for kind in LESIONS)
    cut = sampler.cut(sampler.scans[0], shape, np.random.default_rng(0))
    assert healthy.hu.min() < -90 and cut.hu.min() == pytest.approx(-56, abs=0.01)
    plain = PatchSampler(
        [healthy], (2.0, 1.5, 1.5), Chances(normal=1, mimic=1, dilated_duct=1), Path()
    )
    for seed in range(10):
        assert not plain.draw(shape, np.random.default_rng(seed)).holds(*LESIONS).any()


@example([0.3, 0.4, 0.5, 0.6])
@given(st.lists(st.floats(0.25, 0.9), min_size=1, max_size=40, unique=True))
def test_each_threshold_clears_its_fraction_of_the_healthy_scans(scores):
    scores = sorted({round(score, 2) for score in scores})
    thresholds = calibration._thresholds(scores)
    for point, (wanted, _) in calibration.SPECIFICITIES.items():
        assert np.mean(np.less(scores, thresholds[point])) >= wanted
    assert thresholds["sensitive"] <= thresholds["balanced"] <= thresholds["specific"]


def test_the_kinds_regression_trusts_the_model_that_is_right_and_leaves_few_indeterminate():
    rng, plan = np.random.default_rng(0), Models().lesion_kind.plan
    evidence = [
        KindEvidence(is_cyst, rng.random(), rng.beta(*((6, 1.5) if is_cyst else (1.5, 6))), 0)
        for is_cyst in rng.random(200) < 0.3
    ]
    fitted = calibration.fit_kinds(evidence, plan)
    assert fitted.outliners_weight > 4 * abs(fitted.own_weight)
    assert np.mean([fitted.kind(e.own, e.segmenters) == "indeterminate" for e in evidence]) <= 0.1
    assert calibration.fit_kinds(evidence[:6], plan) == plan


def test_an_aorta_is_not_all_arteries_though_another_case_outlines_those(dataset):
    first, second = (case.name for case in load_cases(dataset)[1][:2])
    description = {
        "labels": {"pancreas": 1, "aorta": 2, "arteries": 3},
        "outlined": {first: ["pancreas", "aorta"], second: ["pancreas", "aorta", "arteries"]},
    }
    (dataset / "dataset.json").write_text(json.dumps(description))
    assert [Tissue.ARTERY in case.given for case in load_cases(dataset)[1][:2]] == [False, True]


def test_a_recipe_adds_to_the_one_that_it_includes(dataset):
    Path("shared.yaml").write_text(f"licence: A\nlimits: [one]\ndatasets: [{{folder: {dataset}}}]")
    Path("own.yaml").write_text("include: shared.yaml\nname: mine\nlimits: [two]")
    recipe, own = load_cases(Path("own.yaml"))
    assert (recipe.name, recipe.licence, recipe.limits, len(own)) == (
        "mine",
        "A",
        ["one", "two"],
        6,
    )
    Path("shared.yaml").write_text("include: own.yaml")
    with pytest.raises(InputError, match="cannot include another"):
        load_cases(Path("own.yaml"))


@pytest.mark.slow
def test_both_networks_train_install_and_are_scored(dataset):
    for role, more in (("lesions", ["--start", "bundled"]), ("lesion-kind", [])):
        invoke("train", role, dataset, "--out", role, "--steps", 2, *more)
        invoke("models", "add", role, "--name", f"my-{role}")
        card = read_card(Path(role), role)
        assert card.data == "real and simulated" and "0 with a labelled cyst" in card.training
    assert any("started from lesions-ct" in line for line in read_card(Path("lesions")).sources)
    invoke("evaluate", "lesions", dataset, "--model", "lesion-kind", "--copies", 1, "--record")
    assert read_card(Path("lesion-kind")).held_out["test: scans, kind right"]["of"] == 1
    with pytest.raises(InputError, match="no validation cases"):
        invoke("train", "thresholds", dataset, "--model", "lesion-kind")

"""Floors for the bundled CT models, computed on the validation cases. No test case is read here."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from pipelines import catalogue, nifti
from pipelines.context import Models, Scan
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.volume import Mask, Volume
from pipelines.models.folder import BUNDLED
from pipelines.progress import silent
from pipelines.subregion.parts import NAMES
from pipelines.subregion.pipeline import subregion_model
from pipelines.training.cases import Tissue, load_cases
from pipelines.training.gland.evaluate import evaluate
from pipelines.training.lesions.evaluate import score_cases
from pipelines.training.lesions.held_out import background_of
from pipelines.training.metrics import dice
from pipelines.training.samples import Sample
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.insertion import Insertion
from pipelines.training.subregion.evaluate import found_landmarks
from pipelines.training.subregion.train import read_samples
from tests.pipelines.subregion.test_subregions import assert_anatomical
from tests.support.ducts import with_dilated_duct

SHORT_OF_THE_AIM = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="an aim of docs/scientist/accuracy.md is missed"
)


@pytest.fixture(scope="module")
def models():
    return Models()


@pytest.fixture(scope="module")
def cases(data):
    every = load_cases(BUNDLED / "pdac" / "recipe.yaml", data, of_gland=False)[1]
    return {case.name: case for case in every if case.split == "validation"}


@pytest.fixture(scope="module")
def glands(cases, models):
    return evaluate(models, [case for case in cases.values() if not case.is_slab], silent)


def test_gland_dice(glands):
    assert glands["pdac-crops, validation"]["mean Dice"] >= 0.88
    assert glands["whole-ct, validation"]["mean Dice"] >= 0.74
    assert glands["whole-ct, validation"]["lowest"] >= 0.59


@SHORT_OF_THE_AIM
def test_gland_dice_on_whole_scans_meets_its_aim(glands):
    whole = glands["whole-ct, validation"]
    assert whole["mean Dice"] >= 0.85 and whole["lowest"] >= 0.7


def test_subregion_dice(cases, models):
    scores = []
    for sample in read_samples([c for c in cases.values() if c.group == "pdac-crops"], silent):
        landmarks = found_landmarks(sample, models.gland)
        labels = subregion_model(models).divide(
            sample.gland, sample.course, sample.image, landmarks
        )
        assert ((labels > 0) == sample.gland.voxels).all()
        assert_anatomical(labels)
        scores += [dice(labels == part, sample.labels == part) for part in NAMES]
    assert len(scores) >= 15 and np.mean(scores) >= 0.945


@pytest.fixture(scope="module")
def figures(cases, models):
    scores = score_cases(list(cases.values()), models, 2, 0, silent)
    return {
        title: round(row.value, 3)
        for title, row in (scores.detection() | scores.kinds()).items()
        if row
    }


# Each floor leaves about one case of room, since CPUs round differently.
@pytest.mark.parametrize(
    "title, low, high",
    [
        ("no tumour, with a lesion", 0, 1 / 15),
        ("no tumour, not cleared", 0, 2 / 15),
        ("cancers, found", 0.83, 1),
        ("cancers, Dice", 0.55, 1),
        ("cancer against none, matched, AUROC", 0.95, 1),
        ("real cysts, grafted, found", 0.85, 1),
        ("real cysts, grafted, Dice", 0.7, 1),
        ("real cysts, shrunk to 10 to 20 mm, found", 0.28, 1),
        ("simulated cysts, found", 0.66, 1),
        ("slabs, kind right", 0.88, 1),
        ("long axis of cysts, bias in mm", -1, 1),
        ("long axis of cysts, within 3 mm", 0.62, 1),
        ("reported lesions that are indeterminate", 0, 0.1),
        *(
            pytest.param(*aim, marks=SHORT_OF_THE_AIM)
            for aim in [
                ("real cysts, shrunk to 10 to 20 mm, found", 0.85, 1),
                ("simulated cysts, found", 0.85, 1),
                ("long axis of cysts, within 3 mm", 0.9, 1),
                ("long axis of cancers, within 3 mm", 0.9, 1),
            ]
        ),
    ],
)
def test_lesions(figures, title, low, high):
    assert low <= figures[title] <= high


@pytest.fixture(scope="module")
def healthy(cases):
    return Sample.of(cases["btcv_0026"])


def test_a_dilated_duct_bowel_and_neighbours_cysts_are_no_pancreatic_cyst(healthy, models):
    dilated = with_dilated_duct(background_of(healthy), 8, seed=0, start=0.06)
    insertion = Insertion(dilated, np.random.default_rng(0))
    assert sum(insertion.mimic() is not None for _ in range(5)) >= 3
    outcome = catalogue.assess("pcn", Scan(Volume.of(insertion.hu, healthy.grid), models))
    assert [segment.label for segment in outcome.segments] == ["Pancreatic duct"]
    assert not outcome.concerns.lesions and outcome.concerns.dilated_duct


@pytest.fixture(scope="module")
def with_cyst(healthy, models):
    @cache
    def inserted(size_mm):
        insertion = Insertion(background_of(healthy), np.random.default_rng(0))
        insertion.cyst(Design(size_mm))
        true_mm = slice_axes(Mask.of(insertion.tissue == Tissue.CYST, healthy.grid)).long.length_mm
        return Scan(Volume.of(insertion.hu, healthy.grid), models), true_mm

    return inserted


@pytest.mark.parametrize("size_mm", [pytest.param(21, marks=SHORT_OF_THE_AIM), 26])
def test_a_cysts_long_axis_is_within_3_mm(with_cyst, size_mm):
    scan, true_mm = with_cyst(size_mm)
    (cyst,) = scan.examination.lesions
    assert cyst.axes.long.length_mm == pytest.approx(true_mm, abs=3)


@pytest.mark.parametrize("size_mm", [21, 26])
def test_a_cyst_has_one_long_axis_and_is_not_taken_for_30_mm(with_cyst, size_mm):
    scan, _ = with_cyst(size_mm)
    cystic, solid = (catalogue.assess(name, scan) for name in ("pcn", "pdac"))
    ((segment,), (lesion,)) = cystic.segments, cystic.concerns.lesions
    (long_mm,) = (m.exact for m in segment.measurements if m.quantity.key == "long_axis_mm")
    (item,) = (each for each in lesion.criteria if each.key == "cyst_30mm")
    assert item.status != "present" and item.basis.startswith(f"long axis {round(long_mm)} mm")
    for other_mm in (lesion.features["lesion_diameter_mm"], lesion.sighting.long_axis_mm):
        assert other_mm == pytest.approx(long_mm, abs=0.06)
    assert solid.concerns.lesions == [] and not solid.concerns.dilated_duct


def stored_otherwise(hu, grid, gland):
    """The same scan: cropped, padded with air, and with its slices in the other order."""
    box = grid.box_around(gland.bounds[0] - (23, 19, 22), gland.bounds[1] + (21, 47, 25))
    wider = replace(
        grid,
        origins=grid.origins - 13 * grid.row_step - 30 * grid.column_step,
        rows=grid.rows + 18,
        columns=grid.columns + 37,
    )
    return {
        "cropped": Volume.of(hu[box], grid.crop(box)),
        "padded": Volume.of(np.pad(hu, ((0, 0), (13, 5), (30, 7)), constant_values=-1000), wider),
        "reversed": Volume.of(hu[::-1], replace(grid, origins=grid.origins[::-1])),
    }


@pytest.mark.parametrize("name", ["pan_101015", "lits_012", "with a cyst"])
def test_a_scan_gives_the_same_findings_however_it_is_stored(cases, healthy, models, name):
    if name in cases:
        hu, grid = nifti.read_array(cases[name].image)
    else:
        insertion = Insertion(background_of(healthy), np.random.default_rng(1))
        insertion.cyst(Design(17))
        hu, grid = insertion.hu, healthy.grid
    first = Scan(Volume.of(hu, grid), models).examination
    for form, volume in stored_otherwise(hu, grid, first.gland.mask).items():
        found = Scan(volume, models).examination
        assert [each.kind for each in found.lesions] == [each.kind for each in first.lesions], form
        for one, other in zip(found.lesions, first.lesions, strict=True):
            assert one.axes.long.length_mm == pytest.approx(other.axes.long.length_mm, abs=2), form
        assert found.ducts.is_obstructed == first.ducts.is_obstructed, form
        assert found.gland.mask.volume_ml == pytest.approx(first.gland.mask.volume_ml, rel=0.04)

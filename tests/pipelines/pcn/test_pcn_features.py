"""The cyst features against shapes of known size, and the Kyoto checklist."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.clinical import kyoto
from pipelines.clinical.kyoto import Signs, SolidTissue
from pipelines.clinical.lesion_history import Growth
from pipelines.geometry.diameters import calibre_mm
from pipelines.geometry.volume import Grid
from pipelines.pcn import enhancement, patch
from pipelines.pcn.feature_list import FEATURES, PHASES
from tests.support.cysts import (
    BLOOD,
    CALCIUM,
    CLOT,
    FLUID,
    THICK,
    THIN,
    TISSUE,
    USUAL,
    WHOLE_GLAND,
    WHOLE_GLAND_ML,
    Ball,
    measured,
    rod,
    scanned,
    share_of,
)
from tests.support.paths import ROOT

CYST = Ball((2, -3, 1), (16, 13, 14))
VESSELS = [(rod(-19.5, 1, 4), BLOOD), (rod(-3, 18.5, 4), BLOOD)]  # before it and above it
OFF_MM = (1.5, -1, 1.5)
NOTHING_SOLID = ("solid_ml", "mural_nodule_mm", "wall_mm", "lesion_calcified_ml")


def cyst_with(*layers, **how):
    (cyst,) = measured([CYST], [*VESSELS, (CYST, FLUID), *layers], **how)
    return cyst


def test_the_features_are_split_as_in_the_paper_and_the_manual_defines_each():
    groups = Counter(feature.group for feature in FEATURES.values())
    assert groups == {"parenchyma": 8, "duct": 6, "calcification": 14, "tumour": 35}
    reference = " ".join((ROOT / "docs/reference.md").read_text().split())
    for key, _, unit, _, definition in FEATURES.values():
        assert f"`{key}`: {definition}." in reference and key.endswith(unit.lower())
    manual = (ROOT / "docs/radiologist/measurements.md").read_text()
    for key in (key for items in kyoto.ITEMS.values() for key in items):
        assert f"`{key}`" in manual


@pytest.fixture(scope="module")
def three_cysts():
    """The largest bulges from the head, and holds a nodule and two calcifications."""
    head, nodule = Ball((-27, -10, 2), (13, 16, 15)), Ball((-27, -17, 2), 7)
    small = [Ball((22, 9, -7), 4.5), Ball((33, 9, -6), 4)]
    stones = [Ball((-27, -3, 2), 3), Ball((-36, -6, -4), 2.5), Ball((0, 10, -6), 3)]
    layers = [(cyst, FLUID) for cyst in (head, *small)]
    layers += [(nodule, TISSUE), *((stone, CALCIUM) for stone in stones)]
    wide, narrow = rod(8, 3, 3.5, -38, -18), rod(0, 1, 2, -10, 10, slope=0.5)
    cysts = measured(
        [head, *small],
        layers,
        THIN,
        phases=("portal", "unenhanced", "arterial", "delayed"),
        duct=lambda *axes: wide(*axes) | narrow(*axes),
    )
    return cysts, head, nodule, stones


def test_volumes_are_within_five_percent(three_cysts):
    (first, second, _), head, nodule, stones = three_cysts
    points = np.random.default_rng(0).uniform(-45, 45, (3, 2_000_000))
    bulge_ml = np.mean(head(*points) & ~WHOLE_GLAND(*points)) * 90**3 / 1000
    inner_ml = head.ml + Ball(0, 4.5).ml + Ball(0, 4).ml
    duct_ml = np.pi * 20 * (3.5**2 + 2**2 * np.hypot(1, 0.5)) / 1000
    known = {
        "lesion_ml": head.ml,
        "solid_ml": nodule.ml,
        "solid_ratio": nodule.ml / head.ml,
        "fluid_ml": head.ml - nodule.ml - stones[0].ml - stones[1].ml,
        "lesion_calcified_ml": stones[0].ml + stones[1].ml,
        "lesion_calcified_centre_ml": stones[0].ml,
        "gland_calcified_ml": stones[2].ml,
        "pancreas_total_ml": WHOLE_GLAND_ML + bulge_ml,
        "pancreas_net_ml": WHOLE_GLAND_ML + bulge_ml - inner_ml - duct_ml,
        "lesion_section_mm2": np.pi * 13 * 16,
    }
    assert {key: first.features[key] for key in known} == pytest.approx(known, rel=0.05)
    assert second.features["lesion_ml"] == pytest.approx(Ball(0, 4.5).ml, rel=0.05)


def test_lengths_are_within_a_millimetre_and_the_duct_is_measured_across_its_course(three_cysts):
    features = three_cysts[0][0].features
    known = {
        "duct_head_mm": 7,
        "duct_body_mm": 4,
        "duct_widest_mm": 7,
        "lesion_diameter_mm": 32,
        "lesion_short_axis_mm": 26,
        "lesion_inscribed_mm": 26,
        "mural_nodule_mm": 14,
        "lesion_calcification_mm": 6,
    }
    assert {key: features[key] for key in known} == pytest.approx(known, abs=1)
    assert features["duct_tail_mm"] is None


def test_counts_are_exact_and_attenuation_follows_the_phase(three_cysts):
    first, second, _ = (cyst.features for cyst in three_cysts[0])
    known = {
        **{"lesions_head": 1, "lesions_body": 0, "lesions_tail": 2, "lesion_in_head": 1},
        **{"lesion_calcifications": 2, "gland_calcifications": 1, "calcifications_body": 1},
        **{"mural_nodules": 1, "lesion_chambers": 1, "calcifications_head": 0},
    }
    assert {key: first[key] for key in known} == known
    assert (second["lesion_in_tail"], second["lesion_calcifications"]) == (1, 0)
    for phase, solid_hu, gland_hu in zip(PHASES, TISSUE, (45, 115, 105, 80), strict=True):
        assert first[f"solid_section_{phase}_hu"] == pytest.approx(solid_hu, abs=8)
        assert first[f"solid_max_{phase}_hu"] == pytest.approx(solid_hu + 8, abs=8)
        assert first[f"parenchyma_{phase}_hu"] == pytest.approx(gland_hu, abs=5)
    assert first["solid_enhancement_hu"] == pytest.approx(65, abs=8)
    assert [key for key, value in first.items() if value is None] == ["duct_tail_mm"]


@pytest.mark.parametrize("diameter_mm", [4, 5, 7, 10])
def test_a_duct_on_a_networks_coarse_voxels_is_within_a_millimetre_wherever_it_lies(diameter_mm):
    grid = Grid.covering(np.array([-20.0, -12, -20]), np.array([20.0, 12, 20]), (2, 1.5, 1.5))
    for off_mm, slope in ((0, 0), (0.6, 0), (0.3, 0.4), (0.9, 0.9)):
        fraction = share_of(rod(off_mm, off_mm, diameter_mm / 2, slope=slope), grid)
        assert calibre_mm(fraction, grid) == pytest.approx(diameter_mm, abs=1)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_a_plain_cyst_has_nothing_solid_whatever_the_slices_noise_and_outline(seed):
    rng = np.random.default_rng(seed)
    radii = rng.uniform(5, 15) * rng.uniform(0.85, 1.15, 3)
    centre = rng.uniform(-4, 4, 3)
    before, above = centre[1] - radii[1] - 3, centre[2] + radii[2] + 3
    vessels = [(rod(before, centre[2], 4), BLOOD), (rod(centre[1], above, 4), BLOOD)]
    outline = Ball(centre + rng.uniform(-1, 1, 3), radii + rng.uniform(-0.5, 1.2))
    phases = [("portal", "unenhanced"), ("portal",), ("arterial",)][seed % 3]
    (cyst,) = measured(
        [outline],
        [*vessels, (Ball(centre, radii), (rng.uniform(0, 25),) * 4)],
        (rng.choice([2.5, 3, 5]), 0.8, 0.7),
        noise_hu=rng.uniform(8, 28),
        phases=phases,
        misregistered_mm=rng.uniform(-2, 2, 3),
        seed=seed,
    )
    assert not any(cyst.features[key] for key in (*NOTHING_SOLID, "gland_calcifications"))
    assert cyst.features[f"solid_section_{phases[0]}_hu"] is None


@pytest.mark.parametrize("spacing_mm", [USUAL, THICK])
def test_a_nodule_enhances_and_a_clot_does_not_on_noisy_misregistered_phases(spacing_mm):
    layers = (Ball((13, -3, 1), 4), TISSUE), (Ball((-8, -3, 1), 5), CLOT)
    cyst = cyst_with(*layers, spacing_mm=spacing_mm, noise_hu=25, misregistered_mm=OFF_MM)
    assert sorted(nodule.enhances for nodule in cyst.interior.nodules) == [False, True]
    assert cyst.features["mural_nodules"] == 1
    assert cyst.features["mural_nodule_mm"] == pytest.approx(8, abs=1.5)


@pytest.mark.parametrize("off_mm", [0, 2, 2.5])
def test_a_clot_does_not_enhance_because_the_unenhanced_slices_are_thicker(off_mm):
    def enhances(values):
        layers, patches = [(Ball((0, 0, 0), 30), FLUID), (Ball((0, 0, off_mm), 2.75), values)], {}
        for phase, spacing_mm in (("portal", THIN), ("unenhanced", THICK)):
            grid = Grid.covering(np.full(3, -15.0), np.full(3, 15.0), spacing_mm)
            hu = scanned(layers, phase, grid, 10, np.random.default_rng(0))
            patches[phase] = patch.Patch(hu, grid)
        points = patches["portal"].points(patches["portal"].smooth > 45)
        return enhancement.assess(patches, "portal", points, 5.5).enhances

    assert not enhances((80,) * 4) and enhances(TISSUE)


def test_a_nodule_that_has_not_risen_by_the_arterial_phase_is_not_called_a_clot():
    late = (Ball((12, -3, 1), 5), (55, 60, 100, 100))
    (nodule,) = cyst_with(late, phases=("arterial", "unenhanced")).interior.nodules
    assert nodule.enhances is None


def test_a_central_scar_is_not_called_a_mural_nodule():
    (scar,) = cyst_with((Ball(CYST.centre, 4.5), TISSUE)).interior.nodules
    assert scar.enhances is None and "clear of the wall" in scar.evidence


def test_a_cyst_in_a_gland_that_hardly_enhances_is_not_called_clear():
    (cyst,) = measured([CYST], [(WHOLE_GLAND, (30, 40, 40, 40)), (CYST, FLUID)])
    assert "would not stand out" in cyst.interior.doubt and cyst.features["mural_nodules"] is None


def test_without_an_unenhanced_phase_only_what_is_brighter_than_clot_is_taken_to_enhance():
    layers = (Ball((12, -3, 1), 5), TISSUE), (Ball((-8, -3, 1), 5), CLOT)
    cyst = cyst_with(*layers, phases=("portal",))
    assert {nodule.enhances for nodule in cyst.interior.nodules} == {True, None}
    absent = ("solid_enhancement_hu", "lesion_unenhanced_hu", "solid_section_arterial_hu")
    assert [cyst.features[key] for key in absent] == [None] * 3


def test_bloody_fluid_is_not_solid_and_hides_no_nodule():
    cyst = cyst_with((CYST, (50,) * 4), (Ball((12, -3, 1), 5), (40, 100, 125, 90)))
    assert cyst.features["fluid_hu"] == pytest.approx(50, abs=3)
    assert cyst.features["solid_ratio"] < 0.07
    assert cyst.features["mural_nodule_mm"] == pytest.approx(10, abs=1)


@pytest.mark.parametrize("from_x, fraction", [(2, 0.5), (-99, 1)])
def test_a_solid_component_is_measured_out_to_the_segmentation(from_x, fraction):
    features = cyst_with((lambda x, y, z: CYST(x, y, z) & (x > from_x), TISSUE)).features
    assert features["solid_ml"] == pytest.approx(fraction * CYST.ml, rel=0.05)
    assert features["mural_nodules"] == 1 and not features["wall_mm"]
    assert fraction < 1 or features["wall_mm"] is None  # with no fluid, no wall can be told


def test_a_thick_wall_and_a_septum_are_no_nodules():
    walled = cyst_with((CYST, TISSUE), (Ball(CYST.centre, (13, 10, 11)), FLUID), noise_hu=25)
    assert walled.features["wall_mm"] == pytest.approx(3, abs=0.5)
    divided = cyst_with((lambda x, y, z: CYST(x, y, z) & (abs(x + 0.3 * y) < 0.8), TISSUE))
    assert (divided.features["lesion_chambers"], divided.features["wall_mm"]) == (2, 0)
    assert walled.interior.nodules == () and divided.features["mural_nodules"] == 0
    assert walled.interior.doubt == "the thick wall may hide one"


@pytest.mark.parametrize("phases", [("portal", "unenhanced"), ("arterial",)])
def test_calcium_is_told_from_vessels_and_is_no_nodule(phases):
    stone = (Ball((2, -3, 1), 4), CALCIUM)
    features = cyst_with(stone, phases=phases, noise_hu=25, misregistered_mm=OFF_MM).features
    assert (features["lesion_calcifications"], features["gland_calcifications"]) == (1, 0)
    assert features["solid_ml"] == 0


def test_gas_is_not_taken_for_the_fluid():
    gas = (lambda x, y, z: CYST(x, y, z) & (y < -8), (-1000,) * 4)
    features = cyst_with(gas, noise_hu=25).features
    assert features["fluid_hu"] == pytest.approx(10, abs=5) and features["solid_ml"] == 0


def test_a_cyst_too_large_to_hold_whole_gives_the_same_nodule(monkeypatch):
    monkeypatch.setattr(patch, "MAX_VOXELS", 40_000)
    features = cyst_with((Ball((2, -9, 1), 6), TISSUE)).features
    assert features["mural_nodule_mm"] == pytest.approx(12, abs=1.5)
    assert features["lesion_ml"] == pytest.approx(CYST.ml, rel=0.05)


def test_a_cyst_too_small_for_its_slices_is_not_called_clear():
    small = Ball((0, 4, -2), 3.5)
    (cyst,) = measured([small], [(small, FLUID)], THICK)
    assert "too small" in cyst.interior.doubt
    unseen = ("solid_ml", "solid_ratio", "mural_nodule_mm", "wall_mm", "lesion_chambers")
    assert [cyst.features[key] for key in unseen] == [None] * 5


def grown(mm):
    return Growth(prior_study_uid="1", days=365, prior_size_mm=20, size_mm=20 + mm, margin_mm=2)


def statuses(**signs):
    return {
        item.key: item.status for item in kyoto.checklist(Signs(**{"long_axis_mm": 12} | signs))
    }


@pytest.mark.parametrize(
    "signs, present",
    [
        ({"long_axis_mm": 29.4, "duct_mm": 4.4, "growth": grown(2.44)}, set()),
        ({"long_axis_mm": 29.6, "growth": grown(2.46)}, {"cyst_30mm", "growth"}),
        ({"greatest_mm": 33, "slice_step_mm": 5}, set()),
        ({"greatest_mm": 36, "slice_step_mm": 5}, set()),
        ({"duct_mm": 4.6}, {"duct_5mm"}),
        ({"duct_mm": 9.4}, {"duct_5mm"}),
        ({"duct_mm": 9.6, "duct_doubt": "why"}, {"duct_10mm"}),
        ({"nodules": [SolidTissue(4.4, True, ""), SolidTissue(9, False, "")]}, {"small_nodule"}),
        ({"nodules": [SolidTissue(4.6, True, "")], "inside_doubt": "why"}, {"nodule_5mm"}),
        ({"wall": SolidTissue(3, None, "")}, {"thick_wall"}),
    ],
)
def test_kyoto_decides_on_the_number_that_the_report_shows(signs, present):
    assert {key for key, status in statuses(**signs).items() if status == "present"} == present


def test_what_was_not_seen_well_is_not_assessed_and_never_absent():
    def absent(**signs):
        return {key for key, status in statuses(**signs).items() if status == "absent"}

    assert absent() == {"nodule_5mm", "thick_wall", "cyst_30mm"}
    assert absent(duct_mm=2) - absent() == {"duct_5mm", "duct_10mm", "calibre_change"}
    assert absent() - absent(slice_step_mm=5) == {"nodule_5mm"}
    assert absent() - absent(greatest_mm=32, slice_step_mm=3) == {"cyst_30mm"}
    assert absent() - absent(wall_doubt="why") == {"thick_wall"}
    assert absent() - absent(nodules=[SolidTissue(8, None, "")]) == {"nodule_5mm"}
    assert not absent(duct_mm=2, size_doubt="why", inside_doubt="why", duct_doubt="why")


def test_the_interval_follows_the_rounded_size_and_needs_no_heavy_library():
    words = [kyoto.surveillance(mm) for mm in (19.4, 19.6, 29.4, 29.6)]
    assert ["18 months" in words[0], "12 months" in words[1], words[1] == words[2]] == [True] * 3
    assert words[3] == "every 6 months"
    code = "import sys, pipelines.clinical.kyoto; assert not {'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)

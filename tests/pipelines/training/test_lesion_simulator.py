"""Inserted lesions are what their designs say, on any grid, and change nothing else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from pipelines.geometry.diameters import calibre_mm
from pipelines.geometry.volume import Grid
from pipelines.training.cases import GLAND, Tissue
from pipelines.training.simulator.background import BackgroundScan
from pipelines.training.simulator.designs import Design
from pipelines.training.simulator.insertion import Insertion
from pipelines.training.simulator.noise import Noise
from pipelines.training.simulator.render import render
from tests.support.ducts import with_dilated_duct

SPACING = np.array([2.5, 0.9, 1.2])
NOISE = Noise(14.0, (0.1, 0.35, 0.55))


@pytest.fixture(scope="module")
def background():
    """A rod of gland along x in fat, with a vein behind it and an organ in front."""
    z, y, x = np.indices((36, 130, 120)) * SPACING[:, None, None, None]
    tissue = np.zeros(z.shape, np.uint8)
    tissue[(np.hypot(z - 44, y - 70) < 14) & (np.abs(x - 70) < 60)] = Tissue.PARENCHYMA
    tissue[np.hypot(z - 44, y - 90) < 5] = Tissue.VEIN
    hu = np.select(
        [tissue == Tissue.PARENCHYMA, tissue == Tissue.VEIN, y < 48], [100, 170, 120], -90
    )
    noise = NOISE.draw(hu.shape, np.random.default_rng(0))
    return BackgroundScan((hu + noise).astype(np.float32), tissue, SPACING)


def rendered(design, spacing=SPACING, seed=0):
    offsets = [np.arange(-30, 30, mm) + 0.3 for mm in spacing]
    fractions = render(design, offsets, np.array(spacing), np.random.default_rng(seed))
    return fractions, [fraction.sum() * np.prod(spacing) for fraction in fractions]


def test_the_scans_noise_is_measured_along_each_axis(background):
    assert background.noise.sd_hu == pytest.approx(NOISE.sd_hu, rel=0.1)
    assert background.noise.correlations == pytest.approx(NOISE.correlations, abs=0.1)


def test_thick_slices_hold_the_same_lesion_in_more_partial_voxels():
    (thin, thin_mm3), (thick, thick_mm3) = (rendered(Design(16), (mm, 1, 1)) for mm in (1, 5))
    usual_mm3 = np.mean([rendered(Design(16), seed=seed)[1][0] for seed in range(12)])
    assert usual_mm3 == pytest.approx(np.pi / 6 * 16**3, rel=0.1)
    assert thick_mm3[0] == pytest.approx(thin_mm3[0], rel=0.01)
    partial = [np.mean(s.lesion[s.lesion > 0.05] < 0.95) for s in (thin, thick)]
    assert partial[1] > 1.5 * partial[0]


def test_each_part_of_a_design_shows_and_a_plain_cyst_has_none():
    _, (whole, soft, calcium) = rendered(Design(40))
    assert soft == calcium == 0
    walls = [rendered(Design(40, wall_mm=2), seed=seed)[1] for seed in range(8)]
    assert np.mean([soft / of for of, soft, _ in walls]) == pytest.approx(1 - 0.9**3, abs=0.03)
    assert rendered(Design(40, solid_fraction=0.4))[1][1] / whole == pytest.approx(0.4, abs=0.05)
    assert 0.4 < rendered(Design(40, nodules_mm=(10,)))[1][1] / (np.pi / 6 * 1000) < 1
    assert rendered(Design(40, calcified=True))[1][2] > 0
    halved = rendered(Design(40, chambers=2, septum_mm=1))[1][1]
    assert 0 < halved < 1.2 * np.pi * 20**2  # a disc 1 mm thick, at most through the middle
    septate, _ = rendered(Design(40, chambers=3, septum_mm=2), (1, 1, 1))
    assert ndimage.label(septate.lesion - septate.soft > 0.8)[1] == 3


def test_an_inserted_cyst_has_its_fluid_and_the_scans_noise(background):
    insertion = Insertion(background, np.random.default_rng(1))
    insertion.cyst(Design(30, fluid_hu=12))
    core = insertion.hu[ndimage.binary_erosion(insertion.tissue == Tissue.CYST, iterations=2)]
    assert core.mean() == pytest.approx(12, abs=3)
    assert core.std() == pytest.approx(NOISE.sd_hu, rel=0.15)


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_cyst_is_where_it_is_said_to_be_and_the_background_is_untouched(background, seed):
    before, insertion = background.hu.copy(), Insertion(background, np.random.default_rng(seed))
    voxels = insertion.cyst()
    assert np.array_equal(background.hu, before) and np.isfinite(insertion.hu).all()
    if voxels is None:
        assert np.array_equal(insertion.hu, before)
        return
    cyst = insertion.tissue == Tissue.CYST
    assert np.array_equal(np.argwhere(cyst), voxels)
    assert (ndimage.binary_dilation(cyst) & (insertion.tissue == Tissue.PARENCHYMA)).any()


def test_mimics_are_never_labelled_and_never_enter_the_gland(background):
    insertion = Insertion(background, np.random.default_rng(2))
    assert sum(insertion.mimic() is not None for _ in range(6)) >= 3
    assert np.array_equal(insertion.tissue, background.tissue)
    inner = ndimage.binary_erosion(np.isin(background.tissue, GLAND), iterations=2)
    assert np.array_equal(insertion.hu[inner], background.hu[inner])


def test_a_dilated_duct_has_about_the_calibre_asked_for(background):
    scan = with_dilated_duct(background, 9, seed=3)
    duct, grid = scan.tissue == Tissue.DUCT, Grid.axial(scan.hu.shape, SPACING)
    assert calibre_mm(duct.astype(np.float32), grid) == pytest.approx(9, abs=1.5)
    assert scan.hu[duct].mean() < 45

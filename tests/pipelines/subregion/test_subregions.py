import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from pipelines.geometry import components
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.gland.course import Course
from pipelines.gland.plausibility import is_cut_off
from pipelines.subregion.bayes import BayesMap
from pipelines.subregion.landmarks import Landmarks, find_landmarks
from pipelines.subregion.network import residual_unet
from pipelines.subregion.parts import BODY, HEAD, TAIL, by_rule, tidy
from pipelines.subregion.pipeline import implausible_shape, measure

GRID = Grid.regular((44, 110, 190), np.array([-85.0, -50, -55]), np.diag([0.9, 1.1, 2.5])[::-1])
X, Y, Z = np.moveaxis(np.stack([GRID.slice_points(k) for k in range(44)]), -1, 0)


def rod(start=-60, stop=60, radius=9):
    return (start <= X) & (stop >= X) & (radius**2 >= Y**2 + Z**2)


def arc(radius, degrees):
    return (np.hypot(np.hypot(X, Y - 10) - radius, Z) < 5) & (
        np.abs(np.degrees(np.arctan2(X, 10 - Y))) < degrees / 2
    )


def upright(x, y, radius):
    return np.hypot(X - x, Y - y) <= radius


def assert_anatomical(labels):
    assert all(ndimage.label(labels == part)[1] == 1 for part in (HEAD, BODY, TAIL))
    assert not (ndimage.maximum_filter(labels == HEAD, 3) & (labels == TAIL)).any()


@given(st.integers(0, 2**32 - 1))
def test_any_noisy_labelling_is_tidied_into_three_components_in_order(seed):
    rng = np.random.default_rng(seed)
    gland = components.join(
        ndimage.gaussian_filter(rng.normal(size=(8, 12, 36)), 1.2) > 0, (1, 1, 1)
    )
    labels = np.digitize(np.arange(36) + rng.normal(0, 2, gland.shape), (12, 24)) + HEAD
    tidied = tidy(labels * gland)
    assert ((tidied > 0) == gland).all()
    assert_anatomical(tidied)


def test_length_is_measured_along_the_gland_in_millimetres():
    # The shortest way runs along the inner side, and crosses over to the far corners.
    assert Course.of(Mask.of(arc(50, 160), GRID)).steps_mm.sum() == pytest.approx(
        np.radians(160) * 47, rel=0.05
    )
    assert Course.of(Mask.of(rod(radius=4), GRID)).steps_mm.sum() == pytest.approx(120, abs=4)


def test_alpha_and_beta_start_on_the_patients_right_and_cross_a_gap():
    course = Course.of(Mask.of(rod(-60, -4, 12) | rod(4, 60, 6), GRID))
    at = {
        x: tuple(course.grid.indices(np.array([[x, 0.0, 0]]))[0].round().astype(int))
        for x in (-58, 5, 58)
    }
    assert course.alpha[at[-58]] < 0.15
    assert course.alpha[at[5]] == pytest.approx(0.55, abs=0.05)
    assert course.beta[at[5]] == pytest.approx(0.8, abs=0.05)  # the thick half holds four fifths
    assert course.alpha[at[58]] > 0.93


def test_bayes_learns_where_the_parts_lie():
    course = Course.of(Mask.of(rod(), GRID))
    labels = np.digitize(course.alpha, (0.4, 0.7)) + HEAD
    probabilities = BayesMap.fit([(course, labels)]).map(course)
    assert probabilities.sum(axis=0) == pytest.approx(1, abs=1e-5)
    assert (probabilities.argmax(axis=0) + HEAD == labels)[course.inside].mean() > 0.95


def test_landmarks_are_the_left_edges_of_the_trunks_not_of_their_branches():
    gland = Mask.of(rod() | (upright(-45, 0, 14) & (Z < 0) & (Z > -45)), GRID)
    veins = (upright(-22, 15, 6) & (Z < 3)) | ((np.hypot(Y - 15, Z) < 4.5) & (X > -22))
    arteries = upright(5, 35, 11) | ((np.hypot(Y - 35, Z) < 3) & (X > 0))
    found = find_landmarks(gland, veins, arteries, GRID)
    assert (found.vein_edge, found.aorta_edge) == pytest.approx((-16, 16), abs=1.1)
    assert find_landmarks(gland, veins & False, arteries & False, GRID) == Landmarks()


def test_the_uncinate_process_stays_with_the_head():
    hook = (np.hypot(Y, Z + 30) < 6) & (X > -50) & (X < -5)
    gland = Mask.of(rod() | hook | (upright(-50, 0, 9) & (Z < 0) & (Z > -35)), GRID)
    assert (by_rule(gland, Landmarks(-20, 10))[hook[gland.box]] == HEAD).all()


def test_a_vein_in_front_of_the_aorta_still_leaves_a_body():
    gland = Mask.of(rod(), GRID)
    labels = by_rule(gland, Landmarks(vein_edge=12, aorta_edge=8))
    assert_anatomical(labels)
    assert np.ptp(X[gland.box][labels == BODY]) == pytest.approx(10, abs=1.5)


def test_measurements_match_a_rod_of_known_size():
    gland = Mask.of(rod(), GRID)
    volume = Volume.of(np.select([X < -20, X < 10], [40, 80], 120), GRID)
    structures = measure(volume, gland, Course.of(gland), by_rule(gland, Landmarks(-20, 10)))
    for structure, length, hu in zip(structures, (120, 40, 30, 50), (83, 40, 80, 120), strict=True):
        volume_ml, length_mm, attenuation = (m.value for m in structure.measurements)
        assert volume_ml == pytest.approx(np.pi * 81 * length / 1000, rel=0.04)
        assert length_mm == pytest.approx(length, abs=6)  # it ends at the far corners
        assert attenuation == pytest.approx(hu, abs=1)


def test_stumps_and_u_shapes_are_objected_to():
    def reason(voxels):
        return implausible_shape(Course.of(Mask.of(voxels, GRID)))

    assert reason(arc(50, 160)) is None
    assert "length is implausible" in reason(rod(-20, 25))
    assert "U-shaped" in reason(arc(35, 290))


def test_a_tip_at_the_edge_is_no_cut_but_a_tail_running_out_of_the_scan_is():
    def cut(voxels):
        return is_cut_off(Mask.of(voxels, GRID))

    assert not cut(rod())
    assert not cut(rod(stop=999, radius=6))  # 113 mm2
    assert cut(rod(stop=999, radius=10))  # 314 mm2, on the tail's side
    assert not cut(rod(start=-999, radius=10))
    assert cut(upright(0, 0, 13) & (Z < 0))


@pytest.mark.parametrize("widths", [(16, 16, 32, 32), (4, 6, 8, 10)])
def test_the_network_is_monais_so_that_stored_models_open(widths):
    from monai.networks.nets.unet import UNet

    torch.manual_seed(0)
    theirs = UNet(3, 7, 3, widths, (2, 2, 2), num_res_units=1, norm="batch")
    ours, inputs = residual_unet(7, 3, widths), torch.randn(2, 7, 8, 16, 8)
    ours.load_state_dict(theirs.state_dict())
    assert torch.equal(ours(inputs), theirs(inputs))

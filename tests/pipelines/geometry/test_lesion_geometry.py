"""Diameters and contact angles, on shapes whose true values are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pipelines.clinical.staging import (
    ADVANCED,
    AORTA,
    AT_LEAST_BORDERLINE,
    BORDERLINE,
    COELIAC,
    DECISIVE,
    HEPATIC,
    PORTAL,
    RESECTABLE,
    SMA,
    category,
    t_class,
)
from pipelines.geometry.diameters import calibre_mm, greatest_diameter_mm, slice_axes
from pipelines.geometry.volume import Grid, Mask
from pipelines.gland.phase import classify_phase
from pipelines.pdac.vessels import Vessels

SPACINGS = st.sampled_from([(2.0, 0.7, 0.9), (1.0, 0.8, 0.6), (2.5, 1.0, 0.75), (0.7, 1.2, 0.9)])
TURNS = st.integers(0, 9999).map(lambda seed: Rotation.random(rng=seed).as_matrix())


def space(spacing, low=(-30, -31, -29), high=(31, 30, 32)):
    grid = Grid.covering(np.array(low, float), np.array(high, float), spacing)
    return grid, np.stack([grid.slice_points(k) for k in range(grid.shape[0])])


@settings(max_examples=25)
@given(SPACINGS, st.floats(0, np.pi), st.floats(6, 25), st.floats(0.4, 0.85))
def test_the_axes_of_an_oblique_ellipsoid_are_within_one_pixel(spacing, angle, radius, ratio):
    grid, points = space(spacing)
    local = points @ Rotation.from_euler("z", angle).as_matrix()
    mask = Mask.of(np.linalg.norm(local / (radius, radius * ratio, 9), axis=-1) < 1, grid)
    long, short = slice_axes(mask)
    assert long.length_mm == pytest.approx(2 * radius, abs=max(spacing[1:]))
    assert short.length_mm == pytest.approx(2 * radius * ratio, abs=max(spacing[1:]))
    assert abs(np.diff(long.points, axis=0)[0] @ np.diff(short.points, axis=0)[0]) < 1e-6
    assert np.linalg.norm(long.points.mean(axis=0)) < 4


@settings(max_examples=25)
@given(SPACINGS, TURNS, st.floats(6, 25))
def test_the_greatest_diameter_is_found_in_any_direction_within_one_voxel(spacing, turn, radius):
    grid, points = space(spacing)
    mask = Mask.of(np.linalg.norm(points @ turn / (radius, 5, 5.5), axis=-1) < 1, grid)
    assert greatest_diameter_mm(mask) == pytest.approx(2 * radius, abs=max(spacing))


@settings(max_examples=25)
@given(SPACINGS, TURNS, st.floats(3, 14))
def test_a_duct_is_measured_across_its_course_within_one_voxel(spacing, turn, diameter):
    grid, points = space(spacing)
    local = points @ turn
    tube = (np.linalg.norm(local[..., :2], axis=-1) < diameter / 2) & (np.abs(local[..., 2]) < 20)
    assert calibre_mm(tube, grid) == pytest.approx(diameter, abs=max(spacing))


@settings(max_examples=30)
@given(
    SPACINGS, TURNS, st.floats(3, 7), st.sampled_from([45, 90, 135, 180, 270, 360]), st.booleans()
)
def test_contact_with_an_oblique_vessel_is_within_15_degrees(spacing, turn, radius, degrees, vein):
    grid, points = space(spacing)
    local = points @ turn
    away, angle = np.linalg.norm(local[..., :2], axis=-1), np.arctan2(local[..., 1], local[..., 0])
    vessel = (away < radius) & (np.abs(local[..., 2]) < 27)
    sleeve = (
        (away < radius + 9)
        & (np.abs(local[..., 2]) < 9)
        & (np.abs(angle) <= np.radians(degrees / 2))
    )
    lesion, none = Mask.of(sleeve & ~vessel, grid), np.zeros_like(vessel)
    vessels = Vessels.around(lesion, *((none, vessel) if vein else (vessel, none)), grid)
    vessels = replace(vessels, head=np.array([0, 0, 999]))  # so that nothing can be splenic
    contact = vessels.contact(lesion)
    assert contact.by_kind == {"vein" if vein else "artery": pytest.approx(degrees, abs=15)}
    assert contact.by_name == {}


def tube(points, radius, *corners):
    inside = np.zeros(points.shape[:3], bool)
    for start, end in zip(np.array(corners[:-1]), np.array(corners[1:]), strict=True):
        fraction = ((points - start) @ (end - start) / ((end - start) @ (end - start))).clip(0, 1)
        inside |= (
            np.linalg.norm(points - start - fraction[..., None] * (end - start), axis=-1) < radius
        )
    return inside


@pytest.fixture(scope="module")
def anatomy():
    """x runs to the patient's left, y to the back and z to the head."""
    grid, points = space((1.5, 1.0, 1.0), (-60, -50, -65), (100, 35, 50))
    parts = {
        "aorta": tube(points, 10, (5, 15, -70), (5, 15, 60)),
        "coeliac": tube(points, 3.5, (5, 10, 25), (4, -20, 25)),
        "hepatic": tube(points, 2.6, (4, -20, 25), (-50, -28, 32)),
        "splenic artery": tube(points, 2.6, (4, -20, 25), (40, -15, 28), (95, 10, 30)),
        "sma": tube(points, 3.5, (5, 10, 8), (5, -15, 0), (8, -25, -62)),
        "portal": tube(points, 6, (-12, -28, -62), (-14, -22, 0), (-55, -10, 40)),
        "splenic vein": tube(points, 4, (-14, -22, 0), (5, -27, 8), (40, -12, 10), (95, 15, 15)),
        "gland": tube(points, 13, (-35, -15, -30), (-32, -25, -10))
        | tube(points, 8, (-25, -35, 0), (90, 0, 18)),
    }

    def contact(centre, radius, without=(), more=False):
        def union(*names):
            return np.any([parts[name] for name in names if name not in without], axis=0)

        arteries = union("aorta", "coeliac", "hepatic", "splenic artery", "sma") | more
        arteries &= ~(parts["sma"] & (points[..., 2] < -29) & ("lower sma" in without))
        veins, ball = (
            union("portal", "splenic vein"),
            np.linalg.norm(points - centre, axis=-1) < radius,
        )
        veins &= ~ball | ("vein within" not in without)
        vessels = Vessels.around(Mask.of(parts["gland"], grid), arteries, veins, grid)
        return vessels.contact(Mask.of(ball & ~arteries & ~veins, grid))

    contact.points = points
    return contact


def test_each_vessel_is_named_and_only_the_touched_one_counts(anatomy):
    clear = anatomy((-40, -15, -30), 10)
    assert clear.by_name == dict.fromkeys((*DECISIVE, AORTA), 0)
    assert clear.by_kind == {"artery": 0, "vein": 0}
    # A ball of 14 mm, 14 mm from the vein's middle, meets its wall of 6 mm over 2 acos(6/28).
    vein = anatomy((-27, -25, -30), 14).by_name
    assert vein.pop(PORTAL) == pytest.approx(155, abs=15) and not any(vein.values())
    encased = anatomy((9, -21, -35), 10).by_name
    assert (encased[SMA], encased[COELIAC], encased[HEPATIC]) == (360, 0, 0)
    hepatic = anatomy((-17, -23, 28), 7).by_name
    assert (hepatic[SMA], hepatic[COELIAC], hepatic[HEPATIC]) == (0, 0, 360)


def test_encased_splenic_vessels_never_count(anatomy):
    contact = anatomy((60, -4, 20), 18)
    assert contact.by_kind == {"artery": 0, "vein": 0}
    assert category("DPCG", contact.by_name) == RESECTABLE


def test_what_may_be_splenic_is_not_counted_and_what_was_lost_is_not_zero(anatomy):
    assert "artery" not in anatomy((60, -4, 20), 18, without=["aorta"]).by_kind
    neck = anatomy((14, -19, 26), 7, without=["aorta"])
    assert neck.may_be_splenic["artery"] > 300 and "artery" not in neck.by_kind
    assert anatomy((-18, -25, -40), 14, without=["vein within"]).by_kind.get("vein") != 0


def test_the_gastroduodenal_artery_is_not_taken_for_the_common_hepatic(anatomy):
    artery = tube(anatomy.points, 2.5, (4, -20, 25), (-14, -22, 26), (-24, -24, -5))
    contact = anatomy((-22, -24, 5), 8, without=["hepatic"], more=artery)
    assert contact.by_kind["artery"] > 180 and contact.by_name[HEPATIC] == 0


def test_a_missing_lost_or_variant_vessel_gives_no_category(anatomy):
    replaced = tube(anatomy.points, 2.5, (5, -14, -1), (-45, 0, 15))
    for unnamed, contact in (
        (HEPATIC, anatomy((-40, -15, -30), 10, without=["hepatic"])),
        (SMA, anatomy((-40, -15, -30), 10, without=["aorta"])),
        (HEPATIC, anatomy((-40, -15, -30), 10, more=replaced)),
        (SMA, anatomy((8, -23, -50), 10, without=["lower sma"])),
        (PORTAL, anatomy((-18, -25, -40), 14, without=["vein within"])),
    ):
        assert unnamed not in contact.by_name
        assert category("DPCG", contact.by_name) is category("NCCN", contact.by_name) is None


@pytest.mark.parametrize(
    "degrees, dpcg, nccn",
    [
        ({PORTAL: 90}, RESECTABLE, RESECTABLE),
        ({PORTAL: 180}, BORDERLINE, RESECTABLE),
        ({PORTAL: 270}, BORDERLINE, BORDERLINE),
        ({PORTAL: 275}, ADVANCED, BORDERLINE),
        ({SMA: 90}, BORDERLINE, BORDERLINE),
        ({SMA: 180}, ADVANCED, BORDERLINE),
        ({COELIAC: 185}, ADVANCED, ADVANCED),
        ({COELIAC: 30, AORTA: 10}, AT_LEAST_BORDERLINE, ADVANCED),
        ({HEPATIC: 360}, ADVANCED, BORDERLINE),
        ({AORTA: 100}, None, None),
    ],
)
def test_the_categories_at_the_guidelines_borders(degrees, dpcg, nccn):
    degrees = dict.fromkeys(DECISIVE, 0) | degrees
    assert (category("DPCG", degrees), category("NCCN", degrees)) == (dpcg, nccn)


def test_the_t_classes_at_their_borders():
    expected = ["T1a", "T1b", "T1b", "T1c", "T1c", "T2", "T2", "T3"]
    assert [t_class(mm) for mm in (5, 6, 9, 10, 20, 21, 40, 41)] == expected


@pytest.mark.parametrize(
    "artery, vein, tagged, phase",
    [
        (44, 41, "portal", "unenhanced"),
        (None, 40, "undetermined", "unenhanced"),
        (388, 58, "portal", "arterial"),
        (120, 150, "unenhanced", "portal"),
        (234, 180, "arterial", "portal"),
        (89, 88, "portal", "delayed"),
        (108, 109, "delayed", "delayed"),
        (108, 109, "unenhanced", "undetermined"),
        (108, 109, "arterial", "undetermined"),
        (300, None, "arterial", "arterial"),
        (None, None, "undetermined", "unenhanced"),
        (45, 67, "portal", "unenhanced"),
    ],
)
def test_attenuation_decides_the_phase_and_tags_only_where_it_cannot(artery, vein, tagged, phase):
    assert classify_phase(artery, vein, 40, tagged).name == phase

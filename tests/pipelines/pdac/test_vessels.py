"""Naming the vessels, the place of a contact, and what contact settles.

The phantoms' points are (x, y, z): x runs to the patient's left, y to the back and z to the head.
"""

from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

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
)
from pipelines.geometry.volume import Grid, Mask
from pipelines.pdac.naming import SPLENIC_ARTERY
from pipelines.pdac.vessels import Vessels

GRID = Grid.covering(np.array([-58.0, -42, -55]), np.array([62.0, 30, 46]), (1.5, 1.0, 1.2))
POINTS = np.stack([GRID.slice_points(index) for index in range(GRID.shape[0])])
FORK = (4, -20, 25)
# Each is a radius and the corners of a course.
USUAL = {
    AORTA: (10, (5, 15, -70), (5, 15, 60)),
    COELIAC: (3.5, (5, 10, 25), FORK),
    HEPATIC: (2.6, FORK, (-50, -28, 32)),
    SPLENIC_ARTERY: (2.6, FORK, (40, -15, 28), (60, 0, 30)),
    SMA: (3.5, (5, 10, 8), (5, -15, 0), (8, -25, -60)),
}
VEIN = (6, (-12, -28, -62), (-14, -22, 0), (-55, -10, 40))
GASTRODUODENAL = (2.4, (-26, -24, 28), (-30, -30, -25))
ARTERIES = {AORTA, SMA, COELIAC, HEPATIC, SPLENIC_ARTERY}


def distance_mm(points, corners):
    ends = np.array(corners, float)
    distances = []
    for start, step in zip(ends[:-1], np.diff(ends, axis=0), strict=True):
        along = ((points - start) @ step / (step @ step)).clip(0, 1)
        distances.append(np.linalg.norm(points - start - along[..., None] * step, axis=-1))
    return np.min(distances, axis=0)


@cache
def tube(radius, *corners):
    return distance_mm(POINTS, corners) < radius


def ball(centre, radius):
    return np.linalg.norm(POINTS - centre, axis=-1) < radius


def union(courses):
    return np.any([tube(*course) for course in courses.values() if course], axis=0)


def vessels_of(arteries):
    gland = tube(12, (-35, -15, -30), (-32, -25, -10)) | tube(7, (-25, -33, 0), (55, -10, 14))
    return Vessels.around(Mask.of(gland, GRID), arteries, tube(*VEIN), GRID)


def lesion(centre, radius, arteries):
    return Mask.of(ball(centre, radius) & (arteries < 0.5) & ~tube(*VEIN), GRID)


def course_of(vessels, name):
    return vessels.grid.points(np.rint(vessels.named[name].points).astype(int))


def names_of(courses, arteries=None):
    """Each of which must lie on the phantom's vessel of that name."""
    vessels = vessels_of(union(courses) if arteries is None else arteries)
    names = set(vessels.named) - {PORTAL}
    for name in names:
        assert distance_mm(course_of(vessels, name), courses[name][1:]).max() < 7, name
    return names


@pytest.mark.parametrize(
    "changes, unnamed",
    [
        pytest.param({}, set(), id="usual"),
        pytest.param({AORTA: (6.9, (5, 12, -70), (5, 12, 60))}, set(), id="slender aorta"),
        pytest.param({SPLENIC_ARTERY: None}, {SPLENIC_ARTERY}, id="no splenic"),
        pytest.param({HEPATIC: None}, {HEPATIC, SPLENIC_ARTERY}, id="no hepatic"),
        pytest.param(
            {HEPATIC: None, SPLENIC_ARTERY: None}, {HEPATIC, SPLENIC_ARTERY}, id="trunk alone"
        ),
        pytest.param(
            {COELIAC: None, HEPATIC: None, SPLENIC_ARTERY: None},
            {COELIAC, HEPATIC, SPLENIC_ARTERY},
            id="SMA alone",
        ),
        pytest.param(
            {COELIAC: (3.5, (5, 10, 12), (5, -4, 9), FORK)}, set(), id="origins segmented as one"
        ),
        pytest.param(
            {HEPATIC: (2.6, FORK, (-3, -28, 24), (-7, -33, 4), (-20, -36, 2), (-48, -30, 22))},
            set(),
            id="sagging hepatic",
        ),
        pytest.param(
            {"contact": (1.6, (20, -18, 26), (5, -16, -2))}, set(), id="splenic touches the SMA"
        ),
        pytest.param(
            {"renal": (3, (5, 15, -8), (-50, 22, -14)), "lumbar": (2.5, (5, 15, 0), (40, 25, -40))},
            set(),
            id="branches from the aorta's sides",
        ),
        pytest.param(
            {"gastroduodenal": GASTRODUODENAL, SMA: (3.5, (5, 10, 8), (5, -15, 0), (7, -20, -25))},
            set(),
            id="gastroduodenal descends further than the SMA",
        ),
        pytest.param(
            {"gastroduodenal": GASTRODUODENAL, SMA: None},
            ARTERIES - {AORTA},
            id="gastroduodenal without an SMA",
        ),
        pytest.param(
            {SMA: (3.5, (5, 10, 8), (5, -15, 0))}, {SMA}, id="SMA lost before it descends"
        ),
        pytest.param(
            {"replaced": (2.5, (5, -14, -1), (-45, 0, 15))}, {HEPATIC}, id="second hepatic artery"
        ),
        pytest.param(
            {
                "replaced": (2.8, (5, -2, 4), (-4, -8, 16), (-45, -5, 24)),
                **dict.fromkeys((COELIAC, HEPATIC, SPLENIC_ARTERY)),
            },
            {COELIAC, HEPATIC, SPLENIC_ARTERY},
            id="hepatic from the SMA's root",
        ),
        pytest.param(
            {
                "hepatic": (3.4, (5, 10, 21), (2, -14, 21), (-50, -28, 26)),
                "splenic": (2.8, (5, 10, 36), (8, -14, 36), (55, -8, 36)),
                **dict.fromkeys((COELIAC, HEPATIC, SPLENIC_ARTERY)),
            },
            {COELIAC, HEPATIC, SPLENIC_ARTERY},
            id="hepatic and splenic arise apart",
        ),
    ],
)
def test_an_artery_gets_its_own_name_or_none(changes, unnamed):
    assert names_of(USUAL | changes) == ARTERIES - unnamed


def test_without_an_aorta_no_artery_is_named():
    assert names_of(USUAL | {AORTA: None}) == set()
    assert names_of(USUAL, np.zeros(GRID.shape)) == set()


def test_the_lower_part_of_a_broken_aorta_is_not_taken_for_the_sma():
    courses = USUAL | {AORTA: (10, (5, 0, -70), (5, 6, -16), (5, 15, 8), (5, 15, 60))}
    courses[SMA] = (3.5, (5, 10, 8), (5, -15, 4), (7, -22, -22))
    streak = (np.abs(POINTS[..., 2] + 8) < 2) & tube(*courses[AORTA]) & (POINTS[..., 1] > 3)
    assert names_of(courses, union(courses) & ~streak) == ARTERIES


def with_hepatic_gap(length_mm, probability):
    gap = tube(*USUAL[HEPATIC]) & (POINTS[..., 0] < -8) & (POINTS[..., 0] > -8 - length_mm)
    return np.where(gap, probability, union(USUAL))


@pytest.mark.parametrize(
    "length_mm, probability, is_named", [(9, 0.1, True), (9, 0.0, False), (24, 0.1, False)]
)
def test_an_artery_is_followed_only_through_a_short_faint_gap(length_mm, probability, is_named):
    assert (HEPATIC in names_of(USUAL, with_hepatic_gap(length_mm, probability))) == is_named


def test_a_faint_stretch_at_the_lesion_is_not_reported_as_clear():
    vessels = vessels_of(arteries := with_hepatic_gap(9, 0.1))
    assert vessels.contact(lesion((-40, -15, -30), 9, arteries)).by_name[HEPATIC] == 0
    contact = vessels.contact(lesion((-12, -22, 27), 4, arteries))
    assert HEPATIC not in contact.by_name
    assert category("NCCN", contact.by_name, contact.at_least) != RESECTABLE


def test_an_encased_splenic_artery_is_not_coeliac_though_the_fork_is_lost():
    arteries = union(USUAL | {HEPATIC: None})
    contact = vessels_of(arteries).contact(lesion((22, -18, 26), 8, arteries))
    assert contact.may_be_splenic["artery"] == 360 and not contact.touched


def test_a_trunk_that_ends_at_the_lesion_is_not_reported_as_clear():
    arteries = union(USUAL | {HEPATIC: None, SPLENIC_ARTERY: None})
    contact = vessels_of(arteries).contact(lesion((4, -30, 25), 7, arteries))
    assert COELIAC not in contact.by_name and contact.by_name[SMA] == 0


def test_an_sma_that_is_encased_and_then_lost_settles_the_category():
    arteries = union(USUAL | {SMA: (3.5, (5, 10, 8), (5, -15, 0), (7, -21, -36))})
    contact = vessels_of(arteries).contact(lesion((7, -21, -35), 11, arteries))
    assert SMA not in contact.by_name and contact.at_least[SMA] == 360
    assert category("NCCN", contact.by_name, contact.at_least) == ADVANCED


def test_a_contact_gives_its_vessel_and_the_place_where_it_is_widest():
    vessels = vessels_of(arteries := union(USUAL))
    assert vessels.contact(lesion((-42, -12, -30), 8, arteries)).points == {}
    contact = vessels.contact(lesion((4, -21, -35), 12, arteries))
    assert set(contact.touched) == {SMA, PORTAL}
    assert set(contact.points) == {SMA, PORTAL, "artery", "vein"}
    assert contact.points[SMA] == pytest.approx((7, -21, -35), abs=3)
    assert contact.points[PORTAL] == pytest.approx((-13, -25, -35), abs=3)
    for name in contact.touched:
        mask = vessels.mask(name)
        assert mask.grid is GRID
        assert KDTree(GRID.points(mask.indices)).query(contact.points[name])[0] < 1.5


def test_the_vessels_masks_match_the_phantom_and_do_not_overlap():
    vessels = vessels_of(union(USUAL))
    masks = {name: vessels.mask(name).whole() for name in (*DECISIVE, AORTA)}
    assert np.sum(list(masks.values()), axis=0).max() == 1
    aorta = tube(*USUAL[AORTA])
    for name, truth in (
        (AORTA, aorta),
        (SMA, tube(*USUAL[SMA]) & ~aorta),
        (COELIAC, tube(*USUAL[COELIAC]) & ~aorta),
        (PORTAL, tube(*VEIN)),
    ):
        assert 2 * (masks[name] & truth).sum() / (masks[name].sum() + truth.sum()) > 0.85, name


CLEAR = dict.fromkeys((*DECISIVE, AORTA), 0)


def clear_but_for(unidentified):
    return {name: 0 for name in CLEAR if name != unidentified}


@pytest.mark.parametrize(
    "degrees, at_least, nccn",
    [
        ({SMA: 185}, {}, ADVANCED),
        ({COELIAC: 185}, {}, ADVANCED),
        ({}, {SMA: 185}, ADVANCED),
        ({COELIAC: 30, AORTA: 10}, {}, ADVANCED),
        ({SMA: 180}, {}, AT_LEAST_BORDERLINE),
        ({HEPATIC: 360}, {}, AT_LEAST_BORDERLINE),
        ({PORTAL: 360}, {}, AT_LEAST_BORDERLINE),
        (CLEAR | {PORTAL: 360}, {}, BORDERLINE),
        (CLEAR | {SMA: 180, COELIAC: 180}, {}, BORDERLINE),
        (CLEAR | {SMA: 90, AORTA: 40}, {}, AT_LEAST_BORDERLINE),
        (clear_but_for(COELIAC) | {SMA: 90}, {}, AT_LEAST_BORDERLINE),
        (clear_but_for(SMA), {SMA: 90}, AT_LEAST_BORDERLINE),
        (clear_but_for(PORTAL), {PORTAL: 360}, AT_LEAST_BORDERLINE),
        (clear_but_for(PORTAL), {PORTAL: 180}, None),
        (CLEAR | {PORTAL: 180}, {}, RESECTABLE),
        (CLEAR | {AORTA: 40}, {}, None),
        *((clear_but_for(name), {}, None) for name in DECISIVE),
        ({}, {}, None),
    ],
)
def test_what_contact_settles_by_nccn(degrees, at_least, nccn):
    assert category("NCCN", degrees, at_least) == nccn


@pytest.mark.parametrize(
    "degrees, dpcg",
    [
        ({HEPATIC: 95}, ADVANCED),
        ({PORTAL: 275}, ADVANCED),
        ({SMA: 90}, AT_LEAST_BORDERLINE),
        ({PORTAL: 90}, None),
    ],
)
def test_what_one_vessel_settles_by_dpcg(degrees, dpcg):
    assert category("DPCG", degrees) == dpcg

"""The viewer in Chromium, on scans whose values tell the place."""

import itertools
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from storage.tables.accounts import Role
from storage.tables.core import Study, now
from tests.dicom_node.web.test_browser import become, chromium, press, tab  # noqa: F401
from tests.support import follow_up
from tests.support.balls import AXIAL, FIRST, GRADIENT
from tests.support.follow_up import CYST, DRIFT, TABLE, add_current, add_prior, images_of
from tests.support.site import Site

pytestmark = pytest.mark.slow
SIZES = {"1280x800": {"width": 1280, "height": 800}, "1920x1080": {"width": 1920, "height": 1080}}
READERS = itertools.count()
LISTEN = """window.heard = {};
for (const name of ["picked", "cancelled", "measured", "shown"]) {
  heard[name] = [];
  document.addEventListener(`viewer:${name}`, (event) => heard[name].push(event.detail));
}"""
# The box round what is drawn in green, in the canvas's pixels.
GREEN = """(canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const box = [[Infinity, Infinity], [-1, -1]];
  for (let n = 0; n < data.length / 4; n++) {
    if (data[4 * n + 1] - data[4 * n] < 50) continue;
    [n % width, Math.floor(n / width)].forEach((at, axis) => {
      box[0][axis] = Math.min(box[0][axis], at);
      box[1][axis] = Math.max(box[1][axis], at);
    });
  }
  return box[1][0] < 0 ? null : box;
}"""
ONE_PIXEL_HU = 11  # half a pixel along both sides of an axial slice


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        add_prior(running, "1.1", "20200101")
        add_prior(running, "1.2", "20220101", 0)
        add_prior(running, "1.3", "20240101", 10)
        add_prior(running, "1.4", "20250701", 11)
        shutil.rmtree(add_prior(running, "1.5", "20190101").spool.study_folder("1.5"))
        with running.database.write() as session:
            session.get_one(Study, "1.5").images_removed = now()
        add_current(running, "1.9", follow_up.other_phases("1.9"))
        running.add_case("2.1", images=images_of("2.1", "20260101"), pdac=follow_up.finding_tumours)
        yield running


@pytest.fixture(params=SIZES)
def page(chromium, site, request):  # noqa: F811
    with tab(chromium, site.url) as opened:
        opened.set_viewport_size(SIZES[request.param])
        opened.add_init_script(LISTEN)
        # A reader of their own, since the node keeps each reader's draft.
        become(opened, site, site.add_user(f"reader{next(READERS)}", Role.RADIOLOGIST).name)
        yield opened


class Pane:
    def __init__(self, page, prefix=""):
        self.page, self.prefix = page, prefix

    def __getattr__(self, part):
        return self.page.locator(f"#{self.prefix}{part}")

    def is_at(self, axis, mm):
        expect(self.place).to_contain_text(f"{axis} {mm:.1f} mm")

    def _drawn(self):
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def _corner(self):
        box = self.slice.bounding_box()
        return np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]])

    def screen(self, point):
        """Of a point on an axial slice that fits the pane."""
        (corner, size), extent_mm = self._corner(), np.array([37 * 1.4, 45])
        middle = AXIAL.origins[0, :2] + (18 * 1.4, 22)
        return corner + size / 2 + (np.array(point[:2]) - middle) * min(size / extent_mm)

    def drag(self, start, end):
        self.page.mouse.move(*self.screen(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.screen(end), steps=2)
        self.page.mouse.up()

    def hu_at(self, screen):
        self.page.mouse.move(*screen)
        self._drawn()
        return int(re.match(r"(-?\d+) HU", self.window.inner_text())[1])

    def hu_at_middle(self):
        corner, size = self._corner()
        return self.hu_at(corner + size / 2)

    def crosshair(self):
        self._drawn()
        box = self.slice.evaluate(GREEN)
        return None if box is None else self._corner()[0] + np.mean(box, axis=0)

    def has_measured(self, pattern):
        expect(self.slice).to_have_attribute("aria-description", re.compile(pattern))


def open_case(page, uid="1.9"):
    page.goto(f"/cases/{uid}")
    expect(page.locator("#legend")).to_contain_text("lesion 1")
    return Pane(page), Pane(page, "second-")


def heard(page, name):
    return page.evaluate(f"heard.{name}")


def tell(page, name, detail=None):
    send = "([name, detail]) => document.dispatchEvent(new CustomEvent(name, { detail }))"
    page.evaluate(send, [f"viewer:{name}", detail])


def go_to(page, point, uid="1.9"):
    tell(page, "goto", {"series_uid": f"{uid}.1", "point": list(map(float, point))})
    Pane(page).is_at("z", point[2])


def test_a_prior_opens_beside_the_study_and_stays_at_the_same_place(page):
    first, second = open_case(page)
    go_to(page, (6, -4, 4))
    press(page, "b")  # the prior that the growth rests on
    expect(second.about).to_contain_text("PRIOR 2024-01-01")
    expect(page.locator("#alignment")).to_have_text("Aligned by the lesion")
    second.is_at("z", 4 + TABLE[2] + DRIFT[2])
    assert second.hu_at_middle() - first.hu_at_middle() == pytest.approx(
        GRADIENT @ DRIFT, abs=ONE_PIXEL_HU
    )
    page.mouse.move(*second.screen((0, 0)))
    page.mouse.wheel(0, 100)
    first.is_at("z", 2)
    second.is_at("z", 2 + TABLE[2] + DRIFT[2])

    second.study.select_option("1.2")  # it has no cyst
    expect(page.locator("#alignment")).to_have_text("Aligned by the gland")
    second.is_at("z", 2 + TABLE[2])
    press(page, "v", "v")
    for pane in (first, second):
        expect(pane.about).to_contain_text("Sagittal")
    assert second.hu_at_middle() == pytest.approx(first.hu_at_middle(), abs=20)
    for control in page.locator("#viewer :is(button, select):visible").all():
        box = control.bounding_box()
        assert box["x"] + box["width"] <= page.locator("#case").bounding_box()["x"]
    press(page, "b")
    expect(second.pane).to_be_hidden()


def test_a_filed_prior_is_aligned_by_hand_and_removed_images_are_explained(page):
    first, second = open_case(page)
    go_to(page, (6, -4, 4))
    page.locator(".other-study", has_text="2020-01-01").get_by_role("button").click()
    status = page.locator("#alignment")
    expect(status).to_contain_text("Not aligned")
    second.is_at("z", 104)
    press(page, "u", "ArrowUp", "ArrowUp")
    second.is_at("z", 108)
    first.is_at("z", 4)
    press(page, "u", "ArrowDown")
    expect(status).to_have_text("Aligned by hand")
    first.is_at("z", 2)
    second.is_at("z", 106)
    page.get_by_role("button", name="Reset").click()
    second.is_at("z", 102)

    expect(page.locator(".other-study", has_text="2019")).to_contain_text("Retention has removed")
    second.study.select_option("1.5")
    expect(second.trouble).to_contain_text("Retention has removed this study's images")
    expect(second.about).to_be_empty()
    first.is_at("z", 2)


def test_two_phases_are_shown_at_the_same_patient_coordinates(page):
    first, second = open_case(page)
    go_to(page, (6, -4, 4))
    press(page, "b")
    second.study.select_option("1.9")
    expect(second.about).to_contain_text("Series")
    second.series.select_option("1.9.3")
    expect(second.about).to_contain_text("arterial")
    expect(page.locator("#alignment")).to_have_text("Aligned by patient coordinates")
    assert second.hu_at_middle() - first.hu_at_middle() == pytest.approx(100, abs=ONE_PIXEL_HU)
    first.slice.focus()
    press(page, "ArrowDown", "ArrowDown")
    for pane in (first, second):
        pane.is_at("z", 0)


def test_a_lesions_sizes_are_plotted_against_time(page):
    open_case(page)
    plot = page.locator("#earlier .plot")
    expect(plot.locator(".value")).to_have_text(["10", "11", "14"])
    boxes = [mark.bounding_box() for mark in plot.locator("circle").all()]
    x, y = (np.diff([box[side] for box in boxes]) for side in "xy")
    assert (x[0] / x[1], y[0] / y[1]) == pytest.approx((547 / 184, 1 / 3), rel=0.03)
    assert x[0] > 0 > y[0]


def test_a_click_on_a_calibre_or_an_angle_goes_to_where_it_was_measured(page):
    first, _ = open_case(page, "2.1")
    press(page, "+")  # once zoomed, the place comes to the middle
    summary, form = page.locator("#summary"), page.locator(".subject .located > :first-child")
    for link, point in (
        (summary.get_by_role("button", name="duct: 7 mm"), follow_up.DUCT),
        (summary.get_by_role("button", name="duct: 11 mm"), follow_up.BILE_DUCT),
        (summary.get_by_role("button", name="SMA, 120°"), follow_up.SMA["Solid lesion 1"]),
        (summary.get_by_role("button", name="SMA, 45°"), follow_up.SMA["Solid lesion 2"]),
        (form.filter(has_text="SMA").first, follow_up.SMA["Solid lesion 1"]),
        (form.filter(has_text="alibre"), follow_up.DUCT),
    ):
        link.click()
        first.is_at("z", point[2])
        assert first.hu_at_middle() == pytest.approx(GRADIENT @ point, abs=ONE_PIXEL_HU)
    expect(first.slice).to_be_focused()
    expect(page.locator(".subject.current h2")).to_have_text("Pancreatic duct")


def test_rulers_stay_on_their_slice_and_can_fill_a_size(page):
    first, second = open_case(page)
    go_to(page, (6, -4, 4))
    press(page, "m")
    first.drag((-10, -10), (2, 6))
    first.drag((10, -15), (10, -8))
    first.has_measured(r"20\.0 mm; 7\.0 mm$")
    press(page, "ArrowDown")
    first.has_measured("^$")
    press(page, "v", "v", "v", "ArrowUp", "m")
    first.has_measured(r"20\.0 mm; 7\.0 mm$")
    page.mouse.click(*first.screen((-4, -2)))
    first.drag((2, 6), (5, 10))
    assert heard(page, "measured") == [{"mm": mm} for mm in (20, 7, 20, 25)]
    page.locator("#ruler-offer").get_by_role("button", name="Long axis").click()
    expect(page.locator(".subject [data-measurement=long_axis_mm]")).to_have_value("25")
    press(page, "Delete")
    first.has_measured(r"Measured: 7\.0 mm$")

    press(page, "b", "0", "m")
    expect(second.about).to_contain_text("PRIOR")
    second.drag((0, 0), (9, 0))
    second.has_measured(r"9\.0 mm")
    assert len(heard(page, "measured")) == 4  # a prior's size must not fill this study's field


def test_an_roi_gives_the_mean_and_spread_of_what_it_covers(page):
    first, _ = open_case(page)
    go_to(page, (6, -4, 4))
    press(page, "r")
    first.drag((-4, -9), (4, -9))
    first.has_measured("⌀ 16 mm")
    points = AXIAL.slice_points(12)
    values = points[np.linalg.norm(points - (-4, -9, 4), axis=-1) <= 8] @ GRADIENT
    said = re.search(r"Mean (\d+) HU, SD (\d+)", first.slice.get_attribute("aria-description"))
    assert (int(said[1]), int(said[2])) == pytest.approx((values.mean(), values.std()), abs=1.5)
    assert heard(page, "measured") == []


def test_only_a_deliberate_click_moves_the_crosshair_and_each_plane_goes_through_it(page):
    first, _ = open_case(page)
    go_to(page, CYST + (0, 0, 1))
    press(page, "o")
    assert first.crosshair() is None
    page.mouse.dblclick(*first.screen((-11, 8)))
    assert first.crosshair() == pytest.approx(first.screen((-11, 8)), abs=2)
    page.mouse.click(*first.screen((15, -15)))
    press(page, "r")
    first.drag((10, 10), (14, 10))
    press(page, "r", "Delete")
    first.drag((0, 0), (5, 5))
    for axis, mm, sides in (("y", 8, "HLFR"), ("x", -11, "HPFA"), ("z", 4, "ALPR")):
        press(page, "v")
        first.is_at(axis, mm)
        expect(page.locator(".side")).to_have_text(list(sides))
        assert first.hu_at(first.crosshair()) == pytest.approx(GRADIENT @ (-11, 8, 4), abs=15)
    press(page, "x")
    page.mouse.click(*first.screen((3, -6)))
    press(page, "v")
    first.is_at("y", -6)


def test_stepping_through_series_skips_the_scout_and_names_each_phase(page):
    first, _ = open_case(page)
    expect(first.series.locator("option")).to_have_text(
        ["1: CT · analysed", "2: scout · Topogram", re.compile("3: arterial"), re.compile("^4: ")]
    )
    named = ["Series 3: arterial", "Series 4.portal", "Series 4.delayed", "Series 1"]
    for key, names in (("p", named), ("Shift+P", [*named[2::-1], named[3]])):
        for name in names:
            press(page, key)
            expect(first.about).to_contain_text(re.compile(name, re.S))


def test_the_form_can_ask_for_a_place_and_hears_what_is_on_the_screen(page):
    first, _ = open_case(page)
    assert heard(page, "shown")[-1] == {"labels": [FIRST]}
    tell(page, "pick")
    press(page, "Escape")
    page.mouse.click(*first.screen((0, 0)))
    assert (len(heard(page, "cancelled")), heard(page, "picked")) == (1, [])

    go_to(page, (0, 0, -14))
    assert heard(page, "shown")[-1] == {"labels": []}
    tell(page, "pick")
    page.mouse.click(*first.screen((-9, 12)))
    (picked,) = heard(page, "picked")
    assert picked.pop("point") == pytest.approx([-9, 12, -14], abs=0.2)
    assert picked.pop("instance_uid")
    place = {"series_uid": "1.9.1", "series_number": "1", "image_number": "4", "frame": 1}
    assert picked == place | {"frame_of_reference": "1.9.99"}

    tell(page, "marks", [{"label": "Mine", "series_uid": "1.9.1", "point": [-9, 12, -14]}])
    first.crosshair()
    assert heard(page, "shown")[-1] == {"labels": ["Mine"]}
    press(page, "ArrowUp")
    first.is_at("z", -12)
    assert heard(page, "shown")[-1] == {"labels": []}

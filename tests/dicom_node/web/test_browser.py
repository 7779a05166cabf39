"""The reading room in Chromium."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage
from sqlalchemy import delete

from dicom_node.accounts.users import make_logins
from dicom_node.series.convert import write_ct_series
from pipelines.geometry.volume import Volume
from storage.tables.accounts import Credential, Role
from tests.support import balls, cases
from tests.support.cysts import Ball, axes_of
from tests.support.peers import missing, storescu, wait_for
from tests.support.reading import sr_text
from tests.support.site import Site

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or missing("chromium on PATH (`sudo make peers`)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def tab(chromium, url):
    """Any error of a script fails the test, as does whatever the security policy blocks."""
    faults = []
    with chromium.new_context(base_url=url, viewport={"width": 1366, "height": 768}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        yield page
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def sign_what_is_shown(page):
    expect(page.locator("#preview[aria-busy=false] h2")).to_contain_text("You sign")
    press(page, "Control+Enter")


def test_two_radiologists_disagree_a_senior_decides_and_the_pacs_gets_the_signed_report(
    chromium, abdomen, orthanc, node, tmp_path
):
    hu, grid, _ = abdomen
    tumour = np.float32(Ball((24, -43, 9), (13, 11, 11))(*axes_of(grid)))
    hu = hu - 50 * ndimage.gaussian_filter(tumour, (0.6, 1.5, 1.5))
    box = (slice(8, 64), slice(40, 170), slice(100, 271))
    files = write_ct_series(
        Volume.of(hu[box], grid.crop(box)), tmp_path / "ct", "1", "O'Brien", "CT"
    )
    node.configure(routing={name: {"enabled": False} for name in ("subregion", "pcn")})
    storescu(node.start().port, files)
    uid = node.reaches("sent")["study_uid"]
    roles = {"first": Role.RADIOLOGIST, "second": Role.RADIOLOGIST, "senior": Role.SENIOR}
    passwords = make_logins(node.database, roles | {"admin": Role.ADMINISTRATOR})

    with tab(chromium, node.url) as page:

        def sign_in(name):
            page.goto("/")
            if name != "first":
                page.get_by_role("button", name="Sign out").click()
            page.get_by_label("Name").fill(name)
            page.get_by_label("Password").fill(passwords[name])
            press(page, "Enter")

        def open_the_case(name, state):
            sign_in(name)
            expect(page.get_by_role("row", name="O'Brien")).to_contain_text(state)
            press(page, "j", "Enter")
            expect(page.locator("#legend")).to_contain_text("Solid lesion 1")

        def sign(comment, fate):
            press(page, "c")
            page.keyboard.type(comment)
            sign_what_is_shown(page)
            expect(page.get_by_role("status")).to_contain_text(fate)
            expect(page.locator("#rows")).to_contain_text("Nothing waits for you")

        open_the_case("first", "first of two readings")
        press(page, "a")
        sign("Hypodense mass", "waits for a second reader")

        open_the_case("second", "second reading")
        assert "Hypodense" not in page.content()
        press(page, "n")
        sign("Focal fat", "goes to a senior")

        open_the_case("senior", "disagreement")
        expect(page.locator("#readings")).to_contain_text(re.compile("Hypodense.*Focal fat", re.S))
        page.get_by_label("Long axis").fill("41")
        press(page, "Enter", "d", "n", "e", "Enter")
        sign("Größer als gemessen", "closed: surgical referral")

        def verified():
            return [d for d in orthanc.results() if d.get("VerificationFlag") == "VERIFIED"]

        node.reaches("sent")
        (report,) = wait_for(verified)
        assert [o.VerifyingObserverName for o in report.VerifyingObserverSequence] == ["senior^"]
        for words in ("neuroendocrine", "Long axis is 41 mm", "Größer als gemessen"):
            assert words in sr_text(report)

        sign_in("admin")
        page.get_by_role("link", name="Studies", exact=True).click()
        page.get_by_label("Patient name or ID").fill("o'brien")
        page.get_by_role("button", name="Search").click()
        page.get_by_role("link", name="O'Brien").click()
        expect(page.locator(".timeline h2")).to_contain_text(
            ["Received from ORTHANC", "Analysed: version 1", "Triaged: solid", "Reading by first"]
            + ["Reading by second", "Arbitration by senior", "The signed report sent to pacs"]
        )
        page.get_by_role("link", name="Who opened it").click()
        assert uid in page.url
        for name in roles:
            for action in ("view case", "view images", "sign reading"):
                row = page.get_by_role("row").filter(has_text=name).filter(has_text=action)
                expect(row.first).to_be_visible()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        yield running


def become(page, site, name):
    cookies = site.cookie(name).items()
    page.context.add_cookies([{"name": k, "value": v, "url": site.url} for k, v in cookies])


@pytest.fixture
def page(chromium, site):
    with tab(chromium, site.url) as opened:
        become(opened, site, "radiologist")
        yield opened


# The width and height of what has the outlines' colour, and its middle, in the canvas's pixels.
OUTLINED = """canvas => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const xs = [], ys = [];
  for (let n = 0; n < data.length / 4; n++) {
    if (data[4 * n + 2] - data[4 * n] > 90) xs.push(n % width), ys.push(Math.floor(n / width));
  }
  return [xs, ys].map((all) => [Math.min(...all), Math.max(...all)]);
}"""


def test_the_viewer_opens_on_the_lesion_at_true_aspect_and_follows_it_through_the_planes(
    site, page
):
    balls.add_mr_case(site, "1.1")
    page.goto("/cases/1.1")
    canvas, place, legend = (page.locator(name) for name in ("canvas", "#place", "#legend"))
    expect(legend).to_have_text(balls.FIRST)
    expect(page.locator(".side")).to_have_text(list("ALPR"))
    (left, right), (top, bottom) = canvas.evaluate(OUTLINED)
    frame = canvas.bounding_box()
    assert (right - left) / (bottom - top) == pytest.approx(1, abs=0.12)  # the pixels are 1.4 to 1
    assert left + right > frame["width"] and top + bottom < frame["height"]  # left and in front

    press(page, "m")
    page.mouse.move(frame["x"] + left, frame["y"] + (top + bottom) / 2)
    page.mouse.down()
    page.mouse.move(frame["x"] + right, frame["y"] + (top + bottom) / 2)
    page.mouse.up()
    expect(canvas).to_have_attribute("aria-description", re.compile(r"Measured: 1[345]\.\d mm"))

    number = int(place.inner_text().split()[0])
    page.mouse.wheel(0, 100)
    expect(place).to_contain_text(f"{number + 1} of 20")
    press(page, "ArrowUp", "ArrowUp")
    expect(place).to_contain_text(f"{number - 1} of 20")
    press(page, "v")
    expect(page.locator(".side")).to_have_text(list("HLFR"))
    expect(legend).to_have_text(balls.FIRST)
    expect(page.locator("#caution")).to_contain_text("from series 2, not registered")
    press(page, "o")
    expect(legend).to_be_empty()

    press(page, "o", "a")  # the second cyst is outlined on the coronal series alone
    expect(page.locator("#about")).to_contain_text(re.compile("Series 2.*Coronal 3 mm", re.S))
    expect(legend).to_have_text(balls.SECOND)
    expect(page.locator("#caution")).to_be_empty()


def test_a_comment_outlasts_a_refusal_a_timeout_and_anothers_closing_the_case(site, page):
    node = site.add_case("2.1", pcn=[cases.cyst("precancerous")])
    shutil.rmtree(node.spool.study_folder("2.1"))
    page.goto("/cases/2.1")
    expect(page.locator("#trouble")).to_contain_text("no longer on the node")
    comment, refusal, size = (page.locator("#comment"), page.locator("#refusal"), "Long axis")
    press(page, "a")
    page.get_by_label(size).first.fill("900")
    comment.fill("A long thought")
    expect(page.locator("#preview")).to_contain_text("between 0 and 500")

    page.get_by_label(size).first.fill("16,0")
    expect(page.locator("#preview")).to_contain_text("16 mm, not 15")
    with site.database.write() as session:
        session.execute(delete(Credential))
    press(page, "Control+Enter")
    refusal.get_by_role("link", name="Sign in again").click()
    expect(page).to_have_url(re.compile("/login"))
    become(page, site, "radiologist")
    page.goto("/cases/2.1")
    expect(comment).to_have_value("A long thought")
    expect(page.locator(".diagnosis")).to_have_value("agree")
    expect(page.get_by_label(size).first).to_have_value("16,0")

    assert node.read(cases.ANN, "agree") == "closed"
    sign_what_is_shown(page)
    expect(refusal).to_contain_text("The case is closed")
    page.reload()
    expect(page.locator("#unsent")).to_contain_text("A long thought")


def test_a_flagged_study_reaches_the_worklist_unasked_and_signing_opens_the_next_case(site, page):
    site.add_case("3.1", {"PatientName": "Routine^Study"})
    urgent = site.add_case("3.2", {"PatientName": "Urgent^Study"}, pcn=[cases.cyst("malignant")])
    other = page.context.new_page()
    other.clock.install()
    other.goto("/worklist?search=routine")
    page.goto("/cases/3.1")
    page.get_by_label("Comment").fill("In the tail")
    page.get_by_role("button", name="Flag for reading").click()
    expect(page.locator(".sheet")).to_contain_text("Flagged by radiologist: In the tail")
    expect(other.locator("#rows")).to_contain_text("Nothing in this list")
    other.clock.fast_forward(10_000)
    expect(other.locator("#rows")).to_contain_text("Routine, Study")

    page.get_by_label("Verdict on Pancreas").select_option("IPMN, precancerous")
    expect(page.locator("#preview")).to_contain_text("Found in reading")
    page.get_by_role("button", name="Sign Ctrl").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Urgent, Study")
    expect(page.locator("#comment")).to_be_empty()
    page.get_by_text(re.compile(r"\d+ absent")).click()
    page.locator("[data-criterion=thick_wall]").select_option("present")
    expect(page.locator("#legend")).to_contain_text(cases.CYST)
    press(page, "Escape", "a")
    sign_what_is_shown(page)
    expect(page).not_to_have_url(re.compile("3.2$"))
    (reading,) = urgent.view(cases.Reader("radiologist")).readings
    assert reading.verdicts[cases.CYST].in_full == "IPMN, malignant, thick_wall present"

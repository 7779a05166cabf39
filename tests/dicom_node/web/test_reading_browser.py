"""Reading and signing in Chromium, on a laptop's screen and a workstation's."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from dicom_node.accounts.users import make_logins
from storage.tables.accounts import Role
from tests.dicom_node.web.test_browser import (  # noqa: F401
    become,
    chromium,
    press,
    sign_what_is_shown,
    tab,
)
from tests.support import balls, cases
from tests.support.cases import ANN, BOB, CYST, SOLID, Reader, cyst, solid, verdict
from tests.support.peers import wait_for
from tests.support.reading import sr_text
from tests.support.signed import groups_of, observers_of
from tests.support.site import Site

pytestmark = pytest.mark.slow
SIZES = {"1280x800": {"width": 1280, "height": 800}, "1920x1080": {"width": 1920, "height": 1080}}
NUMBERS, ME, ADDED = itertools.count(1), Reader("radiologist"), "Added lesion 1"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        yield running


@pytest.fixture(params=SIZES)
def page(chromium, site, request):  # noqa: F811
    with tab(chromium, site.url) as opened, cases.undrawn():
        opened.set_viewport_size(SIZES[request.param])
        become(opened, site, "radiologist")
        yield opened


def new_case(site, **found):
    uid = f"7.{next(NUMBERS)}"
    return site.add_case(uid, images=balls.scan_of(balls.AXIAL, uid), **found)


def open_case(page, node):
    page.goto(f"/cases/{node.uid}")
    expect(page.locator("#place")).to_contain_text("of 20")


def size_of(page, label=SOLID):
    return page.locator(f".subject[data-label='{label}']").get_by_label("Long axis").first


def sign(page, fate):
    sign_what_is_shown(page)
    expect(page.locator("#notice")).to_contain_text(fate)


def add_lesion(page, across, mm, label=ADDED):
    """`across` is the share of the image's width at which it is marked."""
    canvas = page.locator("#slice")
    box = canvas.bounding_box()
    press(page, "Escape", "l")
    canvas.click(position={"x": across * box["width"], "y": 0.6 * box["height"]})
    page.get_by_label(f"Verdict on {label}").select_option("solid tumour")
    size_of(page, label).fill(str(mm))


def sized(mm, words="agree", **more):
    return verdict(words, measurements={"long_axis_mm": mm}, **more)


def test_an_ordinary_case_takes_two_keys_and_shows_its_report_first(site, page):
    node = new_case(site, pcn=[cyst("precancerous")])
    page.route("**/preview", lambda route: route.abort())
    open_case(page, node)
    expect(page.locator("#preview h2")).to_have_text("If you agree: follow-up")
    for part in ("#preview h2", "#report p >> nth=0", "#sign", ".verdict"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    press(page, "a", "Control+Enter")
    expect(page.locator("#notice")).to_contain_text("closed: follow-up")


def test_lesions_added_beside_a_finding_at_other_places_go_to_the_senior_with_both(site, page):
    node = new_case(site, pdac=[solid()])
    for name, across, fate in (("radiologist", 0.35, "second reader"), ("other", 0.65, "a senior")):
        become(page, site, site.add_user(f"{name}{node.uid}", "radiologist").name)
        open_case(page, node)
        expect(page.locator(".added")).to_have_count(0)
        press(page, "a")
        add_lesion(page, across, 8)
        sign(page, fate)

    become(page, site, "senior")
    open_case(page, node)
    expect(page.locator(".added")).to_have_count(2)
    press(page, "a")
    page.get_by_role("button", name="Remove").first.click()
    page.get_by_role("button", name="Show").last.click()
    expect(page.locator("#preview")).to_contain_text(f"Complete {ADDED}")
    page.get_by_label(f"Verdict on {ADDED}").select_option("solid tumour")
    box = page.locator("#slice").bounding_box()
    press(page, "m")
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.4 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.7 * box["height"])
    page.mouse.up()
    page.locator("#ruler-offer").get_by_role("button", name="Long axis").click()
    mm = int(size_of(page, ADDED).input_value())
    sign(page, "closed")
    _, second, senior = (reading.verdicts[ADDED] for reading in node.view().readings)
    assert senior.place == second.place and 8 < senior.measurements["long_axis_mm"] == mm


def test_a_report_that_is_not_on_the_screen_is_not_signed(site, page):
    node, held = new_case(site, pdac=[solid()]), []
    open_case(page, node)
    page.route("**/preview", lambda route: held.append(route))
    press(page, "n", "Control+Enter")
    expect(page.locator("#hint")).to_contain_text("Nothing is signed yet")
    assert node.view(ME).readings == []
    page.unroute("**/preview")
    expect(page.locator("#preview h2")).to_have_text("You sign: no lesion")
    sign(page, "second reader")


def test_the_senior_starts_from_the_corrections_and_is_stopped_by_a_changed_reading(site, page):
    node = new_case(site, pcn=[cyst("malignant")])
    node.read(ANN, sized(27, criteria={"thick_wall": "present"}))
    node.read(BOB, sized(27, "SCN", criteria={"thick_wall": "present"}))
    become(page, site, "senior")
    open_case(page, node)
    expect(size_of(page, CYST)).to_have_value("27")
    expect(page.locator("[data-criterion=thick_wall]")).to_have_value("present")
    press(page, "a")
    page.locator("#comment").fill("As Ann says")

    node.read(BOB, sized(21, "SCN"), "correction")
    expect(page.locator("#outdated")).to_contain_text("A reading has come or changed")
    sign_what_is_shown(page)
    expect(page.locator("#refusal")).to_contain_text("has come or changed")
    page.get_by_role("link", name="Open the case again").click()
    expect(size_of(page, CYST)).to_have_value("")
    expect(page.locator("#comment")).to_have_value("As Ann says")
    expect(page.locator("#preview")).to_contain_text(f"Complete {CYST}")
    assert node.view().listed.state == "arbitration"


def test_an_impossible_value_is_queried_before_it_is_recorded(site, page):
    node = new_case(site, pdac=[solid()])
    open_case(page, node)
    press(page, "a")
    for mm in ("242", "243"):  # a confirmation is of one value
        size_of(page).fill(mm)
        expect(page.locator("#queries")).to_contain_text(f"Long axis is {mm} mm")
        sign_what_is_shown(page)
        expect(page.locator("#hint")).to_contain_text("Correct the values above, or confirm")
        assert node.view(ME).readings == []
        page.get_by_label("These values are right").check()
    sign(page, "second reader")


def test_a_refused_value_stays_and_has_the_cause_beside_it(site, page):
    open_case(page, new_case(site, pdac=[solid()]))
    size_of(page).fill("900")
    expect(page.locator(".subject .fault")).to_contain_text("between 0 and 500 mm")
    expect(size_of(page)).to_have_value("900")
    size_of(page).fill("19")
    expect(page.locator(".subject .fault")).to_have_count(0)


def test_a_reader_is_told_when_no_senior_is_left(site, page):
    node = new_case(site, pdac=[solid()])
    node.read(ANN, "no lesion")
    become(page, site, "senior")
    open_case(page, node)
    expect(page.locator("#notices")).to_contain_text("You are the last senior")
    press(page, "a")
    sign(page, "goes to a senior")
    page.locator("#banner").get_by_role("link", name="no senior is left").click()
    expect(page).to_have_url(re.compile(f"{node.uid}$"))
    expect(page.locator("#notices")).to_contain_text("No senior is left")


def test_shortcuts_change_no_answer_unseen(site, page):
    open_case(page, new_case(site, pdac=[solid()]))
    diagnosis, size = page.get_by_label(f"Verdict on {SOLID}"), size_of(page)
    press(page, "PageUp")
    expect(page.locator("#legend")).to_be_empty()
    press(page, "n", "a", "d", "s")
    expect(page.locator("#hint")).to_contain_text(f"{SOLID} is not on the screen")
    expect(diagnosis).to_have_value("")
    press(page, "f")
    expect(page.locator("#legend")).to_contain_text(SOLID)
    press(page, "d", "o", "Enter")
    expect(diagnosis).to_have_value("other")

    for key in ("ArrowDown", "ArrowUp", "PageUp", "n", "a", "p", "m"):
        diagnosis.focus()  # as a click leaves it
        press(page, key)
        expect(diagnosis).to_have_value("other")
    size.fill("24")
    press(page, "n")
    size.fill("25")
    page.locator("#slice").hover()
    press(page, "2")
    expect(page.locator("#window")).to_contain_text("W 220")
    expect(size).to_have_value("25")
    size.click()
    page.locator("#slice").hover()
    press(page, "1")
    expect(size).to_have_value("25")
    expect(diagnosis).to_have_value("other")


def test_a_draft_survives_and_an_old_tab_overwrites_nothing(site, page):
    node = new_case(site, pdac=[solid()])
    node.read(ME, "agree")
    page.goto("/worklist")
    open_case(page, node)
    size_of(page).fill("21")
    add_lesion(page, 0.4, 9)
    page.locator("#comment").fill("Half a thought")

    def has_the_draft(each, mm="21"):
        expect(each.locator("#comment")).to_have_value("Half a thought")
        expect(size_of(each)).to_have_value(mm)
        expect(size_of(each, ADDED)).to_have_value("9")

    page.go_back()
    page.go_forward()
    has_the_draft(page)
    second = page.context.new_page()
    open_case(second, node)
    has_the_draft(second)
    size_of(second).fill("22")
    has_the_draft(page, "22")

    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(re.compile("/login"))
    become(page, site, "senior")
    open_case(page, node)
    assert "Half a thought" not in page.content()
    become(page, site, "radiologist")
    for each in (page, second):
        open_case(each, node)
        has_the_draft(each, "22")

    sign(second, "second reader")
    expect(page.locator("#outdated")).to_contain_text("A reading has come or changed")
    size_of(page).fill("30")
    sign_what_is_shown(page)
    expect(page.locator("#refusal")).to_contain_text("has come or changed")
    assert node.view(ME).readings[-1].verdicts[SOLID].measurements == {"long_axis_mm": 22}
    open_case(second, node)
    with second.expect_response("**/draft"):
        size_of(second).fill("19")
    with page.expect_response("**/draft"):
        size_of(page).fill("31")
    for each in (second, page):
        each.reload()
        has_the_draft(each, "19")

    node.analyse(pdac=[solid()], long_axis_mm=30)
    expect(page.locator("#outdated")).to_contain_text("Version 2 of the results has come")
    expect(page.locator("#outdated")).to_be_in_viewport()


@pytest.mark.parametrize("size", SIZES)
def test_what_two_readers_saw_is_in_the_pacs_after_a_restart(chromium, orthanc, node, size):  # noqa: F811
    made = {}
    for uid, found in (("8.1", {}), ("8.2", {"pdac": [solid()]})):
        images = balls.scan_of(balls.AXIAL, uid, PatientID=uid)
        with cases.undrawn():
            made[uid] = cases.Site(node.folder, [orthanc.as_peer()], images=images).analyse(**found)
    orthanc.stop()
    node.configure()
    passwords = make_logins(node.start().database, dict.fromkeys(("ann", "bob"), Role.RADIOLOGIST))
    with tab(chromium, node.url) as page:
        page.set_viewport_size(SIZES[size])
        for name, across, mm, fate in (("ann", 0.4, 26, "second"), ("bob", 0.42, 27, "closed")):
            page.context.clear_cookies()
            page.goto("/login")
            page.get_by_label("Name").fill(name)
            page.get_by_label("Password").fill(passwords[name])
            press(page, "Enter")
            expect(page).to_have_url(re.compile("/worklist"))

            open_case(page, made["8.1"])
            expect(page.locator(".added")).to_have_count(0)
            if name == "bob":
                press(page, "n")
            add_lesion(page, across, 12)
            page.get_by_label("Part of the gland").select_option("head")
            expect(page.locator("#report")).to_contain_text("12 mm lesion in the pancreatic head")
            sign(page, fate)

            open_case(page, made["8.2"])
            size_of(page).fill(str(mm))
            page.get_by_label(f"Verdict on {SOLID}").select_option("other")
            expect(page.locator("#preview h2")).to_have_text("You sign: URGENT, surgical referral")
            page.get_by_label("Outcome", exact=True).select_option("specialist review")
            page.get_by_label("Reason").fill("autoimmune pancreatitis")
            expect(page.locator("#preview h2")).to_have_text("You sign: specialist review")
            sign(page, fate)
        page.goto("/worklist")
        expect(page.locator("#banner")).to_contain_text("signed report has not reached pacs")

    node.kill()
    orthanc.start()
    node.start()

    def signed():
        reports = [each for each in orthanc.results() if each.get("VerificationFlag") == "VERIFIED"]
        return len(reports) == 2 and sorted(reports, key=lambda each: each.StudyInstanceUID)

    added, chosen = wait_for(signed)
    assert "12 mm lesion in the pancreatic head: solid tumour (series 1, image" in sr_text(added)
    assert observers_of(added) == {ADDED: {"Long axis": ["ann^", "bob^"]}}
    assert "27 mm, not 15 (by bob; ann read 26 mm, and the larger is" in sr_text(chosen)
    assert "ann: autoimmune pancreatitis" in sr_text(chosen)
    assert groups_of(chosen)[SOLID]["Outcome"] == "specialist review"
    assert "URGENT" in added.SeriesDescription and "URGENT" not in chosen.SeriesDescription

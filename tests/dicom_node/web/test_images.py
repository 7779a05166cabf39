"""The case page's images: each pixel and outline in its true place, and what may be missing."""

import itertools
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dicom_node.web.viewer import slices
from dicom_node.web.viewer.planes import orientation_letters
from dicom_node.web.viewer.slices import StackPixels
from pipelines.geometry.volume import Grid
from tests.support import balls
from tests.support.balls import AXIAL, CENTRES, FIRST, GRADIENT, RADIUS_MM, SECOND, Looking, scan_of
from tests.support.cases import ANN, BOB, no_key_images  # noqa: F401
from tests.support.clinic import Clinic
from tests.support.follow_up import add_current, add_prior, images_of
from tests.support.images import enhanced, garbled, image, stacks_of
from tests.support.site import Site

pytestmark = pytest.mark.usefixtures("no_key_images")
SIDES = {"axial": "ALPR", "coronal": "HLFR", "sagittal": "HPFA"}
STORED = [  # the 48 ways to lay slices, rows and columns along the patient's axes
    np.eye(3)[list(order)] * np.array(signs)[:, None]
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
CYSTS = {"pcn": balls.outlining("cystic")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        yield running


@pytest.fixture
def browser(site):
    return site.browser("radiologist")


@settings(max_examples=40)
@given(
    st.sampled_from(STORED),
    st.tuples(*[st.sampled_from([0, 0, -14, 20])] * 3),
    st.sampled_from([0, 0.3]),
    st.lists(st.sampled_from([2.0, 2.5, 3.0]), min_size=6, max_size=6),
)
def test_each_view_is_upright_and_true_however_the_stack_is_stored(
    tmp_path_factory, axes, degrees, shear, steps_mm
):
    onward, down, right = Rotation.from_euler("xyz", degrees, degrees=True).apply(axes)
    origins = np.cumsum([0, *steps_mm])[:, None] * (onward + shear * down) - 9
    folder = tmp_path_factory.mktemp("stack")
    (stored,) = stacks_of(scan_of(Grid(origins, 1.1 * down, 0.7 * right, 13, 18), "1.2.3"), folder)
    stack = StackPixels.of(stored)
    assert stack.views.keys() == SIDES.keys()
    for plane, view in stack.views.items():
        sides = (-view.row_step, view.column_step, view.row_step, -view.column_step)
        assert "".join(orientation_letters(side)[0] for side in sides) == SIDES[plane]
        index = view.shape[0] // 2
        values, points = stack.values(plane, index, folder), view.slice_points(index)
        places, last = stored.grid.indices(points), np.array(stored.grid.shape) - 1
        # A reformat interpolates along the screen, so near the rim it draws on what lies beyond.
        rim = (0, 3, 3) if plane != stack.plane and (any(degrees) or shear) else 0
        within = ((places > np.subtract(rim, 1e-3)) & (places < last - rim + 1e-3)).all(axis=-1)
        assert within.sum() > 15
        assert values[within] == pytest.approx(points[within] @ GRADIENT, abs=0.6)
        assert np.isnan(values[((places < -2.5) | (places > last + 2.5)).any(axis=-1)]).all()


def test_an_oblique_side_has_two_letters():
    assert [orientation_letters(np.array(v)) for v in [(1, 0.5, 0), (-0.1, 0, -1)]] == ["LP", "F"]


def lies_on_its_ball(looking, plane, label, within_mm):
    grid = looking.grid(plane)
    (outline,) = (each for each in looking.stack["outlines"] if each["label"] == label)
    assert np.linalg.norm(outline["centre"] - CENTRES[label]) < RADIUS_MM / 2
    index = round(grid.indices(CENTRES[label])[0])
    points = looking.cut(plane, index)[1][label]
    assert np.linalg.norm(points - CENTRES[label], axis=1) == pytest.approx(
        RADIUS_MM, abs=within_mm
    )
    assert np.ptp(points[:, int(plane == "sagittal")]) == pytest.approx(2 * RADIUS_MM, abs=2)
    assert label not in looking.cut(plane, 0)[1]


TILT = Rotation.from_euler("x", 12, degrees=True)
UNEVEN = np.cumsum([0, *[2, 2.6] * 9])[:, None] * (0, 0, 1) + AXIAL.origins[0] - (0, 0, 4)
FORMS = {
    "plain": AXIAL,
    "enhanced": AXIAL,
    "tilted and uneven": replace(AXIAL, origins=UNEVEN, row_step=TILT.apply(AXIAL.row_step)),
    "prone": Grid(AXIAL.origins * (-1, -1, 1), -AXIAL.row_step, -AXIAL.column_step, 45, 37),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_outlines_that_went_to_the_pacs_lie_on_the_lesions(site, browser, form):
    uid = f"1.{list(FORMS).index(form)}"
    images = scan_of(FORMS[form], uid)
    site.add_case(uid, images=[enhanced(images)] if form == "enhanced" else images, **CYSTS)
    looking = Looking(browser, uid)
    assert looking.stack["numbers"][0] == str(len(images))  # the head comes first
    assert {(o["colour"], o["own"]) for o in looking.stack["outlines"]} == {("#46dcff", True)}
    for plane, label in itertools.product(SIDES, CENTRES):
        lies_on_its_ball(looking, plane, label, within_mm=1.6)
    values, _ = looking.cut("axial", 3)
    assert values == pytest.approx(looking.grid("axial").slice_points(3) @ GRADIENT, abs=0.6)


def test_mr_has_outlines_of_its_own_in_each_plane(site, browser):
    balls.add_mr_case(site, "2.1")
    axial, coronal = (Looking(browser, "2.1", number) for number in (1, 2))
    owned = [{o["label"]: o["own"] for o in each.stack["outlines"]} for each in (axial, coronal)]
    assert owned == [{FIRST: True, SECOND: False}, {FIRST: True, SECOND: True}]
    assert (axial.series["elsewhere"], coronal.series["elsewhere"]) == ({SECOND: "2.1.2"}, {})
    assert (coronal.stack["plane"], coronal.stack["modality"]) == ("coronal", "MR")
    for looking, plane in itertools.product((axial, coronal), ("axial", "coronal")):
        lies_on_its_ball(looking, plane, SECOND, within_mm=2)


def test_a_signed_seg_adds_no_outline(site, browser):
    node = site.add_case("2.3", images=scan_of(AXIAL, "2.3"), **CYSTS)
    for reader in (ANN, BOB):
        node.read(reader, {FIRST: "no lesion", SECOND: "SCN"})
    assert "verified-1-seg.dcm" in node.files()
    assert [each["label"] for each in Looking(browser, "2.3").stack["outlines"]] == [FIRST, SECOND]


def test_another_phase_borrows_outlines_only_within_one_frame_of_reference(site, browser):
    thick = replace(AXIAL, origins=AXIAL.origins[::2])
    others = scan_of(thick, "2.2", 2) + scan_of(thick, "2.2", 3, FrameOfReferenceUID="9")
    site.add_case("2.2", images=scan_of(AXIAL, "2.2") + others, **CYSTS)
    borrowed = Looking(browser, "2.2", 2).stack["outlines"]
    assert [(o["own"], o["source"]) for o in borrowed] == [(False, "series 1")] * 2
    assert Looking(browser, "2.2", 3).stack["outlines"] == []


def test_missing_and_damaged_slices_are_blank_and_never_made_up(site, browser):
    images = scan_of(AXIAL, "3.1", 2)
    garbled(images[4])
    del images[11:14]
    site.add_case("3.1", images=scan_of(AXIAL, "3.1") + images, **CYSTS)
    looking = Looking(browser, "3.1", 2)
    assert looking.stack["missing_slices"] == 3
    assert "cannot be decoded" in looking.ask("axial", looking.stack["numbers"].index("5")).text
    blank = np.isnan(looking.cut("coronal", 20)[0]).all(axis=1)
    z_mm = looking.grid("coronal").slice_points(20)[:, 0, 2]
    assert {-12, 2, 4, 6} <= set(z_mm[blank]) <= {*range(-14, -9), *range(2, 7)}


def test_changed_or_removed_images_are_reported_and_the_case_can_still_be_signed(site, browser):
    node = site.add_case("3.2", images=scan_of(AXIAL, "3.2"), **CYSTS)
    looking, folder = Looking(browser, "3.2"), node.spool.study_folder("3.2")
    assert [looking.ask(*place).status_code for place in [("axial", -1), ("x", 0)]] == [404, 404]
    assert browser.get(looking.path, params={"version": 2}).status_code == 404
    next(folder.iterdir()).unlink()
    assert "images have changed" in looking.ask("axial", 0).text
    assert Looking(browser, "3.2").series["lacking"] == 1

    shutil.rmtree(folder)
    assert "no longer on the node" in browser.get(looking.path, params={"version": 1}).text
    assert FIRST in browser.get("/cases/3.2").raise_for_status().text
    said = {"version": 1, "role": "reading"}
    said["verdicts"] = dict.fromkeys(CENTRES, {"diagnosis": "SCN"})
    for name in ("radiologist", "senior"):
        answer = site.program(name).post("/api/v1/cases/3.2/readings", json=said)
    assert answer.json()["state"] == "closed"


def test_no_image_is_shown_once_another_patients_have_come_under_the_study(site, browser):
    node = site.add_case("3.3", images=scan_of(AXIAL, "3.3"), **CYSTS)
    looking = Looking(browser, "3.3")
    node.receive(scan_of(AXIAL, "3.3", 2, PatientID="P2")[:2])
    assert "several patients" in browser.get(looking.path, params={"version": 1}).text
    assert "another patient" in browser.get("/cases/3.3").text


def test_a_prior_opens_only_through_a_case_of_its_patient_and_is_audited(site, browser):
    add_prior(site, "4.1", "20200101")
    add_prior(site, "4.2", "20240101", 10)
    add_prior(site, "4.3", "20240101", PatientName="Other^Person")
    add_current(site, "4.9")

    def status(path, version=0):
        return browser.get(f"/cases/{path}", params={"version": version}).status_code

    assert status("4.9/priors/4.1/series/4.1.1") == status("4.9/priors/4.2/series", 1) == 200
    assert status("4.9/priors/4.3/series/4.3.1") == status("4.9/priors/7/series") == 403
    trail = [(each["study_uid"], each["outcome"]) for each in site.audit(limit=4)]
    assert trail == [("7", "refused"), ("4.3", "refused"), ("4.2", "done"), ("4.1", "done")]
    assert status("4.2/series/4.2.1", 1) == status("4.2/priors/4.1/series") == 404  # no case
    assert status("4.9/priors/4.1/series", 1) == 404

    listed = site.program("senior").get("/api/v1/cases/4.9").json()["earlier"]["studies"]
    matched = {FIRST: {"label": FIRST, "long_axis_mm": 10}}
    assert [(each["version"], each["matches"]) for each in listed] == [(1, matched), (0, {})]


def test_a_prior_that_the_node_filed_by_its_date_opens(site, browser):
    clinic = Clinic(site.settings.data_dir, priors={"file_older_than_days": 30})
    clinic.spool_images(images_of("5.1", "20200101"))
    for _ in range(2):
        clinic.intake.catch_up()
    add_current(site, "5.9")
    assert clinic.study("5.1").runs == 0
    listed = browser.get("/cases/5.9/priors/5.1/series", params={"version": 0}).json()
    assert [(row["uid"], row["tags"]["is_stack"]) for row in listed["series"]] == [("5.1.1", True)]


def test_a_long_series_is_reformatted_without_holding_it_in_memory(tmp_path, monkeypatch):
    (stack,) = stacks_of(
        [image(z, pixels=np.full((256, 256), z, np.int16)) for z in (0, 1)], tmp_path
    )
    lifted = [replace(stack.frames[z % 2], position=np.array([0, 0, z])) for z in range(300)]
    long = StackPixels.of(replace(stack, frames=lifted))
    tracemalloc.start()
    try:
        values = long.values("coronal", 100, tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values[:, 9] == pytest.approx([1, 0] * 150)
    assert peak_bytes < 300 * 256 * 256 * 2 / 4
    assert len(list(tmp_path.iterdir())) == 2  # the copy has no name, so it cannot be left behind

    monkeypatch.setattr(slices, "MIN_FREE_GB", 1e9)
    with pytest.raises(slices.InputError, match="too full"):
        StackPixels.of(stack).values("coronal", 0, tmp_path)

"""Stacks are spared by their position, but never the one that holds the whole gland."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dicom_node.analysis.pipeline_run import StudyContext
from dicom_node.analysis.study_analysis import analyse
from dicom_node.analysis.survey import NEARLY_ALL, Survey
from dicom_node.config.settings import Settings
from dicom_node.series.frames import frames_of
from dicom_node.series.stacks import Stack, build_stacks
from dicom_node.series.study import read_study
from pipelines.context import Scan
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Mask, Volume
from pipelines.gland.model import Gland
from tests.support.images import edited, image

SIDE = np.zeros((16, 16), np.int16)


def stack_over(low, high, pixel_mm=8, **tags):
    """Only its ends and its step matter, so all its frames share one header."""
    header = image(0, pixels=SIDE, PixelSpacing=[pixel_mm] * 2, **tags)
    (frame,) = frames_of(Path("image.dcm"), header)
    places = (frame.position + (0, 0, z) for z in np.arange(low, high + 1, 5))
    return Stack([replace(frame, position=place) for place in places])


def scan_of(stack, gland_mm, phase="portal", confidence=0.95, doubt=None, padded=False):
    """As by a model that finds whatever lies in the stack of a gland between these heights."""
    grid = stack.grid
    voxels = np.zeros(grid.shape, bool)
    voxels[(grid.offsets_mm >= gland_mm[0]) & (grid.offsets_mm <= gland_mm[1]), 6:9, 5:10] = True
    hu = np.random.default_rng(0).normal(40, 10, grid.shape)
    hu[..., : 5 * padded] = -2000
    scan = Scan(Volume.of(hu, grid), SimpleNamespace(validated_phases=()), tagged_doubt=doubt)
    scan.gland, scan.phase = NotAssessed("none", ("model",)), SimpleNamespace(name=phase)
    if voxels.any():
        scan.gland = Gland(Mask.of(voxels, grid), False, 0, confidence, None, None, grid)
    return scan


def examined(survey, stack, gland_mm, **how):
    survey.note(stack, scan_of(stack, gland_mm, **how))
    return survey


@pytest.mark.parametrize("seed", range(20))
def test_no_slab_breath_or_false_sighting_rules_out_a_stack_with_the_whole_gland(seed):
    rng, survey = np.random.default_rng(seed), Survey()
    gland = np.array([0, rng.uniform(50, 110)])
    whole = stack_over(-rng.uniform(20, 60), gland[1] + rng.uniform(20, 60))
    for low in rng.uniform(-120, 120, 8):
        breath = rng.uniform(-25, 25)
        examined(survey, stack_over(low, low + rng.uniform(30, 150)), gland + breath)
        assert survey.may_hold(whole, NEARLY_ALL)
    examined(survey, stack_over(-20, 40), gland)
    assert examined(survey, stack_over(-400, -250), (-350, -300)).may_hold(whole, NEARLY_ALL)


@pytest.mark.parametrize(
    "low, high, tags, may",
    [
        (100, 400, {}, False),  # a chest
        (10, 60, {}, False),  # too short, at any breath
        (25, 300, {}, True),
        (100, 400, {"FrameOfReferenceUID": "1.2.8"}, True),
    ],
)
def test_a_sighting_rules_out_stacks_of_its_own_frame_of_reference(low, high, tags, may):
    survey = examined(Survey(), stack_over(-100, 200), (0, 80))
    assert survey.may_hold(stack_over(low, high, **tags), NEARLY_ALL) == may


@pytest.mark.parametrize(
    "tags, how",
    [({"FrameOfReferenceUID": None}, {}), ({}, {"confidence": 0.7}), ({}, {"doubt": "sharp"})],
)
def test_an_unsure_sighting_rules_out_nothing(tags, how):
    survey = examined(Survey(), stack_over(-100, 200, **tags), (0, 80), **how)
    assert survey.may_hold(stack_over(100, 400, **tags), NEARLY_ALL)


@pytest.mark.parametrize(
    "how, pixel_mm, left_mm",
    [
        ({}, 8, 20),
        ({"phase": "unenhanced"}, 8, 50),
        ({"phase": "delayed"}, 8, 50),
        ({"doubt": "sharp"}, 8, 50),
        ({"padded": True}, 8, 50),
        ({}, 20, 50),
    ],
)
def test_only_a_fit_image_with_as_wide_a_field_has_searched_a_part(how, pixel_mm, left_mm):
    survey = examined(Survey(), stack_over(0, 50), (0, 80), **how)
    assert survey.unsearched_mm(stack_over(20, 70, pixel_mm)) == left_mm


def test_missing_slices_have_not_been_searched():
    holed = Stack(stack_over(-100, 20).frames + stack_over(50, 200).frames)
    assert examined(Survey(), holed, (0, 80)).unsearched_mm(stack_over(20, 50)) == 30


def test_a_sighting_in_a_poorer_phase_does_not_displace_a_stack_that_lies_elsewhere():
    """The sighting may be false, or the patient have moved within one frame of reference."""
    delayed, portal = stack_over(-400, -200), stack_over(-100, 200)
    scans = {delayed: scan_of(delayed, (-340, -270), "delayed"), portal: scan_of(portal, (0, 80))}
    context = StudyContext(None, None, None, None)
    context.scan = lambda _rule, stack: scans[stack]
    assert [*context.in_order("pdac", None, [delayed, portal], {})] == [portal, delayed]


@pytest.mark.slow
@pytest.mark.parametrize("has_whole", [True, False])
def test_few_of_many_slabs_are_examined(data, tmp_path, has_whole):
    (stack,) = build_stacks(read_study((data / "dicom/three-phase-ct/series-103").iterdir()).frames)
    paths, files = [frame.path for frame in stack.frames], []

    def add(chosen, number, description):
        tags = {"SeriesInstanceUID": f"1.{number}", "SeriesDescription": description}
        for index, path in enumerate(chosen):
            files.extend(
                edited([path], tmp_path / "in", SOPInstanceUID=f"1.{number}.{index}", **tags)
            )

    for start in range(0, 70, 6):
        add(paths[start : start + 20], start, "portal")  # which the rule prefers
    add(paths if has_whole else [], 999, "liver")
    result = analyse("1.2", files, tmp_path / "out", Settings(), with_objects=False)
    for name in ("subregion", "pdac", "pcn"):
        entry = result.pipelines[name]
        assert entry.series_uid == "1.999" if has_whole else "cut off" in entry.reason
        reasons = [d.reason for d in result.decisions if d.pipeline == name]
        assert sum("was not examined" in reason for reason in reasons) >= 5

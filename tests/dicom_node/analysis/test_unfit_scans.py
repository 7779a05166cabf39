"""A scan that the models cannot judge is never chosen over one that they can, and never cleared."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from scipy import ndimage

from dicom_node.analysis.routing import route, tagged_doubt
from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.routing import AbdominalCTRule, Condition
from dicom_node.config.settings import Settings
from dicom_node.series.convert import write_ct_series
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from pipelines import nifti
from pipelines.context import Models, Scan
from pipelines.geometry.volume import Volume
from tests.support.commands import invoke
from tests.support.images import save, series
from tests.support.peers import dciodvfy_errors

CT = ("subregion", "pdac", "pcn")
BOX = (slice(8, 64), slice(40, 170), slice(100, 271))


def stack_with(tmp_path, **tags):
    (stack,) = build_stacks(read_study(save(series(range(0, 24, 2), **tags), tmp_path)).frames)
    return stack


def energy(kev):
    item = Dataset()
    item.MonoenergeticEnergyEquivalent = kev
    return {"MultienergyCTCharacteristicsSequence": [item]}


SHARP = "B70f B50s Br59 Bl64 I70f Hr68d LUNG BONEPLUS EDGE FC30 FC51 FC86 YA YC D L B_SHARP_C"
SOFT = "B30f B41s Br40d Bv44 I31f Qr40 STANDARD SOFT DETAIL FC08 FC13 FC18 B A BODY_SHARP B_SOFT_B"


@pytest.mark.parametrize(
    "tags, words",
    [
        *(({"ConvolutionKernel": name}, "sharp") for name in SHARP.split()),
        *(({"ConvolutionKernel": name}, None) for name in SOFT.split()),
        ({"ConvolutionKernel": ["I70f", "3"]}, "sharp"),
        ({"SeriesDescription": "Portal 40 keV"}, "40 keV"),
        ({"SeriesDescription": "Abd_PV_45keV"}, "45 keV"),
        ({"SeriesDescription": "MonoE 140"}, "140 keV"),
        ({"SeriesDescription": "Abdomen Mono+ 50"}, "50 keV"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "ME40KEV"]}, "40 keV"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]}, "unknown energy"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"], **energy(70)}, None),
        (energy(55), "55 keV"),
        ({"SeriesDescription": "Portal 70 keV"}, None),
        ({"SeriesDescription": "Portal 40,0 keV"}, "40 keV"),
        ({"SeriesDescription": "Abdomen mono-phasic 1.25"}, None),
        ({"SeriesDescription": "Portal 120 kV, iodine 350"}, None),
        ({"SeriesDescription": "Iodine(Water)"}, "material map"),
    ],
)
def test_what_each_vendors_tags_say_of_the_reconstruction(tmp_path, tags, words):
    doubt = tagged_doubt(stack_with(tmp_path, **tags))
    assert words in doubt if words else doubt is None


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
@pytest.mark.parametrize(
    "tags, is_taken",
    [
        ({"PatientAge": "008Y"}, False),
        ({"PatientAge": "17 years"}, False),
        ({"PatientAge": "011M"}, False),
        ({"PatientBirthDate": "20250801", "StudyDate": "20260101"}, False),
        ({"PatientBirthDate": "20080102", "StudyDate": "20260101"}, False),
        ({"PatientAge": "018Y"}, True),
        ({"PatientAge": "000Y"}, True),  # as de-identified files say
        ({}, True),
    ],
)
def test_a_child_is_not_analysed_even_under_a_rule_with_lists_of_its_own(tmp_path, tags, is_taken):
    stack = stack_with(tmp_path, **tags)
    assert bool(route(AbdominalCTRule(exclude=[], require=[]), [stack]).candidates) == is_taken
    assert route(AbdominalCTRule(min_age_years=0), [stack]).candidates


def test_a_rule_can_compare_an_age(tmp_path):
    stack = stack_with(tmp_path, PatientAge="045Y")
    for years, is_taken in ((45, True), (46, False)):
        rule = AbdominalCTRule(require=[Condition(tag="AgeYears", at_least=years)])
        assert bool(route(rule, [stack]).candidates) == is_taken


def with_commas(dataset):
    for tag in map(Tag, ("PixelSpacing", "ImagePositionPatient", "SliceThickness", "RescaleSlope")):
        values = np.atleast_1d(np.array(dataset[tag].value, float))
        text = "\\".join(f"{value:.3f}" for value in values).replace(".", ",")
        raw = (text + " " * (len(text) % 2)).encode()
        dataset[tag] = RawDataElement(tag, "DS", len(raw), raw, 0, False, True)


def with_spacing_as_text(dataset):
    dataset.add_new("PixelSpacing", "UT", "\\".join(map(str, dataset.PixelSpacing)))


@pytest.mark.parametrize("change", [with_commas, with_spacing_as_text])
def test_numbers_written_otherwise_give_the_same_result_and_valid_objects(study, tmp_path, change):
    datasets = list(map(dcmread, study))
    for dataset in datasets:
        change(dataset)
    clean = analyse("1", study, tmp_path / "clean", Settings())
    other = analyse("1", save(datasets, tmp_path / "in"), tmp_path / "out", Settings())
    assert other.pipelines == clean.pipelines and clean.pipelines["subregion"].is_assessed
    assert dciodvfy_errors(tmp_path / "out" / "anatomy-seg.dcm") == []


def sharp(hu, grid):
    edges = 2 * (hu - ndimage.gaussian_filter(hu, (0, 1, 1)))
    return hu + edges + np.random.default_rng(0).normal(0, 60, hu.shape)


def low_energy(hu, grid):
    smooth = ndimage.gaussian_filter(hu, (0.3, 1, 1))
    return hu + 2.2 * np.clip(smooth - 42, 0, 400) + 0.6 * np.clip(smooth, -110, 0)


def round_field(padding_hu):
    def cut(hu, grid):
        x, y, _ = np.moveaxis(grid.slice_points(0), -1, 0)
        return np.where(np.hypot(x - 75, y + 20) < 85, hu, padding_hu)

    return cut


UNFIT = {
    "sharp kernel": (sharp, "noise"),
    "low energy": (low_energy, "fat reads"),
    "shifted": (lambda hu, grid: hu + 100, "not calibrated Hounsfield units"),
    "round field": (round_field(-1024), "cut off"),
    "round field padded far below air": (round_field(-3024), "cut off"),
}


@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_scan_without_telling_tags_is_never_cleared_or_preferred(abdomen, tmp_path, name):
    (change, words), hu, grid = UNFIT[name], np.float32(abdomen[0][BOX]), abdomen[1].crop(BOX)
    unfit = write_ct_series(Volume.of(change(hu, grid), grid), tmp_path / "a", "a", "P", "portal")
    fit = write_ct_series(Volume.of(hu, grid), tmp_path / "b", "b", "P", "abdomen")
    alone, both = (analyse("1", f, tmp_path / "out", Settings()) for f in (unfit, unfit + fit))
    assert alone.triage.lane != "no lesion" and words in alone.pipelines["subregion"].reason
    assert {both.pipelines[each].series_uid for each in CT} == {dcmread(fit[0]).SeriesInstanceUID}


def test_a_narrowly_clipped_scan_and_a_round_field_with_the_whole_gland_are_ordinary(abdomen):
    hu, grid, models = abdomen[0][BOX], abdomen[1].crop(BOX), Models()
    x, y, _ = np.moveaxis(grid.slice_points(0), -1, 0)
    for values in (
        hu.clip(-56, 180),
        hu.clip(-200, 250),
        np.where(np.hypot(x - 25, y + 10) < 88, hu, -1024),
    ):
        assert Scan(Volume.of(values, grid), models).doubt is None


def test_nifti_files_in_a_folder_are_analysed_or_named(abdomen, study):
    hu, grid, pancreas = abdomen
    shutil.copytree(study[0].parent, "in/dicom")
    nifti.write_array(hu[BOX], grid.crop(BOX), Path("in/ct.nii.gz"))
    nifti.write_array(np.uint8(pancreas), grid, Path("in/labels.nii.gz"))
    said = " ".join(invoke("run", "in", "--out", "out").output.split())
    results = [json.loads(path.read_text()) for path in Path("out").glob("*/result.json")]
    assert [each["pipelines"]["subregion"]["status"] for each in results] == ["assessed"] * 2
    assert "labels.nii.gz was not used: it has no value below zero" in said
    assert len(list(Path("out").glob("*/subregion-labels.nii.gz"))) == 1

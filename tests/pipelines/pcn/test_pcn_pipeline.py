"""The cyst pipeline around its networks: phases, registration, the report and `features`."""

import csv
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dicom_node.analysis.study_analysis import analyse
from dicom_node.cohort.cysts import for_cysts_alone
from dicom_node.cohort.inputs import DicomInput
from dicom_node.cohort.tables import lesion_rows
from dicom_node.config.settings import Settings
from dicom_node.results.cohort_columns import LESION_COLUMNS
from dicom_node.results.study_result import PipelineResult
from dicom_node.series.convert import write_ct_series
from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from dicom_node.summary.study import summarise
from dicom_node.triage.lanes import assign
from pipelines import context, nifti
from pipelines.clinical.codes import private
from pipelines.context import Models, Scan
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.geometry.diameters import calibre_mm
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.lesions.ducts import Duct, Ducts
from pipelines.lesions.examination import Examination, FoundLesion
from pipelines.pcn import phases, pipeline
from pipelines.pcn.feature_list import FEATURES
from pipelines.pcn.registration import Motion
from pipelines.training.pcn.cohort import read_cohort
from tests.support.commands import invoke
from tests.support.cysts import Ball, axes_of, drawn, rod
from tests.support.images import edited
from tests.support.peers import dciodvfy_errors
from tests.support.reading import assert_one_value_for_each_quantity, sr_text

BOX = (slice(8, 64), slice(40, 170), slice(100, 271))
HEAD_CYST, TAIL_CYST = Ball((-32, -34, -24), (16, 13, 14)), Ball((63, -9, 17), 7)
NODULE = Ball((-42, -34, -24), 5)
SHIFT = (3, -4, 5)  # of the unenhanced phase, in voxels


def finding(*cysts, duct_radius=0.0, cut=False):
    """In place of the networks."""

    def examine(scan, gland):
        grid = Grid.covering(np.array([0.0, -60, -5]), np.array([30.0, -30, 20]), (1.0, 1.0, 1.0))
        tube = np.float32(drawn(rod(-46, 8, duct_radius, 5, 28), grid).whole())
        duct = Duct(tube, grid, calibre_mm(tube, grid)) if duct_radius else None
        found = [FoundLesion("cystic", drawn(c, scan.volume.grid), 0.9, cut) for c in cysts]
        return Examination(gland, (), found, Ducts(duct), phases=("portal",))

    return examine


@pytest.fixture(scope="module")
def volumes(abdomen):
    """The synthetic abdomen with two cysts, and the same before contrast, moved and on 5 mm."""
    hu, grid, _ = abdomen
    noise = np.random.default_rng(0).normal(0, 8, hu.shape)
    portal = hu.astype(np.float32)
    for shape, value in ((HEAD_CYST, 10), (TAIL_CYST, 10), (NODULE, 100)):
        share = ndimage.gaussian_filter(np.float32(shape(*axes_of(grid))), (0.4, 0.7, 0.7))
        portal += share * (value + noise - portal)
    before = np.interp(portal, (-1000, 20, 60, 200, 300, 600), (-1000, 20, 40, 50, 300, 600))
    before, grid = np.roll(before + noise, SHIFT, (0, 1, 2))[BOX], grid.crop(BOX)
    thick = replace(grid, origins=(grid.origins[::2] + grid.origins[1::2]) / 2)
    return Volume.of(portal[BOX], grid), Volume.of((before[::2] + before[1::2]) / 2, thick)


@pytest.fixture(scope="module")
def two_phases(volumes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    tags = {
        "StudyInstanceUID": "1.2.3",
        "PatientID": "=007",
        "PatientAge": "071Y",
        "PatientSex": "F",
    }
    for name, volume in zip("ab", volumes, strict=True):
        files = write_ct_series(volume, tmp_path_factory.mktemp(name), name, "TEST", name)
        edited(files, folder / "deep" / name, **tags)
    return folder


@pytest.fixture(scope="module")
def reported(two_phases, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("out"), for_cysts_alone(Settings())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "examine", finding(HEAD_CYST, TAIL_CYST, duct_radius=3.2))
        result = analyse("1.2.3", sorted(two_phases.rglob("*.dcm")), out, settings)
    assert result.pipelines["pcn"].status == "assessed", result.pipelines["pcn"].reason
    return result, result.pipelines["pcn"], out


def test_cysts_are_measured_across_the_phases_and_held_against_the_guideline(reported):
    result, entry, _ = reported
    first = entry.measurements["Cystic lesion 1"]
    known = {"long_axis_mm": 32, "short_axis_mm": 26, "greatest_mm": 32, "mural_nodule_mm": 10}
    assert {key: first[key] for key in known} == pytest.approx(known, abs=2)
    assert first["volume_ml"] == pytest.approx(HEAD_CYST.ml, rel=0.05)
    assert "solid_ml" not in entry.measurements["Cystic lesion 2"]
    assert [entry.assessments[f"Cystic lesion {n}"]["subregion"] for n in "12"] == ["head", "tail"]
    assert entry.measurements["Pancreatic duct"]["calibre_mm"] == pytest.approx(6.4, abs=1)

    head, tail = entry.concerns.lesions
    present = [{c.key for c in each.criteria if c.status == "present"} for each in (head, tail)]
    assert present == [{"nodule_5mm", "cyst_30mm", "duct_5mm"}, {"duct_5mm"}]
    assert head.features["solid_enhancement_hu"] == pytest.approx(57, abs=12)
    assert (head.features["age_years"], head.features["sex_female"]) == (71, 1)
    assert head.classification and entry.concerns.missing_phases == ["arterial"]
    assert entry.summary.startswith("2 cystic lesions found. Kyoto 2024 high-risk stigma: enh")
    assert entry.concerns.dilated_duct in entry.summary
    moved = [re.search(r"unenhanced phase, moved by (\d+) mm", d.reason) for d in result.decisions]
    (moved_mm,) = (int(match[1]) for match in moved if match)
    assert moved_mm == pytest.approx(np.linalg.norm(np.multiply(SHIFT, (2.5, 1.2, 1.1))), abs=2)


def test_each_cyst_is_a_row_of_the_lesions_table_with_its_class_and_features(reported):
    result, entry, _ = reported
    rows = lesion_rows(DicomInput("1.2.3", [Path("in/1.dcm")]), result)
    head, tail = sorted(rows, key=lambda row: row["lesion"])
    lesion = entry.concerns.lesions[0]
    assert len(set(LESION_COLUMNS)) == len(LESION_COLUMNS)
    assert set(head) - set(LESION_COLUMNS) == {"calcification"}  # its features give the number
    assert (head["source"], head["kind"], tail["subregion"]) == ("in", "cystic", "tail")
    assert head["long_axis_mm"] == pytest.approx(32, abs=2)
    assert (head["kyoto_cyst_30mm"], tail["kyoto_cyst_30mm"]) == ("present", "absent")
    assert head["probability_mucinous"] == lesion.classification.answers[0].probability
    assert (head["cyst_class"], head["class_validated"]) == (lesion.classification.cyst_class, "no")
    assert (head["solid_section_arterial_hu"], tail["solid_ml"]) == (None, 0)


def test_the_report_is_valid_gives_each_basis_and_names_no_class(reported):
    _, entry, out = reported
    assert not [error for path in out.glob("*.dcm") for error in dciodvfy_errors(path)]
    assert_one_value_for_each_quantity(out)
    report = sr_text(pydicom.dcmread(out / "summary-sr.dcm"))
    assert re.search(r"high-risk stigma: enhancing nodule .*\(\d+ mm; it rises by", report)
    assert "Missing phases: arterial." in report and "cysts: portal, unenhanced." in report
    assert "suggests imaging" not in report
    said = repr((entry.summary, entry.notes, entry.assessments, report))
    assert not re.search("IPMN|MCN|SCN|SPN|mucinous|precancerous|malignant", said)
    keys = {key for assessments in entry.assessments.values() for key in assessments}
    assert len({private("", key).value for key in keys}) == len(keys)


@pytest.fixture(scope="module")
def scan(volumes):
    return Scan(volumes[0], Models())


def report(scan, examine, others=(), **changes):
    fresh = Scan(scan.volume, scan.models)
    fresh.gland, fresh.phase = replace(scan.gland, **changes), scan.phase
    fresh.examination = examine(fresh, fresh.gland)
    return pipeline.assess(fresh, others)


def summarised(findings):
    """The text of the summary, had the cyst pipeline alone spoken."""
    values = {s.label: s.measurements for s in findings.structures}
    entry = PipelineResult(
        status="assessed",
        measurements={k: {m.quantity.key: m.value for m in v} for k, v in values.items() if v},
        terms={m.quantity.key: asdict(m.quantity) for own in values.values() for m in own},
        limits=findings.limits,
        concerns=findings.concerns,
    )
    return repr(summarise({"pcn": entry}, assign({"pcn": entry}, {"CT"}, for_pacs=True)))


def test_a_plain_cyst_gets_a_conditional_interval_and_says_what_one_phase_cannot_show(scan):
    findings = report(scan, finding(TAIL_CYST))
    notes = summarised(findings)
    assert findings.summary == "1 cystic lesion found."
    assert re.search("Only for a presumed branch-duct IPMN.*then every 18 months", notes)
    assert "Without an unenhanced phase no rise could be measured" in notes
    assert findings.concerns.missing_phases == ["unenhanced", "arterial"]
    assert findings.concerns.lesions[0].features["duct_head_mm"] is None


def test_a_cyst_that_is_cut_off_gets_no_interval_and_no_zero_for_what_was_not_seen(scan):
    findings = report(scan, finding(TAIL_CYST, cut=True))
    said = summarised(findings)
    assert "suggests imaging" not in said and "but it may go on beyond what was examined" in said
    assert findings.concerns.lesions[0].features["mural_nodule_mm"] is None


def test_slices_that_are_missing_within_a_cyst_leave_a_nodule_not_assessed(scan):
    grid = scan.volume.grid
    kept = np.flatnonzero(np.abs(grid.origins[:, 2] - TAIL_CYST.centre[2]) > 2.5)
    gapped = replace(grid, origins=grid.origins[kept])
    volume = Volume(gapped, lambda index: scan.volume.read_slice(kept[index]))
    other = like(scan, volume)
    other.gland = replace(scan.gland, mask=Mask.of(scan.gland.mask.whole()[kept], gapped))
    other.outcomes["subregion"] = NotAssessed("")
    (lesion,) = report(other, finding(TAIL_CYST)).concerns.lesions
    (item,) = (item for item in lesion.criteria if item.key == "nodule_5mm")
    assert item.status == "not assessed" and "7.5 mm apart" in item.basis


def test_a_large_cyst_that_cannot_be_seen_into_adds_a_reader(scan):
    noise = np.random.default_rng(0).normal(0, 110, scan.volume.grid.shape).astype(np.float32)
    noisy = Volume(scan.volume.grid, lambda index: scan.volume.read_slice(index) + noise[index])
    other = like(scan, noisy)
    other.outcomes["subregion"] = NotAssessed("")
    doubts = report(other, finding(HEAD_CYST)).concerns.doubts
    assert any("may hold a solid part that was not seen" in doubt for doubt in doubts)


def test_without_a_cyst_no_other_scan_is_opened_and_nothing_is_excluded(scan):
    findings = report(scan, finding(), (pytest.fail("it was opened") for _ in "x"))
    assert findings.summary.startswith("No cyst was found. This does not exclude")
    assert not findings.segments and not findings.concerns.missing_phases


def test_an_implausible_gland_hides_no_cyst_or_duct_and_calls_nothing_absent(scan):
    assert isinstance(report(scan, finding(), confidence=0.5), NotAssessed)
    dilated = report(scan, finding(duct_radius=3.2), confidence=0.5)
    assert "not assessed in the whole gland" in dilated.summary and dilated.concerns.dilated_duct
    concerns = report(scan, finding(TAIL_CYST, duct_radius=1.2, cut=True), confidence=0.5).concerns
    assert len(concerns.doubts) == 2 and concerns.lesions[0].features["pancreas_net_ml"] is None
    assert {item.status for item in concerns.lesions[0].criteria} == {"not assessed"}


def like(scan, volume):
    """Another volume, with the gland and the phase that were found in this scan."""
    other = Scan(volume, scan.models)
    other.gland, other.phase = scan.gland, scan.phase
    return other


@pytest.fixture(scope="module")
def real(data):
    files = sorted((data / "dicom/three-phase-ct").rglob("*.dcm"))
    decoder, models = Decoder(), Models()
    scans = [Scan(decoder.volume(s), models) for s in build_stacks(read_study(files).frames)]
    return {scan.phase.name: scan for scan in scans if scan.gland}


def gathered(real, others):
    gland = real["portal"].gland.mask
    return phases.gather(real["portal"], gland, [gland], others)


@pytest.mark.parametrize("phase", ["unenhanced", "arterial"])
def test_a_motion_given_to_a_real_phase_is_recovered_within_two_millimetres(real, phase):
    """The gland's outline stays behind, so that the first guess gives nothing away."""
    points = phases.sample(real["portal"].gland.mask)
    turn, centre = Rotation.from_euler("z", 4, degrees=True).as_matrix(), points.mean(axis=0)
    motion = Motion(turn, centre - turn @ centre + (6, -8, 11))
    moved = like(real[phase], motion.undone(real[phase].volume))
    still, again, recovered = (
        gathered(real, [other]).volumes[phase].grid for other in (real[phase], real[phase], moved)
    )
    assert np.array_equal(still.origins, again.origins)
    apart_mm = (still.indices(points) - recovered.indices(points)) * still.spacing_mm
    assert np.linalg.norm(apart_mm, axis=1).max() < 2


def test_a_phase_that_does_not_register_or_stops_short_is_missing_and_said_to_be(real):
    volume, (low, high) = real["arterial"].volume, real["arterial"].gland.mask.bounds
    mirrored = Volume(volume.grid, lambda index: volume.read_slice(index)[:, ::-1])
    box = volume.grid.box_around(low - 40, np.array([*high[:2] + 40, high[2] - 25]))
    short = Volume.of(volume.read(box), volume.grid.crop(box))
    for wrong, why in ((mirrored, "could not be registered"), (short, "does not cover")):
        found = gathered(real, [like(real["arterial"], wrong)])
        assert "arterial" in found.missing and why in found.faults["arterial"]
        assert [other.used for other in found.looked_at] == [False]


def test_one_scan_stands_for_each_phase_and_few_are_opened(real):
    others = iter([real["arterial"]] * 20)
    found = gathered(real, others)
    assert [other.used for other in found.looked_at] == [True] + [False] * 7
    assert len(list(others)) == 12


def test_a_cohort_becomes_a_table_that_training_reads_and_a_bad_study_loses_nothing(
    two_phases, volumes, monkeypatch
):
    monkeypatch.setattr(context, "examine", finding(HEAD_CYST, TAIL_CYST))
    monkeypatch.setenv("PANCREAS_ROUTING__PCN__ENABLED", "false")
    portal = two_phases / "deep/a"
    Path("more").mkdir()
    Path("more/a-broken.nii.gz").write_bytes(b"not an image")
    grid = volumes[1].grid
    nifti.write_array(np.ones(grid.shape, np.uint8), grid, Path("more/labels.nii.gz"))
    nifti.write_array(np.full(grid.shape, -1000, np.int16), grid, Path("more/air.nii.gz"))
    output = invoke("features", "more", portal, portal.resolve(), "--out", "t.csv", status=1).output
    assert re.search("a-broken.nii.gz +0 +failed", output)
    assert re.search("labels.nii.gz +0 +not assessed: .* no value below zero", output)
    assert re.search("air.nii.gz +0 +not assessed", output)
    assert "2 cystic lesion(s) in 1 of 4 studies" in output

    header, *rows = csv.reader(Path("t.csv").read_text("utf-8-sig").splitlines())
    assert header == [
        "patient",
        "study_uid",
        "lesion",
        "age",
        "sex",
        *FEATURES,
        "diagnosis",
        "grade",
    ]
    assert rows[1][:5] == ["'=007", "1.2.3", "Cystic lesion 2", "71.0", "F"]
    with open("filled.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:-2], "SCN", ""] for row in rows)])
    values = read_cohort(Path("filled.csv"), FEATURES).cases[0].values
    assert values["lesion_ml"] == pytest.approx(HEAD_CYST.ml, rel=0.05)
    assert values["solid_section_arterial_hu"] is None
    with pytest.raises(InputError, match="may hold pathology"):
        invoke("features", two_phases, "--out", "t.csv")

"""Cysts on T2: matching planes, the bundled models, and the results."""

import json
import re
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from dicom_node.analysis.study_analysis import analyse
from dicom_node.cli import app
from dicom_node.config.settings import Settings
from dicom_node.series.convert import write_t2_series
from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import read_study
from pipelines import catalogue, nifti
from pipelines.adpkd import wording
from pipelines.adpkd.cysts import CystDetection, as_axial
from pipelines.adpkd.pipeline import region_model
from pipelines.adpkd.planes import ScanDetections, is_confirmed, match
from pipelines.adpkd.region import Region
from pipelines.context import Models, Scan
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.gland.locate import Locator
from pipelines.models.folder import BUNDLED, peek_card
from pipelines.training.adpkd.evaluate import percentage, reported, score
from pipelines.training.adpkd.held_out import with_inserted_cysts
from pipelines.training.cases import Tissue
from pipelines.training.metrics import dice
from tests.support.images import edited, save, series
from tests.support.peers import dciodvfy_errors
from tests.support.reading import (
    assert_one_value_for_each_quantity,
    dcmqi_points,
    seg_points,
    sr_text,
)
from tests.support.t2 import as_coronal, deep_in_gland, held_out_host, rendered, with_cysts

AXIAL = Grid.regular((14, 50, 80), np.array([-70, -45, -45]), np.diag([1.9, 1.8, 7])[::-1])
CORONAL = Grid.regular(
    (12, 52, 76), np.array([-72, -44, 50]), np.array([(0, 8, 0), (0, 0, -2), (2, 0, 0)])
)
BREATH_MM = np.array([1, -3, 14])


def search(grid, cysts, breath_mm=(0, 0, 0)):
    """An oblique gland, and a detection in the slice nearest to each (point, diameter)."""
    points = np.stack([grid.slice_points(k) for k in range(grid.shape[0])]) - breath_mm
    x, y, z = np.moveaxis(points, -1, 0)
    gland = Mask.of((x / 60) ** 2 + (y / 14) ** 2 + ((z - x / 5) / 14) ** 2 < 1, grid)
    detections = []
    for point, diameter_mm in cysts:
        apart_mm = np.linalg.norm(points - point, axis=-1)
        index = apart_mm.min(axis=(1, 2)).argmin()
        voxels = np.zeros(grid.shape, bool)
        voxels[index] = apart_mm[index] ** 2 <= apart_mm.min() ** 2 + diameter_mm**2 / 4
        detections.append(CystDetection(Mask.of(voxels, grid), 1.0))
    return ScanDetections(Region(gland, gland.voxels, ~gland.voxels), detections)


@settings(max_examples=20)
@given(st.floats(-22, 22), st.floats(-8, 8), st.permutations(range(3)))
def test_each_cyst_is_matched_with_itself_whatever_the_breath(up_mm, back_mm, order):
    cysts = [((-30, 2, -6), 5), ((-18, -3, -2), 5), ((35, 0, 7), 9)]
    axial = search(AXIAL, cysts)
    coronal = search(CORONAL, [cysts[n] for n in order], (0, back_mm, up_mm))
    matched = match([axial, coronal])
    assert matched == [[axial.detections[n], coronal.detections[order.index(n)]] for n in range(3)]
    assert all(map(is_confirmed, matched))


@pytest.mark.parametrize("other", [((0, 0, 0), 5), ((-30, 0, -6), 22)])
def test_a_sighting_elsewhere_or_of_another_size_is_another_cyst(other):
    matched = match([search(AXIAL, [((-30, 0, -6), 5)]), search(CORONAL, [other], BREATH_MM)])
    assert [is_confirmed(cyst) for cyst in matched] == [False, False]


def test_two_axial_series_count_a_cyst_once_and_do_not_confirm_it():
    cysts = [((10, 0, 2), 6)]
    (cyst,) = match([search(AXIAL, cysts), search(AXIAL, cysts, BREATH_MM)])
    assert len(cyst) == 2 and not is_confirmed(cyst)


def test_a_coronal_scan_is_shown_to_the_network_as_a_viewer_shows_it():
    turned = as_axial(CORONAL)
    assert np.allclose([turned.row_step, turned.column_step], [(0, 2, 0), (2, 0, 0)])
    assert np.allclose(turned.normal, (0, 0, 1))


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("has_adpkd", [False, True])
def test_pkd2_is_named_only_for_cysts_in_a_patient_marked_as_adpkd(count, has_adpkd):
    notes = wording.remarks(count, ["axial"], has_adpkd)
    assert ("PKD2" in " ".join(notes)) == (has_adpkd and count > 0)


def test_a_sensitivity_is_quoted_only_from_real_cysts():
    card = peek_card(BUNDLED / "adpkd")
    assert card.data == "simulated" and wording.SENSITIVITY in card.held_out["planted cysts, test"]
    assert "%" not in " ".join(wording.limits(0, 0, ["axial"], None, card))
    card.held_out[wording.REAL_FIGURES] = {wording.SENSITIVITY: percentage([])}
    assert "misses is not known" in " ".join(wording.limits(0, 0, ["axial"], None, card))
    card.held_out[wording.REAL_FIGURES] = {wording.SENSITIVITY: "24 %"}
    assert "was 24 %" in " ".join(wording.limits(0, 0, ["axial"], None, card))


@pytest.fixture(scope="module")
def models():
    return Models()


@pytest.fixture(scope="module")
def background(data):
    return held_out_host(data)


def test_an_untouched_scan_has_no_cyst_and_the_report_excludes_nothing(background, models):
    outcome = catalogue.assess("adpkd", Scan(Volume.of(background.image, background.grid), models))
    assert not outcome.concerns.lesions
    assert "excludes nothing" in outcome.summary
    assert "Solid masses were not assessed" in outcome.summary


def test_cysts_are_found_among_mimics_however_the_scan_is_stored(background, models):
    trial = with_inserted_cysts(background, [6, 7, 25], np.random.default_rng(3))
    scored = score(trial, masks := reported(trial.volume, models))
    assert (scored.found, scored.false_positives, scored.in_neighbours) == ([True] * 3, 0, 0)

    grid, image = background.grid, trial.volume.read((slice(None),) * 3)
    origins = grid.origins[::-1] + (grid.columns - 1) * grid.column_step
    other = Grid(origins, -grid.column_step, grid.row_step, grid.columns, grid.rows)
    again = reported(Volume.of(1000 * image[::-1, :, ::-1].swapaxes(1, 2), other), models)
    for one, same in zip(masks, again, strict=True):
        assert np.allclose(one.bounds, same.bounds, atol=1.3)


def test_cysts_are_found_where_fluid_is_far_brighter_than_in_the_clipped_training_scans(
    background, models
):
    trial = with_inserted_cysts(
        background, [5, 6, 8, 14], np.random.default_rng(0), fluid=8, may_clip=False
    )
    assert trial.volume.read((slice(None),) * 3).max() > 7
    scored = score(trial, reported(trial.volume, models))
    assert (scored.found, scored.false_positives) == ([True] * 4, 0)


def run(*arguments):
    return CliRunner().invoke(app, ["run", *arguments], catch_exceptions=False)


def test_run_takes_a_coronal_t2_as_nifti_with_its_slices_along_the_second_axis(
    background, tmp_path
):
    cyst = deep_in_gland(background, 0.15)
    volume = as_coronal(background, [(cyst, 12)], np.zeros(3))
    image, own = volume.read((slice(None),) * 3).swapaxes(0, 1), volume.grid
    steps = np.stack([own.row_step, own.origins[1] - own.origins[0], own.column_step])
    nifti.write_array(image, Grid.regular(image.shape, own.origins[0], steps), tmp_path / "t2.nii")
    assert run("t2.nii", "--t2", "--out", "out").exit_code == 0
    (folder,) = (tmp_path / "out").glob("*/")
    entry = json.loads((folder / "result.json").read_text())["pipelines"]["adpkd"]
    assert entry["assessments"]["Cystic lesion 1"]["seen_in"] == "coronal"
    labels, grid = nifti.read_array(folder / "adpkd-labels.nii.gz")
    assert labels.shape == image.shape
    assert np.linalg.norm(grid.points(np.argwhere(labels == 1)).mean(axis=0) - cyst) < 4


@pytest.mark.parametrize(
    ("lowest", "arguments", "message"),
    [
        (0, ["scan.nii"], "if it is T2 MRI, add --t2"),
        (-1000, ["scan.nii", "--t2"], "many values below zero"),
        (0, ["dicom", "--t2"], "--t2 is for a NIfTI file"),
    ],
)
def test_run_takes_neither_t2_for_ct_nor_ct_for_t2(tmp_path, lowest, arguments, message):
    values = np.random.default_rng(0).integers(lowest, 900, AXIAL.shape, np.int16)
    nifti.write_array(values, AXIAL, tmp_path / "scan.nii")
    (tmp_path / "dicom").mkdir()
    with pytest.raises(InputError, match=message):
        run(*arguments, "--out", "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("modality", "takes_mr", "sought", "explained"),
    [
        (
            "CT",
            True,
            "solid lesions, cystic lesions",
            "pancreas parts, solid lesions, cystic lesions",
        ),
        ("MR", True, "cysts on T2", "cysts on T2"),
        ("MR", False, "cysts on T2", ""),
    ],
)
def test_not_assessed_is_sent_once_and_speaks_for_the_pipelines_of_the_studys_modality(
    tmp_path, modality, takes_mr, sought, explained
):
    kind = getattr(pydicom.uid, f"{modality}ImageStorage")
    files = save(series(range(3), SOPClassUID=kind, Modality=modality), tmp_path / "study")
    chosen = Settings(results={"send_not_assessed": True}, routing={"adpkd": {"enabled": takes_mr}})
    result = analyse("1.2.3", files, tmp_path / "out", chosen)
    assert [saved.kind for saved in result.objects] == ["sr", "sr", "key_image"]
    said = sr_text(pydicom.dcmread(tmp_path / "out" / "summary-sr.dcm"))
    assert f"Not assessed, so not excluded: {sought}." in said
    assert "".join(re.findall(r"Not assessed \((.*?)\): no series suits", said)) == explained


def test_a_region_model_with_a_locator_as_published_ones_have_finds_the_gland(background, models):
    own = region_model(models)
    found = replace(own, locator=Locator(own.card, own.segmenter)).find(
        Volume.of(background.image, background.grid)
    )
    assert dice(found.gland.whole(), background.tissue == Tissue.PARENCHYMA) > 0.7


def test_nothing_is_called_absent_from_a_gland_that_is_cut_off(background, models):
    box = (slice(0, 15), slice(0, 256), slice(0, 256))
    outcome = catalogue.assess(
        "adpkd", Scan(Volume.of(background.image[box], background.grid.crop(box)), models)
    )
    assert isinstance(outcome, NotAssessed) and "cut off" in outcome.reason


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("part", ["head", "pelvis"])
def test_a_head_or_a_pelvis_is_not_assessed(data, models, part, seed):
    if part == "head":
        (stack,) = build_stacks(read_study((data / "dicom/head-ct-tilted").iterdir()).frames)
        hu, grid = Decoder().volume(stack).read((slice(None),) * 3)[:, ::3, ::3], stack.grid
        grid = Grid(grid.origins, 3 * grid.row_step, 3 * grid.column_step, *hu.shape[1:])
    else:
        hu, grid = nifti.read_array(data / "abdomen-ct" / "kits_00000_delayed.nii.gz")
        box = (slice(0, 55), slice(0, grid.rows), slice(0, grid.columns))
        hu, grid = hu[box], grid.crop(box)
    outcome = catalogue.assess("adpkd", Scan(rendered(hu, grid, seed), models))
    assert isinstance(outcome, NotAssessed) and "no pancreas" in outcome.reason


def test_each_plane_gets_its_segs_and_the_one_report_counts_each_cyst_once(background, tmp_path):
    both, axial_only, coronal_only = (deep_in_gland(background, way) for way in (0.15, 0.55, 0.8))
    volumes = {
        "Ax T2": with_cysts(
            background.image, background.grid, [(both, 12), (axial_only, 6)], background.image.max()
        ),
        "Cor T2": as_coronal(background, [(both, 12), (coronal_only, 9)], BREATH_MM),
    }
    files, sources = [], []
    for number, (name, volume) in enumerate(volumes.items(), 1):
        paths = write_t2_series(volume, tmp_path / name, name, "P", name)
        tags = {"StudyInstanceUID": "1.2", "StudyDescription": "MR ADPKD", "SeriesNumber": number}
        files += edited(paths, tmp_path / "study", **tags)
        sources.append(pydicom.dcmread(files[-1]).SeriesInstanceUID)
    result = analyse("1.2", files, out := tmp_path / "out", Settings(data_dir=tmp_path / "data"))

    entry = result.pipelines["adpkd"]
    assert entry.measurements["Pancreas"] == {"cyst_count": 3, "confirmed_count": 1}
    labels = [f"Cystic lesion {n}" for n in (1, 2, 3)]
    assert [tuple(entry.assessments[label].values()) for label in labels] == [
        ("head", "confirmed", "axial and coronal"),
        ("tail", "unconfirmed", "coronal"),
        ("body", "unconfirmed", "axial"),
    ]
    diameters = [entry.measurements[label]["long_axis_mm"] for label in labels]
    assert diameters == pytest.approx([12, 9, 6], abs=1.6)
    assert (result.triage.readers, len(result.triage.subjects)) == (1, 3)

    paths = [out / saved.file for saved in result.objects]
    assert [error for path in paths[:7] for error in dciodvfy_errors(path)] == []
    datasets = [pydicom.dcmread(path) for path in paths[:7]]
    regions, segs, (report, summary) = datasets[:2], datasets[2:4], datasets[4:6]
    assert [
        seg.ReferencedSeriesSequence[0].SeriesInstanceUID for seg in datasets[:4]
    ] == 2 * sources
    assert [list(seg_points(seg)) for seg in regions] == [["Pancreas region"]] * 2
    assert len({each.SeriesNumber for each in datasets}) == 7
    assert len({each.SeriesDescription[:16] for each in datasets}) == 7
    assert [each.image.series_number for each in result.summary.impression] == ["1", "2", "1"]
    assert_one_value_for_each_quantity(out)
    wanted = [
        {labels[0]: both, labels[2]: axial_only},
        {labels[0]: both + BREATH_MM, labels[1]: coronal_only + BREATH_MM},
    ]
    for seg, places in zip(segs, wanted, strict=True):
        points = seg_points(seg)
        assert list(points) == list(places)
        assert all(np.linalg.norm(points[k].mean(axis=0) - at) < 4 for k, at in places.items())
    assert segs[0].SegmentSequence[0].TrackingUID == segs[1].SegmentSequence[0].TrackingUID
    referred = [
        item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for element in report.iterall()
        if element.keyword == "ContentSequence"
        for item in element.value
        if item.get("ValueType") == "IMAGE"
        and "ReferencedSegmentNumber" in item.ReferencedSOPSequence[0]
    ]
    assert referred == [seg.SOPInstanceUID for seg in (*segs, segs[0], regions[0])]
    assert "5.9 times" in sr_text(summary) and "Solid masses and the ducts were not" in sr_text(
        summary
    )


def test_a_real_coronal_t2_goes_from_orthanc_and_back_and_the_t1_is_declined(
    data, orthanc, node, tmp_path
):
    t2 = sorted((data / "dicom" / "t2-coronal").iterdir())
    first = pydicom.dcmread(t2[0])
    same = {k: first[k].value for k in ("StudyInstanceUID", "PatientID", "PatientName")}
    t1 = edited((data / "dicom" / "t1-axial").iterdir(), tmp_path / "t1", **same)
    node.start()
    orthanc.upload([*t2, *t1])
    orthanc.forward()
    story = node.reaches("sent", images=54)
    assert "MRContrast one of T2 (it is T1)" in json.dumps(story, default=str)

    results = orthanc.results()
    *key_images, summary, measurements, region = results
    assert {dataset.Modality for dataset in key_images} == {"OT"}
    assert [dataset.Modality for dataset in (summary, measurements, region)] == ["SR", "SR", "SEG"]
    paths = save(results, tmp_path / "back")
    assert [error for path in paths for error in dciodvfy_errors(path)] == []
    assert "T2 series searched: coronal." in sr_text(summary) and "PKD2" not in sr_text(summary)
    assert region.FrameOfReferenceUID == first.FrameOfReferenceUID
    points = dcmqi_points(paths[-1], tmp_path / "dcmqi")["Pancreas region"]

    # Places in the head, body and tail, model-labelled from pictures of the slices.
    (stack,) = build_stacks(read_study(t2).frames)
    indices = stack.grid.indices(points)
    assert np.abs(indices - indices.round()).max() < 0.01
    segmented = set(map(tuple, indices.round().astype(int).tolist()))
    assert {(13, 138, 112), (12, 115, 152), (15, 114, 170)} <= segmented
    assert 25 < len(points) * stack.grid.voxel_ml[0] < 150

"""The bundled models on real scans that they did not train on."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.settings import Settings
from dicom_node.series.convert import decimals, write_ct_series
from pipelines import catalogue, nifti
from pipelines.context import Models, Scan
from pipelines.findings import Findings
from pipelines.geometry.volume import Grid, Volume
from pipelines.gland.plausibility import cautions
from pipelines.training.metrics import dice
from tests.support.images import enhanced, save
from tests.support.reading import as_set, seg_points


@pytest.fixture(scope="module")
def models():
    return Models()


def assess(hu, grid, models, box=None):
    volume = Volume.of(hu[box], grid.crop(box)) if box else Volume.of(hu, grid)
    return catalogue.assess("subregion", Scan(volume, models))


def test_a_scan_with_no_pancreas_or_half_of_one_is_not_assessed(data, models):
    chest = nifti.read_array(data / "abdomen-ct" / "chest_no_pancreas.nii.gz")
    assert "no pancreas" in assess(*chest, models).reason
    hu, grid = nifti.read_array(data / "abdomen-ct" / "amos_0018.nii.gz")
    labels, _ = nifti.read_array(data / "abdomen-ct" / "amos_0018_labels.nii.gz")
    levels = np.argwhere(labels == 10)[:, 0]
    plane = (slice(0, grid.rows), slice(0, grid.columns))
    assert (
        "cut off"
        in assess(hu, grid, models, (slice(int(np.median(levels)), len(hu)), *plane)).reason
    )
    assert "no pancreas" in assess(hu, grid, models, (slice(0, levels.min() - 1), *plane)).reason
    assert "not Hounsfield units" in assess(hu + 1024, grid, models).reason


def test_missing_slices_are_stated_and_too_many_stop_the_numbers(abdomen, models):
    hu, grid, pancreas = abdomen
    level = pancreas.sum(axis=(1, 2)).argmax()

    def without(count):
        kept = np.delete(np.arange(len(hu)), np.arange(level, level + count))
        return assess(
            hu[kept],
            Grid(grid.origins[kept], grid.row_step, grid.column_step, *grid.shape[1:]),
            models,
        )

    assert any("1 slice(s) missing" in note for note in without(1).notes)
    assert "slices are missing" in without(4).reason


def test_a_tilted_uneven_scan_gives_the_same_volume(abdomen, models):
    hu, grid, _ = abdomen
    straight = assess(hu, grid, models)
    kept = np.array([*range(40), *range(41, 80, 2)])
    shifts = (kept - 40) // 2  # each slice starts further back, as with a tilted gantry
    sheared = np.stack(
        [np.roll(hu[k], -shift, axis=0) for k, shift in zip(kept, shifts, strict=True)]
    )
    origins = grid.origins[kept] + np.outer(shifts, grid.row_step)
    tilted = assess(
        sheared, Grid(origins, grid.row_step, grid.column_step, *grid.shape[1:]), models
    )
    assert isinstance(tilted, Findings)
    volumes = [findings.structures[-1].measurements[0].value for findings in (straight, tilted)]
    assert volumes[1] == pytest.approx(volumes[0], rel=0.05)


def _turned(datasets, rows, columns):
    for dataset in datasets:
        far = np.array([columns < 0, rows < 0, 0]) * 511 * float(dataset.PixelSpacing[0])
        dataset.ImagePositionPatient = decimals(far + np.array(dataset.ImagePositionPatient, float))
        dataset.ImageOrientationPatient = [columns, 0, 0, 0, rows, 0]
        dataset.PixelData = dataset.pixel_array[::rows, ::columns].tobytes()
    return datasets


def _reordered(datasets):
    for dataset, number in zip(
        datasets, np.random.default_rng(0).permutation(len(datasets)), strict=True
    ):
        dataset.InstanceNumber = int(number)
    return sorted(datasets, key=lambda dataset: dataset.InstanceNumber)


def _recompressed(datasets):
    for dataset in datasets:
        dataset.compress(uid.JPEG2000Lossless)
    return datasets


def _gland(files, out):
    result = analyse("1", files, out, Settings())
    assert result.pipelines["subregion"].status == "assessed"
    return np.concatenate(list(seg_points(pydicom.dcmread(out / "anatomy-seg.dcm")).values()))


@pytest.fixture(scope="module")
def portal(data, tmp_path_factory):
    files = sorted((data / "dicom" / "three-phase-ct" / "series-103").iterdir())
    return files, _gland(files, tmp_path_factory.mktemp("portal"))


@pytest.mark.parametrize(
    "name", ["flipped", "prone", "reordered", "recompressed", "enhanced", "coronal"]
)
def test_the_same_scan_in_another_form_gives_the_same_gland(portal, tmp_path, name):
    files, expected = portal
    datasets = sorted(
        map(pydicom.dcmread, files), key=lambda dataset: dataset.ImagePositionPatient[2]
    )
    for dataset in datasets:
        dataset.decompress()
    origin, step = (
        np.array(datasets[0].ImagePositionPatient, float),
        np.array([0.820312, 0.820312, 2.5]),
    )
    if name == "coronal":
        hu = np.stack([dataset.pixel_array for dataset in datasets]).transpose(1, 0, 2)
        volume = Volume.of(hu, Grid.regular(hu.shape, origin, np.diag(step)[[1, 2, 0]]))
        files = write_ct_series(volume, tmp_path / "in", "coronal", "P", "coronal")
    else:
        change = {
            "flipped": lambda: _turned(datasets, 1, -1),
            "prone": lambda: _turned(datasets, -1, -1),
            "reordered": lambda: _reordered(datasets),
            "recompressed": lambda: _recompressed(datasets),
            "enhanced": lambda: [enhanced(datasets[::-1])],
        }[name]
        files = save(change(), tmp_path / "in")
    a, b = (
        as_set(np.round((points - origin) / step))
        for points in (expected, _gland(files, tmp_path / "out"))
    )
    assert 2 * len(a & b) / (len(a) + len(b)) >= 0.97


def test_a_fatty_gland_is_segmented_on_both_sides_of_its_missing_neck(data, models):
    # A training scan: this checks the joining of components, and says nothing of accuracy.
    hu, grid = nifti.read_array(data / "abdomen-ct" / "totalseg_example.nii.gz")
    labels, _ = nifti.read_array(data / "abdomen-ct" / "totalseg_example_labels.nii.gz")
    gland = Scan(Volume.of(hu, grid), models).gland
    assert dice(gland.mask.whole(), labels == 7) > 0.8
    assert any("was discontinuous" in note for note in cautions(gland))


def test_a_segmentation_that_stops_short_of_what_was_located_comes_with_a_warning(abdomen, models):
    hu, grid, _ = abdomen
    gland = Scan(Volume.of(hu, grid), models).gland
    for fraction, warned in ((0.02, False), (0.2, True)):
        notes = cautions(replace(gland, left_out_ml=fraction * gland.mask.volume_ml))
        assert any("may be incomplete" in note for note in notes) == warned

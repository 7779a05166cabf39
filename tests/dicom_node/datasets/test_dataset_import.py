import csv
import json
import stat
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from dicom_node.series.convert import derived_uid, write_ct_series
from pipelines import nifti
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid, Volume
from pipelines.training.cases import Tissue, load_cases, with_unlabelled
from tests.support.commands import invoke
from tests.support.peers import call

GRID = Grid.regular((12, 20, 27), np.array([-9.0, 4, 30]), np.diag([0.8, 1.1, 2.5])[::-1])
TUMOUR, GLAND = np.zeros((2, *GRID.shape), bool)
TUMOUR[3:6, 4:7, 15:22], GLAND[2:8, 3:9, 5:20] = True, True


def scan(seed, patient):
    hu = np.random.default_rng(list(seed.encode())).integers(-100, 200, GRID.shape)
    files = write_ct_series(Volume.of(hu, GRID), Path("in", seed), seed, patient, "Dr Secret's")
    return hu, files


def write_seg(files, segments, name, kind="BINARY", maker="Viewer"):
    descriptions = [
        hd.seg.SegmentDescription(n, label, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for n, label in enumerate(segments, 1)
    ]
    pixels = np.stack(list(segments.values()), axis=-1).astype(np.uint8)
    sources = list(map(pydicom.dcmread, files))
    identity = hd.UID(), 5, hd.UID(), 1, maker, "model", "1", "1"
    hd.seg.Segmentation(sources, pixels, kind, descriptions, *identity).save_as(name)


def imported(*options):
    invoke("dataset", "import", "in", "--out", "set", *options)
    key = {
        row["StudyInstanceUID"]: row["case"]
        for row in csv.DictReader(Path("set-key.csv").read_text().splitlines())
    }
    cases = load_cases(Path("set"), of_gland=False)[1]
    if Path("set/imagesUnlabelled").exists():
        cases = with_unlabelled(cases, Path("set/imagesUnlabelled"))
    by_name = {case.name: case for case in cases}
    return lambda seed: by_name.get(key.get(derived_uid(seed, "study")))


def test_seg_and_nifti_labels_land_on_their_voxels_and_nothing_names_a_patient():
    hu, files = scan("a", "MRN001")
    write_seg(files, {"Tumor 1": TUMOUR, "Pancreas": GLAND, "Stent": ~GLAND}, "in/a.dcm")
    write_seg(scan("b", "MRN001")[1], {"GTV, primary+5": TUMOUR}, "in/b.dcm", "LABELMAP")
    write_seg(scan("c", "MRN002")[1], {"Solid lesion 1": TUMOUR}, "in/c.dcm", maker="pancreas-node")
    scan("d", "MRN003")
    # Saved the other way round along two axes, as many tools do.
    turned = Grid(GRID.origins[::-1] + 19 * GRID.row_step, -GRID.row_step, GRID.column_step, 20, 27)
    Path("labels").mkdir()
    nifti.write_array(7 * TUMOUR[::-1, ::-1].astype("u1"), turned, Path("labels/mrn003.nii.gz"))
    options = (
        "--labels",
        "labels",
        "--label",
        "tumour=7",
        "--label",
        "tumour=gtv, primary+5",
        "--label",
        "ignore=Stent",
    )
    case = imported(*options, "--test-share", 0)

    image, tissue, grid = case("a").read()
    assert np.array_equal(image, hu) and np.allclose(grid.origins, GRID.origins)
    assert np.array_equal(tissue == Tissue.PARENCHYMA, GLAND & ~TUMOUR)
    for seed in "abd":
        assert np.array_equal(case(seed).read()[1] == Tissue.LESION, TUMOUR)
    assert set(case("b").tissues.values()) == {Tissue.LESION}  # its gland is not background
    assert case("a").patient == case("b").patient != case("d").patient
    assert case("c").labels is None
    names = " ".join(map(str, Path("set").rglob("*"))) + Path("set/dataset.json").read_text()
    assert "MRN" not in names.upper() and "Secret" not in names and "1.2.826" not in names
    assert stat.S_IMODE(Path("set-key.csv").stat().st_mode) == 0o600


def test_a_seg_written_by_dcmqi_is_read():
    scan("a", "MRN001")
    nifti.write_array(TUMOUR.astype("u1"), GRID, Path("mask.nii.gz"))
    code = {"CodeValue": "4147007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Mass"}
    segment = {"labelID": 1, "SegmentLabel": "Mass", "SegmentAlgorithmType": "MANUAL"}
    segment |= {f"SegmentedProperty{kind}CodeSequence": code for kind in ("Category", "Type")}
    Path("meta.json").write_text(json.dumps({"segmentAttributes": [[segment]]}))
    inputs = "--inputImageList", "mask.nii.gz", "--inputDICOMDirectory", "in/a"
    call("itkimage2segimage", *inputs, "--inputMetadata", "meta.json", "--outputDICOM", "in/seg")
    assert np.array_equal(imported()("a").read()[1] == Tissue.LESION, TUMOUR)


def test_a_test_patient_has_no_scan_on_the_training_side():
    for patient in "AB":
        for visit in "12":
            write_seg(
                scan(patient + visit, patient)[1], {"pdac": TUMOUR}, f"in/{patient}{visit}.dcm"
            )
        scan(patient + "3", patient)
    case = imported("--test-share", 0.5)
    splits = [[getattr(case(p + visit), "split", None) for visit in "123"] for p in "AB"]
    assert sorted(splits, key=str) == [["test", "test", None], ["train"] * 3]


@pytest.mark.parametrize(
    "cause", ["segment 'Blob'", "segment 'Mass'", "label 3", "not on the grid", "has its name"]
)
def test_a_label_file_that_cannot_be_placed_stops_the_import(cause):
    files = scan("a", "MRN001")[1]
    shifted = Grid(GRID.origins + (0.4, 0, 0), GRID.row_step, GRID.column_step, 20, 27)
    if "segment" in cause:
        write_seg(files, {"Liver": GLAND, cause.split("'")[1]: TUMOUR}, "in/labels.dcm")
    else:
        name = "in/other.nii" if "name" in cause else "in/MRN001.nii"
        values = TUMOUR.astype("u1") * (3 if "3" in cause else 1)
        nifti.write_array(values, shifted if "grid" in cause else GRID, Path(name))
    with pytest.raises(InputError, match=rf"in/\w+\.(nii|dcm).*{cause}"):
        invoke("dataset", "import", "in", "--out", "set", "--label", "tumour=1")
    assert [path.name for path in Path().iterdir()] == ["in"]

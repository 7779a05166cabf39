"""SEGs that come back to the node: which are kept, and the AI's Dice against them."""

import json
import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pydicom
import pytest
from sqlalchemy import select

from dicom_node.datasets.references import dice_against_references
from dicom_node.housekeeping.backups.create import back_up
from dicom_node.housekeeping.retention import RetentionRound
from pipelines import nifti
from pipelines.findings import NotAssessed
from storage.tables.core import Event, now
from tests.support.archive import Archive
from tests.support.cases import CYST, SOLID, Site, cyst, no_key_images, solid  # noqa: F401
from tests.support.images import save, stacks_of
from tests.support.outlines import AI_CYST, AI_SOLID, box, drawn
from tests.support.peers import call, storescu

pytestmark = pytest.mark.usefixtures("no_key_images")
WIDER = box((0, 3), (3, 8), (6, 10))  # 60 voxels, of which the AI's solid lesion has 40


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "node").analyse(pdac=[solid()], pcn=[cyst(None)])


def dice(site):
    return site.study(lambda study: dice_against_references(site.spool, study.published[-1]))


def kept(site):
    return [path.stem for path in site.spool.references(site.uid)]


def test_only_a_persons_outline_is_kept_and_none_starts_an_analysis(site):
    own, before = site.objects()["findings-seg.dcm"], site.study(lambda s: (s.status, len(s.runs)))
    site.receive([own])
    own.SOPInstanceUID = "1.2.9"  # as some archives do
    unchanged = drawn(site.images, {"Tumour": AI_SOLID})
    site.receive([own, unchanged, drawn(site.images, {"Tumour": WIDER}, "another AI")])
    assert kept(site) == [] and dice(site) == {}

    # A viewer keeps our algorithm's name. The cyst was only confirmed, so it does not count.
    corrected = drawn(site.images, {SOLID: WIDER, CYST: AI_CYST}, "finder", ContentDate="20300101")
    site.receive([corrected, corrected])
    assert kept(site) == [corrected.SOPInstanceUID]
    assert dice(site) == {"lesion": pytest.approx(0.8)}
    assert site.study(lambda s: (s.status, len(s.runs))) == before
    events = site.ask(lambda session: session.scalars(select(Event.message)).all())
    assert sum("kept a reference" in message for message in events) == 1

    both = {"Tumour": WIDER | AI_CYST}
    site.receive([drawn(site.images, both, kind="LABELMAP", ContentDate="20300102")])
    site.receive([drawn(site.images, {"Tumour": ~WIDER}, ContentDate="20291231")])
    assert dice(site) == {"lesion": pytest.approx(2 * 80 / 180)}  # the newest that was made


def test_a_seg_that_is_sent_again_with_another_name_for_a_segment_replaces_itself(site):
    site.receive([seg := drawn(site.images, {"Segment 1": WIDER | AI_CYST})])
    assert dice(site) == {}
    seg.SegmentSequence[0].SegmentLabel = "Tumour"
    site.receive([seg])
    assert dice(site) == {"lesion": pytest.approx(2 * 80 / 180)}


def test_a_missed_lesion_scores_0_and_one_that_was_not_sought_has_no_dice(tmp_path):
    site = Site(tmp_path / "node", results={"send_not_assessed": True})
    site.receive([drawn(site.images, {"Mass": WIDER, "Stent": AI_CYST})])
    assert dice(site.analyse()) == {"lesion": 0}
    assert dice(site.analyse(pdac=NotAssessed("no contrast"), pcn=NotAssessed("none"))) == {}


@pytest.mark.slow
def test_a_seg_from_dcmqi_comes_over_the_network(site, listening):
    grid = stacks_of(site.images, Path("in"))[0].grid
    code = {"CodeValue": "4147007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Mass"}
    segment = {"labelID": 1, "SegmentLabel": "Mass", "SegmentAlgorithmType": "SEMIAUTOMATIC"}
    segment |= {f"SegmentedProperty{kind}CodeSequence": code for kind in ("Category", "Type")}
    segment |= {"SegmentAlgorithmName": "brush"}
    Path("meta.json").write_text(json.dumps({"segmentAttributes": [[segment]]}))
    for name, voxels in {"same": AI_SOLID, "wider": WIDER}.items():
        nifti.write_array(voxels.astype(np.uint8), grid, Path("mask.nii.gz"))
        inputs = "--inputImageList", "mask.nii.gz", "--inputDICOMDirectory", "in"
        call("itkimage2segimage", *inputs, "--inputMetadata", "meta.json", "--outputDICOM", name)
    damaged = pydicom.dcmread("wider")
    damaged.SOPInstanceUID, damaged.PixelData = "1.2.9", b"\1\1"
    scp = listening()
    shutil.copytree(site.spool.root / "results", scp.spool.root / "results", dirs_exist_ok=True)
    files = ["same", "wider", site.files()["findings-seg.dcm"], *save([damaged], Path("bad"))]
    storescu(scp.port, files, "-R")
    (reference,) = scp.spool.references(site.uid)
    assert reference.stem == pydicom.dcmread("wider").SOPInstanceUID and not scp.arrivals
    assert "dropped a SEG from ORTHANC: its frames" in scp.messages[1]
    site.receive([pydicom.dcmread(reference)])
    assert dice(site) == {"lesion": pytest.approx(2 * 40 / (60 + 80))}


def test_references_are_backed_up_and_go_with_the_results(tmp_path):
    archive = Archive(tmp_path, retention={"images_days": 30, "results_days": 60}).begin()
    for uid, days in {"1": 61, "2": 1, "8": 2, "9": 0}.items():
        if uid < "8":  # the images of the others never came
            archive.add(uid)
        archive.spool.keep_reference(archive.spool.stage([b"SEG"]), uid, "7")
        os.utime(archive.spool.reference_folder(uid), (time.time() - days * 86400,) * 2)
    back_up(archive.settings, archive.database, tmp_path / "backup", lambda *_: None, lean=True)
    assert len(list(tmp_path.glob("backup/files/results/*/references/7.dcm"))) == 4
    assert "reference outline" in archive.round()["results", "2"]
    assert archive.folders("results") == ["2", "9"]
    list(RetentionRound(archive.settings, archive.database, now() + timedelta(days=60)))
    assert archive.folders("results") == []

"""What the signed report holds, and what a destination that waits for it gets."""

import itertools
import json
import unicodedata
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pydicom
import pytest

from dicom_node.cases.state import case_of
from dicom_node.config.peers import KINDS
from dicom_node.results.assignment import Term
from dicom_node.results.study_result import PipelineResult
from dicom_node.summary.study import summarise
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.lanes import assign
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Reader
from pipelines.adpkd.pipeline import COUNT
from pipelines.clinical import codes, staging
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.findings import Assessment, Measurement, Segment, Structure
from pipelines.geometry.volume import Mask
from storage.tables.accounts import User
from tests.support import balls
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    DOUBLE_DUCT,
    DUCT,
    SOLID,
    SUE,
    Site,
    blank_key_images,  # noqa: F401
    cyst,
    findings,
    solid,
    verdict,
)
from tests.support.destinations import peer, send, status
from tests.support.images import series
from tests.support.peers import dciodvfy_errors
from tests.support.reading import as_set, dcmqi_points, seg_points, sr_text
from tests.support.signed import groups_of, pdf_text

SIGNED, ON_MR, SECOND_SOLID = "verified-1-sr.dcm", f"{CYST} on MR", "Solid lesion 2"
BILE_DUCT, SMA, VEIN = "Bile duct", "SMA", "SMV or portal vein"
CONTACTS = {SOLID: {SMA: 200, VEIN: 40}, SECOND_SOLID: {SMA: 0, VEIN: 90}}
PLACES = [SOLID, SECOND_SOLID, CYST, DUCT, BILE_DUCT, SMA, VEIN]
CORRECTED_MM = 37
undrawn = pytest.mark.usefixtures("blank_key_images")


def drawing(*lesions, duct_mm=6):
    """In place of a pipeline: these lesions, both ducts, and the vessels that they touch."""

    def assess(scan, _others):
        def drawn(structure):
            n = PLACES.index(structure.label)
            box = (slice(n, n + 3), slice(n, n + 4), slice(n + 1, n + 2))
            mask = Mask(scan.volume.grid, box, np.ones((3, 4, 1), bool))
            angles = CONTACTS.get(structure.label, {}).items()
            numbers = (Measurement(staging.CONTACTS[name], degrees) for name, degrees in angles)
            described = (structure.label, structure.kind, structure.category)
            measured = (*structure.measurements, *numbers)
            return Segment(*described, measured, mask, (255, 0, 0))

        found = findings(scan.volume.grid, lesions, duct_mm=duct_mm, bile_mm=5)
        touched = {name for each in lesions for name in CONTACTS.get(each.label, ())}
        vessels = [
            Structure(n, codes.MASS, codes.ANATOMICAL_STRUCTURE, ()) for n in sorted(touched)
        ]
        return replace(found, structures=tuple(map(drawn, (*found.structures, *vessels))))

    return assess


def waiting_site(folder, images=None, objects=("seg", "sr", "key_image"), **settings):
    return Site(folder, [peer(wait_for_reading=True, objects=objects)], images=images, **settings)


def in_dispute(site):
    """From here on, the senior's word decides."""
    site.read(ANN, "other"), site.read(BOB, "no lesion")
    return site


def to_be_sent(site):
    """By file."""
    files = site.study(
        lambda study: [
            result.file
            for result in study.published[-1].objects
            if any(delivery.state == "pending" for delivery in result.deliveries)
        ]
    )
    paths = site.files()
    return {file: pydicom.dcmread(paths[file]) for file in files}


def segments_in(objects):
    """Each segment's points, by its source series and its label."""
    return {
        (seg.ReferencedSeriesSequence[0].SeriesInstanceUID, label): as_set(points)
        for seg in objects.values()
        if seg.Modality == "SEG"
        for label, points in seg_points(seg).items()
    }


def assert_cites_what_is_sent(report, sent, confirmed):
    by_uid = {each.SOPInstanceUID: each for each in sent.values()}
    listed = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    for label, group in groups_of(report).items():
        assert ("Referenced Segment" in group) == (label in confirmed)
        if cited := group.get("Referenced Segment"):
            seg = by_uid[cited.ReferencedSOPInstanceUID]
            segment = seg.SegmentSequence[cited.ReferencedSegmentNumber - 1]
            assert segment.TrackingUID == group["Tracking Unique Identifier"]
            assert label.startswith(segment.SegmentLabel)
            assert seg.SeriesInstanceUID in [each.SeriesInstanceUID for each in listed]


def ct_case(folder):
    """With the segments that stand or fall with each subject."""
    site = waiting_site(folder, objects=list(KINDS))
    site.analyse(pdac=drawing(solid()), pcn=drawing(cyst("precancerous")))
    labels = {SOLID: [SOLID, SMA, VEIN], CYST: [CYST], DUCT: [DUCT, BILE_DUCT]}
    return site, {name: {("1.2.3.4", each) for each in own} for name, own in labels.items()}


def ct_and_mr_case(folder):
    images = series(range(0, 24, 2))
    axial = replace(balls.AXIAL, origins=balls.AXIAL.origins * (1, 1, 1.5))
    for number, grid in enumerate((axial, balls.CORONAL), 1):
        images += balls.scan_of(grid, "1.2.3", number, **balls.T2)
    site = waiting_site(folder, images, routing={"subregion": {"enabled": False}})
    on_mr = balls.outlining("cystic on MR", second_on_other=True)
    site.analyse(pdac=drawing(), pcn=drawing(cyst("precancerous")), adpkd=on_mr)
    return site, {
        CYST: {("1.2.3.4", CYST)},
        DUCT: {("1.2.3.4", DUCT), ("1.2.3.4", BILE_DUCT)},
        ON_MR: {("1.2.3.1", CYST), ("1.2.3.2", CYST)},
        balls.SECOND: {("1.2.3.2", balls.SECOND)},
    }


def assert_only_what_stands_is_sent(site, segments_of, mixes):
    """A mix has a letter for each subject: it is agreed with, corrected or rejected.

    Nothing leaves meanwhile, so each mix after the first is a correction of a signed report.
    """
    drawn = segments_in(in_dispute(site).objects())
    for number, mix in enumerate(mixes, 1):
        said = dict(zip(segments_of, mix, strict=True))
        verdicts = {}
        for label, letter in said.items():
            corrected = {"calibre_mm": 7} if label == DUCT else {"long_axis_mm": CORRECTED_MM}
            verdicts[label] = verdict(
                "no lesion" if letter == "r" else "agree",
                measurements=corrected if letter == "c" else {},
            )
        site.read(SUE, verdicts, ReadingRole.CORRECTION if number > 1 else ReadingRole.ARBITRATION)

        sent = to_be_sent(site)
        report = sent[f"verified-{number}-sr.dcm"]
        unsigned = {d.Modality for f, d in sent.items() if not f.startswith(f"verified-{number}-")}
        assert f"verified-{number}-key-1.dcm" in sent, mix
        assert ("SR" in unsigned) == (set(mix) == {"a"}), mix
        if set(mix) != {"a"}:
            assert unsigned == (set() if "r" in mix else {"SEG"}), mix
        assert not any(f.startswith("verified") and f"-{number}-" not in f for f in sent), mix

        confirmed = [label for label, letter in said.items() if letter != "r"]
        standing = {key for label in confirmed for key in segments_of[label]}
        assert segments_in(sent) == {key: drawn[key] for key in standing}, mix
        assert_cites_what_is_sent(report, sent, confirmed)

        pdf = sent.get(f"verified-{number}-pdf.dcm")
        for text in (sr_text(report), *([pdf_text(pdf)] if pdf else [])):
            for label, letter in said.items():
                size_mm = {"a": 14 if "MR" in label or "2" in label else 15, "c": CORRECTED_MM}
                if label == DUCT:
                    assert (f"{DUCT}: REJECTED" in text) == (letter == "r"), mix
                    assert ("Duct dilatation" in text) == (letter != "r"), mix
                    assert (f"{DUCT}: 7" in text) == (letter == "c"), mix
                elif letter == "r":
                    assert f"{label}: long" not in text and f"{label} (1" in text, mix
                else:
                    assert f"{label}: long axis {size_mm[letter]} mm" in text, mix
            assert ("encasement" in text) == (SOLID in confirmed), mix


@undrawn
def test_a_destination_that_waits_gets_no_finding_that_a_correction_rejects(tmp_path):
    assert_only_what_stands_is_sent(*ct_case(tmp_path / "ct"), ["aaa", "rca"])
    assert_only_what_stands_is_sent(*ct_and_mr_case(tmp_path / "both"), ["rrar", "aarc"])


@undrawn
@pytest.mark.slow
@pytest.mark.parametrize("case", [ct_case, ct_and_mr_case])
def test_whatever_the_verdicts_a_destination_that_waits_gets_only_what_stands(tmp_path, case):
    site, segments_of = case(tmp_path)
    mixes = itertools.product("acr", repeat=len(segments_of))
    assert_only_what_stands_is_sent(site, segments_of, mixes)


@undrawn
@pytest.mark.parametrize(("shape", "kind"), [((16, 12), "BINARY"), ((13, 11), "FRACTIONAL")])
def test_the_signed_seg_has_the_confirmed_pixels_and_only_their_vessels(tmp_path, shape, kind):
    images = series(range(0, 24, 2), pixels=np.zeros(shape, np.int16))
    site = waiting_site(tmp_path, images, results={"omit_empty_frames": kind != "BINARY"})
    site.analyse(pdac=drawing(solid(), Lesion(label=SECOND_SOLID, kind="solid"), duct_mm=None))
    proposed = site.objects()["findings-seg.dcm"]
    for reader in (ANN, BOB):
        site.read(reader, {SOLID: "no lesion", SECOND_SOLID: "agree"})

    sent, path = to_be_sent(site), site.files()["verified-1-seg.dcm"]
    seg, before = sent[path.name], seg_points(proposed)
    expected = {label: as_set(before[label]) for label in (SECOND_SOLID, DUCT, BILE_DUCT, VEIN)}
    for points in (seg_points(seg), dcmqi_points(path, tmp_path / "dcmqi")):
        assert {label: as_set(each) for label, each in points.items()} == expected
    assert seg.SegmentationType == kind and "nverified" not in str(seg)
    assert seg.file_meta.MediaStorageSOPInstanceUID == seg.SOPInstanceUID != proposed.SOPInstanceUID
    assert dciodvfy_errors(path) == dciodvfy_errors(site.files()[SIGNED]) == []
    assert_cites_what_is_sent(sent[SIGNED], sent, [SECOND_SOLID])


@undrawn
def test_a_destination_that_does_not_wait_gets_every_signed_report(tmp_path):
    site = in_dispute(Site(tmp_path).analyse(pdac=[solid()]))
    site.read(SUE, "agree", ReadingRole.ARBITRATION)
    site.read(SUE, "no lesion", ReadingRole.CORRECTION)
    assert to_be_sent(site).keys() == site.files().keys()


@undrawn
def test_what_the_readers_denied_is_nowhere_else_in_the_signed_summary(tmp_path):
    def with_more(scan, _others):
        sizes = {"duct_mm": 6, "bile_mm": 12, "obstruction": DOUBLE_DUCT}
        found = findings(scan.volume.grid, [solid()], **sizes)
        lesion, duct, bile_duct = found.structures
        duct = replace(duct, assessments=(Assessment("cut_off", "Abrupt cut-off", "found"),))
        limits = (f"{SOLID} may be larger.",)
        return replace(found, structures=(lesion, duct, bile_duct), limits=limits)

    site = in_dispute(Site(tmp_path).analyse(pdac=with_more))
    assert "cut-off: found" in sr_text(site.objects()["summary-sr.dcm"])
    site.read(SUE, {SOLID: "no lesion", DUCT: "dilated duct"}, ReadingRole.ARBITRATION)
    said = sr_text(site.objects()[SIGNED])
    assert "obstruction is REJECTED" in said and "cut-off" not in said
    assert said.index(f"what was REJECTED: {SOLID}.") < said.index("may be larger")
    for number, (kind, has_mass) in enumerate((("SCN", False), ("solid tumour", True)), 2):
        site.read(SUE, {SOLID: kind, DUCT: "agree"}, ReadingRole.CORRECTION)
        said = sr_text(site.objects()[f"verified-{number}-sr.dcm"])
        assert ("No mass was identified" not in said) == has_mass


def test_a_cyst_that_was_rejected_on_mr_is_not_counted():
    counted = PipelineResult(
        status="assessed",
        measurements={"Pancreas": {COUNT.key: 1}},
        terms={COUNT.key: Term.model_validate(COUNT, from_attributes=True)},
        remarks=["A remark on cysts."],
        concerns=Concerns(lesions=[Lesion(label=CYST, kind="cystic on MR")]),
    )
    results = {"adpkd": counted}
    assignment = assign(results, ["MR"])
    for said, is_counted in (("cyst", True), ("no lesion", False)):
        conclusion = conclude(assignment.subjects, {CYST: verdict(said)})
        summary = summarise(results, assignment, conclusion)
        assert ("Pancreas" in [each.label for each in summary.findings]) == is_counted
        assert bool(summary.remarks) == is_counted


def test_an_unvalidated_class_leaves_no_trace_in_what_goes_to_the_pacs(tmp_path):
    def content(dataset):
        wanted = ("TextValue", "CodeMeaning", "SeriesDescription")
        words = [str(each.value) for each in dataset.iterall() if each.keyword in wanted]
        words += [pdf_text(dataset)] if dataset.Modality == "DOC" else []
        return " ".join(words), dataset.get("PixelData")

    sent = []
    for name, near in (("non-mucinous", False), ("malignant", True)):
        site = Site(tmp_path / name, [peer(objects=list(KINDS))])
        site.analyse(pcn=[cyst(name, validated=False, near=near)])
        saved = json.loads(site.files()["summary-sr.dcm"].with_name("result.json").read_text())
        assert saved["triage"]["lane"] == site.view().listed.lane == name
        assert site.view().listed.urgent == near
        site.read(ANN, "pseudocyst"), site.read(BOB, "pseudocyst")
        sent.append({file: content(dataset) for file, dataset in site.objects().items()})
    assert sent[0] == sent[1] and {"key-2.dcm", "verified-1-key-1.dcm"} < sent[0].keys()
    said, _ = sent[0]["summary-sr.dcm"]
    assert "Next: two radiologists" in said and "not validated" in said
    assert not any("mucinous" in text or "URGENT" in text for text, _ in sent[0].values())


@undrawn
def test_only_a_peer_that_lists_it_gets_the_pdf_and_its_return_starts_nothing(tmp_path, orthanc):
    assert "report-pdf.dcm" not in Site(tmp_path / "default").analyse().files()
    listing = orthanc.as_peer() | {"objects": "SR, PDF", "results_to": ["pacs", "other"]}
    site = Site(tmp_path / "site", [listing, peer(name="other", ae_title="OTHER")])
    site.analyse(pcn=[cyst("precancerous")]).read(ANN, "agree")
    send(site)
    states = site.study(
        lambda study: {
            (delivery.peer, delivery.state)
            for result in study.published[-1].objects
            for delivery in result.deliveries
            if result.kind == "pdf"
        }
    )
    assert states == {("pacs", "sent"), ("other", "withheld")}
    held = orthanc.results()
    proposed, signed = (dataset for dataset in held if dataset.Modality == "DOC")
    assert len(orthanc.ask("/studies")) == 1
    assert "not verified" in pdf_text(proposed) and "Signed by Ann." in pdf_text(signed)
    assert (proposed.VerificationFlag, signed.VerificationFlag) == ("UNVERIFIED", "VERIFIED")
    for file in ("report-pdf.dcm", "verified-1-pdf.dcm"):
        assert dciodvfy_errors(site.files()[file]) == []

    before = status(site)
    site.receive(held)
    assert status(site) == before
    assert site.study(lambda study: (len(study.runs), study.images)) == (1, len(site.images))


WRITTEN = {
    "山田^花子": "膵尾部の嚢胞。",
    "حسن^ليلى": "كيس صغير",
    "Nguyễn^Zoë Łucja": "Größer, à revoir.",
}


@undrawn
@pytest.mark.parametrize(
    ("character_set", "patient"),
    [
        ("ISO_IR 100", "Müller^Jörg"),
        pytest.param(None, "Test^One", marks=pytest.mark.slow),
        pytest.param("ISO_IR 127", "قباني^نزار", marks=pytest.mark.slow),
        pytest.param(["", "ISO 2022 IR 87"], "Sato^Taro=佐藤^太郎", marks=pytest.mark.slow),
        pytest.param("ISO_IR 192", "Иванов^Пётр", marks=pytest.mark.slow),
    ],
)
def test_names_and_comments_survive_any_character_set(tmp_path, character_set, patient):
    def shows(pdf, text):
        """A PDF may hold Arabic in the order that it is drawn."""
        shown = unicodedata.normalize("NFKC", pdf_text(pdf))
        words = text.replace("^", " ").replace("=", " ").split()
        return all(word in shown or word[::-1] in shown for word in words)

    tags = {"SpecificCharacterSet": character_set, "PatientName": patient}
    site = Site(tmp_path, [peer(objects=list(KINDS))], tags)
    site.analyse(pcn=[cyst("precancerous")], pdac=[solid()])
    (first, _), (second, _), (third, _) = WRITTEN.items()
    site.read(Reader(first), {SOLID: "no lesion", CYST: "agree"}, comment=WRITTEN[first])
    site.read(Reader(second), {SOLID: "no lesion", CYST: "agree"}, comment=WRITTEN[second])
    site.read(Reader(second), "no lesion", ReadingRole.CORRECTION)
    site.read(Reader(third, senior=True), "agree", ReadingRole.ARBITRATION, comment=WRITTEN[third])

    objects = site.objects()
    assert {str(dataset.PatientName) for dataset in objects.values()} == {patient}
    for number, names in ((1, [first, second]), (2, [third])):
        report, pdf = (objects[f"verified-{number}-{kind}.dcm"] for kind in ("sr", "pdf"))
        assert [str(o.VerifyingObserverName) for o in report.VerifyingObserverSequence] == names
        assert dciodvfy_errors(site.files()[f"verified-{number}-sr.dcm"]) == []
        for name in names:
            assert f"{name.replace('^', ' ')}: {WRITTEN[name]}" in sr_text(report)
            assert shows(pdf, f"{name} {WRITTEN[name]} {patient}"), pdf_text(pdf)


@pytest.mark.slow
def test_no_comment_keeps_a_case_from_being_signed(tmp_path):
    """The fonts lack some scripts, and a comment may be longer than a page or have no spaces."""
    site = Site(tmp_path, [peer(objects=list(KINDS))]).analyse(pdac=[solid()])
    comments = {ANN: "ถุงน้ำ सिस्ट 낭종 🙂 **{nb}** <b> \\ (", BOB: "W" * 3000 + "\n." * 100}
    for reader, comment in comments.items():
        site.read(reader, "agree", comment=comment)
    signed = site.objects("verified")
    assert comments[ANN] in sr_text(signed[SIGNED])
    assert "**{nb}** <b>" in pdf_text(signed["verified-1-pdf.dcm"])
    pictures = [each.pixel_array for each in signed.values() if each.Modality == "OT"]
    assert len(pictures) > 1 and all(p.shape == (800, 800, 3) and p.any() for p in pictures)


@undrawn
@pytest.mark.parametrize("is_renamed", [False, True])
def test_others_can_write_while_the_report_is_drawn(tmp_path, is_renamed):
    site, drawn = Site(tmp_path).analyse(pdac=[solid()]), []
    site.read(ANN, "agree")

    def draw(summary, _figures):
        if not drawn:
            with site.database.write() as session:  # it would wait in vain for a held lock
                full_name = "Robert Brown" if is_renamed else ""
                session.add(User(name=BOB.name, full_name=full_name, roles=[]))
        drawn.append(summary.signatures[0])
        return [(np.full((8, 8, 3), len(drawn), np.uint8), "axial")]

    with patch("dicom_node.reports.key_images.draw", draw):
        assert site.read(BOB, "agree") == "closed"
    objects = site.objects("verified")
    assert len(drawn) == 1 + is_renamed and drawn[-1] in sr_text(objects[SIGNED])
    assert (objects["verified-1-key-1.dcm"].pixel_array == len(drawn)).all()
    assert site.ask(lambda session: len(case_of(session, site.uid).readings)) == 2

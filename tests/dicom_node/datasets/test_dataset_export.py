"""`dataset export`: which labels signed cases give, who goes where, and that nobody is named."""

import csv
import gzip
import json
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from dicom_node.datasets.splits import SPLITS, EarlierExport, Splitter
from dicom_node.triage.verdicts import Place
from pipelines.clinical import codes
from pipelines.errors import InputError
from pipelines.findings import Segment
from pipelines.geometry.volume import Mask
from pipelines.training.cases import Tissue, load_cases
from storage import tombstones
from storage.tables.accounts import AuditEntry
from storage.tables.exports import ExportedStudy
from tests.support import cases
from tests.support.cases import ANN, BOB, CYST, DUCT, SOLID, Site, no_key_images  # noqa: F401
from tests.support.commands import invoke
from tests.support.images import series
from tests.support.outlines import AI_CYST, AI_SOLID, box, drawn
from tests.support.rejection import rejection_note

pytestmark = pytest.mark.usefixtures("no_key_images")
WIDER, ELSEWHERE = box((0, 3), (3, 8), (6, 10)), box((7, 9), (8, 12), (1, 4))
NOTHING = np.zeros_like(WIDER)
ROOT = "1.2.840.99977"
TAGS = {
    "PatientName": "Quixote^Alonso",
    "PatientBirthDate": "19471009",
    "AccessionNumber": "ACCX7731",
    "StudyDate": "20240229",
    "InstitutionName": "La Mancha",
}


def study(number, patient, tags=None, **found):
    """Each has pixels of its own, and all share the node in the working folder."""
    uids = {"StudyInstanceUID": f"{ROOT}.{number}", "SeriesInstanceUID": f"{ROOT}.{number}.1"}
    uids |= tags or {}
    images = series(range(0, 24, 2), PatientID=patient, RescaleIntercept=-number, **uids, **TAGS)
    return Site(Path.cwd(), images=images).analyse(**found)


def signed(site, verdicts):
    site.read(ANN, verdicts)
    assert site.read(BOB, verdicts) == "closed"
    return site


def exported(out, *options):
    """By the studies' numbers, and what the command said."""
    said = invoke("dataset", "export", "--out", out, *options).output
    by_name = {case.name: case for case in load_cases(Path(out), of_gland=False)[1]}
    key = csv.DictReader(Path(f"{out}-key.csv").read_text().splitlines())
    return {int(row["StudyInstanceUID"].split(".")[-1]): by_name[row["case"]] for row in key}, said


def lesions(case):
    tissue = case.read()[1]
    return [np.argwhere(tissue == kind).tolist() for kind in (Tissue.LESION, Tissue.CYST)]


def only(tumour=(), cyst=()):
    return [np.argwhere(tumour).tolist(), np.argwhere(cyst).tolist()]


@pytest.mark.slow
def test_verdicts_and_outlines_become_labels_and_nothing_names_a_patient():
    both = {"pdac": [cases.solid()], "pcn": [cases.cyst(None)]}
    signed(study(1, "MRNX1", **both), {SOLID: "solid tumour", CYST: "no lesion"})
    signed(study(2, "0mrnx1", **both), "no lesion")
    site = signed(study(3, "MRNX3", **both), {SOLID: "pseudocyst", CYST: "no lesion"})
    site.receive([drawn(site.images, {SOLID: WIDER, CYST: AI_CYST}, "finder")])
    site = study(4, "MRNX4", **both)
    site.read(ANN, "no lesion")  # blind, so it must not show
    gland = box((3, 7), (3, 8), (4, 10))
    site.receive([drawn(site.images, {"GTV": ELSEWHERE, CYST: AI_CYST, "Pancreas": gland})])
    study(5, "MRNX5", **both).read(ANN, "no lesion")

    found, said = exported("first")
    assert set(found) == {1, 2, 3} and "segment 'GTV'; say what it is" in said
    found, _ = exported("set", "--label", "tumour=GTV")
    assert {number: lesions(case) for number, case in found.items()} == {
        1: only(tumour=AI_SOLID),
        2: only(),
        3: only(cyst=WIDER),
        4: only(tumour=ELSEWHERE, cyst=AI_CYST),
    }
    assert {n: set(case.model_labelled) for n, case in found.items() if case.model_labelled} == {
        1: {Tissue.LESION},
        4: {Tissue.CYST},
    }
    assert found[2].given == {Tissue.LESION, Tissue.CYST} and Tissue.PARENCHYMA in found[4].given
    assert found[1].patient == found[2].patient != found[3].patient
    assert np.array_equal(found[4].read()[0], [image.pixel_array - 4 for image in site.images])
    assert "export dataset" in site.ask(lambda s: s.scalars(select(AuditEntry.action)).all())

    secrets = ["quixote", "alonso", "mrnx", "1947-10", "2024-02", ROOT, "1.2.826", "1.2.3.5"]
    secrets += [value.lower() for value in TAGS.values()]
    for path in (path for path in Path("set").rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".gz":
            assert content[3:8] == bytes(5)  # gzip's own header has no name and no time
            header = nibabel.load(path).header
            texts = (header[key] for key in ("descrip", "aux_file", "intent_name", "db_name"))
            assert not header.extensions and not any(text.item() for text in texts)
            content = gzip.decompress(content)
        assert [s for s in secrets if s.encode() in bytes(path).lower() + content.lower()] == []


@pytest.mark.slow
@pytest.mark.parametrize("kept", [SOLID, CYST])
def test_one_correction_replaces_both_findings_that_it_joins(kept):
    site = signed(study(1, "A", pdac=[cases.solid()], pcn=[cases.cyst(None)]), "solid tumour")
    site.receive([drawn(site.images, {kept: (joined := WIDER | box((0, 1), (3, 8), (4, 6)))})])
    (case,) = exported("set")[0].values()
    assert lesions(case) == only(tumour=joined) and not case.model_labelled


@pytest.mark.slow
def test_a_lesion_with_no_outline_or_no_kind_keeps_its_study_out():
    signed(study(1, "A", pdac=[cases.indeterminate()]), "indeterminate")
    signed(study(2, "B", {"BurnedInAnnotation": "YES"}, pdac=[cases.solid()]), "agree")
    site = study(3, "C", pdac=[cases.solid()])
    place = Place(instance_uid=site.images[7].SOPInstanceUID, point=(-4.4, 11.2, 14))
    added = cases.verdict("cyst", place=place, measurements={"long_axis_mm": 6})
    signed(site, {SOLID: "no lesion", "Added lesion 1": added})
    site.receive([drawn(site.images, {"Cyst": AI_CYST | WIDER}, ContentDate="20300101")])
    with pytest.raises(InputError, match="no study has"):
        invoke("dataset", "export", "--out", "set")
    assert not list(Path().glob("*set*"))
    site.receive([drawn(site.images, {"Segment 1": ELSEWHERE}, ContentDate="20300102")])
    site.receive([drawn(site.images, {"Cyst": ELSEWHERE}, ContentDate="20300103")])
    found, said = exported("set")
    assert {number: lesions(case) for number, case in found.items()} == {3: only(cyst=ELSEWHERE)}
    assert "neither solid nor cystic" in said and "text in its pixels" in said


@pytest.mark.slow
def test_only_an_outline_of_the_signed_kind_stands_for_a_finding():
    cyst = {"pcn": [cases.cyst(None)]}
    site = study(1, "A", **cyst, duct_mm=8, obstruction="It ends abruptly.")
    signed(site, {CYST: "cyst", DUCT: "obstructed duct"})
    site = signed(study(2, "B", **cyst), "pseudocyst")
    site.receive([drawn(site.images, {"Lesion": AI_CYST | WIDER})])
    site = study(3, "C", **cyst)
    place = Place(instance_uid=site.images[7].SOPInstanceUID, point=(-4.4, 11.2, 14))
    added = cases.verdict("solid tumour", place=place, measurements={"long_axis_mm": 6})
    signed(site, {CYST: "no lesion", "Added lesion 1": added})
    site.receive([drawn(site.images, {"Cyst": ELSEWHERE})])
    site = signed(study(4, "D", **cyst), "cyst")
    site.receive(
        [drawn(site.images, {"Tumour": (touching := WIDER | box((0, 1), (3, 4), (5, 6)))})]
    )

    found, said = exported("set")
    assert {n: lesions(case) for n, case in found.items()} == {
        4: only(tumour=touching, cyst=AI_CYST & ~touching)
    }
    for finding in (
        f"{DUCT} was signed as obstructed duct, and no tumour",
        f"{CYST} was signed as pseudocyst, and no cyst",
        "Added lesion 1 was signed as solid tumour, and no tumour",
    ):
        assert finding in " ".join(said.split())


@pytest.mark.slow
def test_a_lesion_that_may_lie_in_another_organ_keeps_its_study_out():
    far, head = box((10, 12), (8, 12), (1, 4)), box((2, 4), (3, 8), (6, 10))
    gland = Segment("Pancreas head", codes.PANCREAS, codes.ANATOMICAL_STRUCTURE, (), None, (0,) * 3)

    def with_gland(scan, _):
        own = replace(gland, mask=Mask.of(head, scan.volume.grid), is_gland=True)
        return replace(cases.findings(scan.volume.grid), structures=(own,))

    for number, (found, label, voxels) in enumerate(
        [
            (with_gland, "Lesion", AI_SOLID),
            (with_gland, "Pancreatic lesion", far),
            (with_gland, "Lesion", far),
            ((), "Lesion", far),  # nothing says where the pancreas is
            ([cases.solid()], "Lesion", far),
        ]
    ):
        site = study(number, f"P{number}", pdac=found)
        site.receive([drawn(site.images, {label: voxels})])
    signed(site, "agree")
    found, said = exported("set")
    assert set(found) == {0, 1} and " ".join(said.split()).count("another organ") == 3
    assert set(exported("named", "--label", "tumour=Lesion")[0]) == {0, 1, 3, 4}


@pytest.mark.slow
def test_a_correction_of_an_older_version_goes_to_the_finding_at_its_place():
    second = "Solid lesion 2"
    both = [cases.solid(), cases.solid().model_copy(update={"label": second})]
    swapped = [both[1], both[0]]
    below, first_widened = box((2, 4), (3, 8), (6, 10)), box((0, 2), (3, 9), (6, 10))
    for number, verdicts in enumerate(
        [
            {second: "solid tumour", SOLID: "no lesion"},
            {second: "no lesion", SOLID: "solid tumour"},
            {second: "cyst", SOLID: "solid tumour"},
        ]
    ):
        site = study(number, f"P{number}", pdac=both)
        site.receive([drawn(site.images, {SOLID: first_widened}, "finder")])
        signed(site.analyse(pdac=swapped), verdicts)
    assert {number: lesions(case) for number, case in exported("set")[0].items()} == {
        0: only(tumour=first_widened),
        1: only(tumour=below),
        2: only(tumour=below, cyst=first_widened),
    }


@pytest.mark.slow
def test_what_a_seg_leaves_unsaid_takes_no_outline_away():
    site = study(1, "A", pdac=[cases.solid()])
    site.receive([drawn(site.images, {SOLID: WIDER}, "finder", ContentDate="20300101")])
    later = {SOLID: AI_SOLID, "Duct": AI_CYST, "Pancreas head": ELSEWHERE, "Segment 1": NOTHING}
    site.receive([drawn(site.images, later, ContentDate="20300102")])
    other_series = series(range(0, 24, 2), StudyInstanceUID=site.uid, SeriesInstanceUID="1.2.9")
    site.receive([drawn(other_series, {"Tumour": WIDER}, ContentDate="20200101")])
    found, said = exported("set")
    assert lesions(found[1]) == only(tumour=WIDER) and not found[1].model_labelled
    assert found[1].given == {Tissue.LESION, Tissue.DUCT} and "series 1.2.9" in said


@pytest.mark.slow
def test_a_patient_keeps_their_split_and_pseudonym_until_the_log_forgets_them():
    def outlined(number, patient):
        site = study(number, patient)
        site.receive([drawn(site.images, {"Pancreatic tumour": WIDER})])
        return site

    def places(*arguments):
        return {n: (case.patient, case.split) for n, case in exported(*arguments)[0].items()}

    site = outlined(1, "A")
    first = places("first", "--test-share", 1, "--validation-share", 0)
    outlined(2, "A"), outlined(3, "B")
    second = places("second", "--test-share", 0, "--validation-share", 1)
    assert first[1] == second[1] == second[2] and (first[1][1], second[3][1]) == SPLITS[:0:-1]
    assert json.loads(Path("second/dataset.json").read_text())["numTraining"] == 1
    assert places("third") == second
    site.act(lambda session, study, _: tombstones.purge(session, study))
    assert len(site.ask(lambda session: session.scalars(select(ExportedStudy)).all())) == 2


@pytest.mark.slow
def test_what_was_rejected_stays_out_and_merged_patients_become_one():
    def outlined(number, patient):
        site = signed(study(number, patient, pdac=[cases.solid()]), "agree")
        site.receive([seg := drawn(site.images, {SOLID: WIDER}, "finder")])
        return site, seg

    outlined(1, "OLD")
    outlined(2, "old")
    trained = exported("first", "--test-share", 0)[0][1]
    site, seg = outlined(3, "KEPT")
    wrong, poor = outlined(4, "D")[0], outlined(5, "E")[0]
    tested = exported("second", "--test-share", 1, "--validation-share", 0)[0][3]
    assert (trained.split, tested.split) == ("train", "test")

    site.receive([rejection_note([seg])])
    wrong.receive([rejection_note(wrong.images)])
    invoke("withdraw", poor.uid, "--reason", "quality")
    invoke("merge", "OLD", "KEPT")
    found = exported("third")[0]
    assert set(found) == {1, 2, 3} and lesions(found[3]) == only(tumour=AI_SOLID)
    assert {(case.patient, case.split, case.also_known_as) for case in found.values()} == {
        (tested.patient, "train", (trained.patient,))
    }


@given(
    st.lists(st.lists(st.sampled_from("abcde"), min_size=6, max_size=6), min_size=1, max_size=4),
    st.sampled_from([(0.6, 0.2, 0.2), (0.2, 0.2, 0.6)]),
)
def test_however_studies_change_patients_none_that_was_learned_from_tests_a_model(filings, shares):
    """Each filing gives the patient of six studies, as merges and corrections leave them."""
    rows, shares = [], dict(zip(SPLITS, shares, strict=True))
    for patients in filings:
        rounds = []
        for _ in range(2):
            splitter = Splitter([EarlierExport(patients[n], *row) for n, *row in rows], shares)
            placed = {patient: splitter.place(patient, "") for patient in sorted(set(patients))}
            assert len({each.pseudonym for each in placed.values()}) == len(placed)
            for number, _, pseudonym, split in rows:
                now = placed[patients[number]]
                assert SPLITS.index(now.split) <= SPLITS.index(split)
                assert pseudonym in (now.pseudonym, *now.also_known_as)
            rows += [(n, p, placed[p].pseudonym, placed[p].split) for n, p in enumerate(patients)]
            rounds.append(placed)
        assert rounds[0] == rounds[1]


def test_each_stratum_is_split_by_the_shares():
    splitter = Splitter([], dict(zip(SPLITS, (0.6, 0.2, 0.2), strict=True)))
    splits = [splitter.place(str(number), str(number % 2)).split for number in range(20)]
    for own in (splits[::2], splits[1::2]):
        assert [own.count(split) for split in SPLITS] == [6, 2, 2]

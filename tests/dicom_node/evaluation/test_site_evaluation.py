"""`evaluate site` on a log and on a cohort's tables. The patients are drawn at random."""

import csv
import re
from pathlib import Path

import pytest
from sklearn.metrics import cohen_kappa_score
from sqlalchemy import select

from dicom_node.cohort.inputs import NiftiInput
from dicom_node.cohort.tables import lesion_rows, study_rows
from dicom_node.config.settings import Settings
from dicom_node.evaluation import readers
from dicom_node.evaluation.from_log import read_log
from dicom_node.models.store import ModelStore
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.results.assignment import Assignment, Subject
from dicom_node.results.cohort_columns import FOUND, LESION_COLUMNS, STUDY_COLUMNS
from dicom_node.results.study_result import PipelineResult, StudyResult
from dicom_node.runtime.database import migrated_database
from dicom_node.triage.detections import DETECTIONS, SOLID
from dicom_node.triage.lanes import assign
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Place
from pipelines.clinical.concerns import Concerns
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.models.folder import BUNDLED, Lineage, peek_card, write_card
from pipelines.pcn.classifiers import Classifiers
from pipelines.progress import silent
from pipelines.training.pcn.cohort import fingerprints, read_cohort
from storage.tables.accounts import AuditEntry
from storage.tables.cases import Case, CaseState
from storage.tables.core import Study
from storage.tables.exports import ExportedStudy
from storage.tables.priors import PatientMerge
from storage.tables.shadows import ShadowResult
from tests.pipelines.training.test_pcn_classifiers import RECORD, drawn, run, saved
from tests.support import cases
from tests.support.cases import ANN, BOB, SUE, Site, cyst, no_key_images, solid, verdict  # noqa: F401
from tests.support.images import series
from tests.support.outlines import box
from tests.support.outlines import drawn as outlined

pytestmark = pytest.mark.usefixtures("no_key_images")
IN_USE = "; ".join(str(peek_card(BUNDLED / role).id) for role in ("pdac", "lesions", "gland"))


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("dicom_node.evaluation.plots.roc_and_calibration", lambda _: None)


def page():
    text = Path("site-evaluation/report.html").read_text()
    return " ".join(re.sub(r"<[^>]*>", " ", text).split())


def rows_of(name):
    with open(f"site-evaluation/{name}.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def logged(number, database_url=None, **found):
    uids = {"StudyInstanceUID": f"1.{number}", "SeriesInstanceUID": f"1.{number}.1"}
    tags = {"PatientID": f"P{number}", "AccessionNumber": f"<b>A{number}", **uids}
    images = series(range(0, 24, 2), **tags)
    for index, image in enumerate(images):
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = f"1.{number}.1.{index}"
    settings = {"database_url": database_url} if database_url else {}
    return Site(Path.cwd(), images=images, **settings).analyse(**found)


def records_of(site):
    return site.ask(read_log, site.spool, False, silent)


@pytest.mark.slow
def test_the_log_gives_accuracy_readers_dice_and_the_candidate(database_url):
    hit = logged(1, database_url, pdac=[solid()], score=0.9)
    hit.read(ANN, "solid tumour"), hit.read(BOB, "no lesion")
    hit.read(SUE, "solid tumour", ReadingRole.ARBITRATION)
    hit.receive([outlined(hit.images, {"Tumour": box((0, 3), (3, 8), (6, 10))})])
    once = logged(2, database_url, pcn=[cyst("non-mucinous")], score=0.1)
    once.read(ANN, "agree")
    missed = logged(3, database_url, score=0.2)
    logged(4, database_url, pdac=NotAssessed("it is cut"), pcn=NotAssessed("it is cut"))
    logged(5, database_url, score=0.0)
    found = Assignment(lane="solid", subjects=[Subject(label="1", kind="solid")], score=0.7)
    with missed.database.write() as session:
        of = {"study_uid": "1.3", "run_id": missed.study(lambda study: study.published[-1].id)}
        model = {"model": "ours", "version": "2", "role": "pdac", "status": "assessed"}
        session.add(ShadowResult(**of, **model, triage=found.model_dump(mode="json")))
    Path("truth.csv").write_text("patient,diagnosis,size_mm\nP1,PDAC,\nP3,PDAC,8\nP4,PDAC,\n")
    Path("study.csv").write_text("patient,reader,ai,diagnosis\nP1,ann,no,normal\nP3,Ann,no,PDAC\n")
    run("outcomes", "import", "truth.csv", "--basis", "pathology")
    said = run("evaluate", "site", "--readings", "study.csv")
    assert "Beside the candidate ours 2 as pdac" in said

    solids = [row for row in rows_of("answers") if row["question"] == SOLID]
    assert [(r["study_uid"], r["truth"], r["answer"], r["basis"]) for r in solids] == [
        ("1.1", "1", "1", "pathology"),
        ("1.2", "0", "0", "signed readings"),
        ("1.3", "1", "0", "pathology"),
        ("1.4", "1", "", "pathology"),
    ]
    for expected in (
        "Nobody verified 1 of 5 studies",
        "Solid tumour 3 1 of 2 0 of 1 50.0 (9.5 to 90.5) 100.0 (20.7 to 100.0)",
        "up to 10 mm 1 0 of 1",
        "Misses: 1 Study Patient",
        "&lt;b&gt;A3 P3",
        "Dice, lesion All 1 0.80",
        "Solid tumour: the candidate puts 1 right, and 0 wrong",
        "Readings saved: 1 of 5 (20.0 %)",
        "Ann and Bob 1 0.0",
        "Ann without AI, paired 1 0 of 1",
    ):
        assert expected in page()
    readings = [row for row in rows_of("readings") if row["question"] == SOLID]
    assert [(r["reader"], r["treatment"], r["case"], r["rating"]) for r in readings] == [
        ("Ann", "without AI", "1.1", "0"),
        ("Ann", "without AI", "1.3", "1"),
        ("Ann", "with AI", "1.1", "1"),
        ("Bob", "with AI", "1.1", "0"),
    ]
    everyone = readers.agreements(records_of(hit).observations, with_ai=True)[0]
    assert everyone.same.value == pytest.approx(2 / 3)
    assert everyone.kappa == pytest.approx(cohen_kappa_score(list("scn"), list("scs")))
    assert "evaluate site" in hit.ask(lambda s: list(s.scalars(select(AuditEntry.action))))
    run("evaluate", "site", "--outcomes-only")
    assert {row["basis"] for row in rows_of("answers")} == {"pathology"}


@pytest.mark.slow
def test_a_case_that_is_not_closed_leaks_no_verdict():
    site = logged(1, pcn=[cyst("malignant")])
    Path("truth.csv").write_text("patient,diagnosis\nP1,SCN\n")
    run("outcomes", "import", "truth.csv")

    def written():
        run("evaluate", "site")
        return page(), rows_of("answers"), rows_of("readings")

    unread = written()
    assert site.read(ANN, "solid tumour") == "open" and written() == unread
    assert site.read(BOB, "no lesion") == "arbitration" and written() == unread
    assert site.read(SUE, "SCN", ReadingRole.ARBITRATION) == "closed" and written() != unread


@pytest.mark.slow
def test_a_search_that_fell_short_clears_nothing_and_a_flag_does_not_hide_a_miss():
    def doubted(scan, _):
        return cases.findings(scan.volume.grid, doubts=["the tail is cut"], score=0.1)

    logged(1, pdac=doubted, pcn=[cyst("non-mucinous")])
    flagged = logged(2, score=0.1)
    with flagged.database.write() as session:
        cases.record.flag(session, flagged.settings, flagged.uid, 1, ANN, "the head")
    flagged.read(ANN, "solid tumour"), flagged.read(BOB, "solid tumour")
    Path("truth.csv").write_text("patient,diagnosis\nP1,PDAC\n")
    run("outcomes", "import", "truth.csv")
    first, second = records_of(flagged).observations
    assert [first.prediction.says(question) for question in DETECTIONS] == [True, None, True]
    assert (second.prediction.says(SOLID), second.diagnoses) == (False, "solid tumour")


@pytest.mark.slow
def test_neither_signed_readings_nor_a_label_of_earlier_results_can_validate():
    site = logged(1, pcn=[cyst("non-mucinous").model_copy(update={"features": {"age_years": 60}})])
    site.read(ANN, "agree")
    with pytest.raises(InputError, match="no cyst has pathology or follow-up"):
        run("evaluate", "site", *RECORD)
    Path("truth.csv").write_text("patient,diagnosis,lesion,basis\nP1,SCN,1,pathology\n")
    run("outcomes", "import", "truth.csv")
    with pytest.raises(InputError, match="other models than those in use"):
        run("evaluate", "site", *RECORD)
    site.analyse(pcn=[cyst("malignant")])
    run("evaluate", "site")
    assert "numbered the cysts anew; import the outcome again: 1" in page()


def write_cohort(studies, lesions):
    Path("out").mkdir(exist_ok=True)
    for name, columns, rows in (
        ("studies", STUDY_COLUMNS, studies),
        ("lesions", LESION_COLUMNS, lesions),
    ):
        with open(f"out/{name}.csv", "w") as file:
            write_csv(file, columns, ([row.get(c) for c in columns] for row in rows))


def with_cysts(rows, models):
    return [
        row
        | {"source": "in", "status": "assessed", "lane": "precancerous", "score": 0.1}
        | {"patient_id": row["patient"], "models": models, "kind": "cystic"}
        | {"age_years": row["age"], "sex_female": int(row["sex"] == "F")}
        | {"any_lesion": "yes", "solid_lesion": "no", "cyst": "yes"}
        for row in rows
    ]


def cohort_of(rows, models=IN_USE, basis="pathology"):
    """As `run` writes it, with each row's diagnosis imported."""
    write_cohort(*[with_cysts(rows, models)] * 2)
    stated = ["--basis", basis] if basis else []
    run("outcomes", "import", saved(rows), "--cohort", "out", "--replace", *stated)
    return "out"


def card_in_use():
    return peek_card(ModelStore(Path("data")).in_use()["pcn"])


def test_a_cohort_earns_single_reading_for_the_sites_copy_as_its_table_would(no_plots):
    rows, copy = drawn(150, 10), f"pcn-published-{card_in_use().version}"
    with pytest.raises(InputError, match="--record needs --patients"):
        run("evaluate", "site", cohort_of(rows), "--record")
    assert f"models use {copy}" in run("evaluate", "site", "out", *RECORD[:2], "simulated")
    run("models", "use", copy)
    assert not card_in_use().is_validated
    assert "is validated on patients" in run("evaluate", "site", "out", *RECORD)
    assert card_in_use().is_validated and not peek_card(BUNDLED / "pcn").validations
    run("evaluate", "pcn", saved(rows), *RECORD)
    figures = card_in_use().held_out
    by_site, by_table = ([v for k, v in figures.items() if f"tion {n}:" in k] for n in (1, 2))
    assert len(by_site) == 5 and by_site == by_table


@pytest.mark.parametrize(
    ("repeat", "why"),
    [
        ({"study_uid": "9.9", "lesion_ml": 5}, "the patient has a later study"),
        ({"study_uid": "9.9", "patient": "another"}, "it is a copy of another"),
        ({"study_uid": "9.9", "patient": "ANONYMOUS", "lesion_ml": 5}, "the patient has no ID"),
    ],
)
def test_a_patient_counts_once_towards_a_validation(repeat, why, no_plots):
    rows = drawn(5, 10)
    output = run("evaluate", "site", cohort_of([*rows, rows[1] | repeat]), *RECORD)
    assert "has 1 patients with malignant" in output and "not validated" in output
    assert "of 5 cysts" in page() and f"Left out, as {why}: 1" in page()


def test_training_patients_and_outcomes_of_no_basis_do_not_validate(no_plots):
    rows, bundled = drawn(5, 10), Classifiers.load(BUNDLED / "pcn")
    card = bundled.card.model_copy(update={"name": "ours", "data": "real"})
    seen = fingerprints(read_cohort(saved(rows[:2])))
    bundled.contents.model_copy(update={"seen": seen}).save(Path("ours"), card)
    run("evaluate", "site", cohort_of(rows), "--model", "ours", *RECORD)
    assert peek_card(Path("ours")).validations[-1].patients == 3
    assert "the classifiers trained on the patient: 2" in page()
    bundled.contents.save(Path("silent"), card)
    with pytest.raises(InputError, match="does not say which patients"):
        run("evaluate", "site", "out", "--model", "silent", *RECORD)
    with pytest.raises(InputError, match="nothing is recorded"):
        run("evaluate", "site", cohort_of(rows, basis=None), *RECORD)
    assert "the outcome states no basis: 5" in page()


def test_a_patient_is_known_under_a_merged_id_and_a_datasets_pseudonym(no_plots):
    rows, store = drawn(4, 10), ModelStore(Path("data"))
    folder = store.writable(BUNDLED / "lesion-kind", None)
    lineage = Lineage(patients=["p0a1b2"])
    write_card(folder, peek_card(folder).model_copy(update={"lineage": lineage}))
    ids = [row["patient"] for row in rows]
    with migrated_database(Settings(data_dir=Path("data"))) as log, log.write() as session:
        session.add(Study(uid="1", patient_id="old"))
        session.flush()
        of = {"study_uid": "1", "patient_id": "old"}
        session.add(ExportedStudy(**of, pseudonym="p0a1b2", split="train"))
        for old, kept in (("old", ids[0]), (ids[1], ids[2])):
            session.add(PatientMerge(old_id=old, kept_id=kept, old=[], kept=[]))
    run("evaluate", "site", cohort_of(rows, f"{IN_USE}; {peek_card(folder).id}"))
    assert "trained on the patient: 1" in page() and "Any lesion 2 3 of 3" in page()


@pytest.mark.slow
def test_a_miss_that_readers_added_has_their_size_and_is_one_disagreement(no_plots):
    site = logged(1, score=0.1)
    place = Place(instance_uid=site.images[7].SOPInstanceUID, point=(-4.4, 11.2, 14))
    added = verdict("solid tumour", place=place, measurements={"long_axis_mm": 8})
    for reader in (ANN, BOB):
        site.read(reader, {"Pancreas": "no lesion", "Added lesion 1": added})
    Path("truth.csv").write_text("patient,diagnosis\nP1,PDAC\n")
    run("outcomes", "import", "truth.csv", "--basis", "pathology")
    run("evaluate", "site")
    assert {(row["basis"], row["size_mm"]) for row in rows_of("answers")} == {("pathology", "8.0")}
    assert "All 2 0.0" in page() and "Ann and Bob 1 100.0" in page()


@pytest.mark.slow
def test_a_study_whose_images_were_rejected_does_not_count():
    site = logged(1, pcn=[cyst("non-mucinous")])
    site.read(ANN, "agree")
    with site.database.write() as session:
        session.get_one(Case, site.uid).state = CaseState.REJECTED
    Path("truth.csv").write_text("patient,diagnosis\nP1,SCN\n")
    run("outcomes", "import", "truth.csv")
    records = records_of(site)
    assert not records.observations and records.left_out["studies whose images were rejected"] == 1


def without_lesions(*sources, **cells):
    clear = {"lane": "no lesion", "score": 0.1, **dict.fromkeys(FOUND, "no"), **cells}
    return [clear | {"study_uid": f"1.2.{n}", "source": each} for n, each in enumerate(sources)]


def imported(text):
    Path("truth.csv").write_text(text)
    run("outcomes", "import", "truth.csv", "--cohort", "out")


def test_a_cohort_without_lesions_or_outcomes_says_so():
    failed = {"study_uid": "2", "source": "b.nii", "lane": "not assessed"}
    write_cohort([*without_lesions("a.nii", "c.nii"), failed], [])
    with pytest.raises(InputError, match="outcomes import TABLE --cohort out"):
        run("evaluate", "site", "out")
    imported("file,diagnosis\na,normal\nb,normal\n")
    run("evaluate", "site", "out")
    assert "Solid tumour 1 0 of 0 0 of 1 – 100.0 (20.7 to 100.0) – – 1 (0)" in page()
    write_cohort(without_lesions("a.nii", cyst="yes"), [])
    with pytest.raises(InputError, match=r"column cyst: it disagrees with lesions\.csv"):
        run("evaluate", "site", "out")
    write_cohort([*without_lesions("a.nii"), {"study_uid": "Total"}], [])
    with pytest.raises(InputError, match="D3, column lane: it is empty"):
        run("evaluate", "site", "out")


def test_a_search_that_is_switched_off_clears_nothing_and_costs_the_other_nothing():
    rows = {study_rows: [], lesion_rows: []}
    for name, lesions in (("found", [solid()]), ("missed", [])):
        entry = PipelineResult(status="assessed", concerns=Concerns(lesions=lesions, score=0.5))
        triage = assign({"pdac": entry}, ["CT"])
        result = StudyResult(study_uid=name, pipelines={"pdac": entry}, triage=triage)
        for rows_in, own in rows.items():
            own += rows_in(NiftiInput(Path(f"{name}.nii"), name, False), result)
    assert {row["reason"] for row in rows[study_rows]} == {"pcn: it is switched off"}
    write_cohort(*rows.values())
    imported("file,diagnosis\nfound,SCN\nmissed,PDAC\n")
    run("evaluate", "site", "out")
    assert [(row["question"], row["answer"]) for row in rows_of("answers")] == [
        *(("Any lesion", "1"), ("Any lesion", "")),
        *(("Solid tumour", "1"), ("Solid tumour", "0")),
        ("Cyst", ""),
    ]


def test_the_studies_of_one_folder_are_different_cases_to_a_multi_reader_package():
    write_cohort(without_lesions("in", "in"), [])
    imported("study_uid,diagnosis\n1.2.0,PDAC\n1.2.1,PDAC\n")
    Path("study.csv").write_text(
        "study_uid,reader,ai,diagnosis\n1.2.0,A,no,PDAC\n1.2.1,A,no,PDAC\n"
    )
    run("evaluate", "site", "out", "--readings", "study.csv")
    assert {row["case"] for row in rows_of("readings")} == {"1.2.0", "1.2.1"}
    assert "1.2.0 in solid tumour" in page()


@pytest.mark.parametrize("size", ["", 8])
def test_a_miss_of_no_known_size_is_said_to_flatter_the_other_sizes(size):
    write_cohort(without_lesions("a.nii"), [])
    imported(f"file,diagnosis,size_mm\na,PDAC,{size}\n")
    run("evaluate", "site", "out")
    assert ("the bands' sensitivities are too high" in page()) == (not size)


def test_files_of_one_name_are_said_to_count_as_one_patient():
    write_cohort(without_lesions("a/ct.nii", "b/ct.nii", patient_id="ct"), [])
    imported("file,diagnosis\na/ct,normal\nb/ct,normal\n")
    assert "2 files are named ct" in run("evaluate", "site", "out")
    assert "2 files are named ct" in page() and "Solid tumour 1 0 of 0 0 of 2" in page()
    imported("file,diagnosis,patient\na/ct,normal,A\nb/ct,normal,B\n")
    run("evaluate", "site", "out")
    assert "files are named" not in page() and "Solid tumour 2 0 of 0 0 of 2" in page()


@pytest.mark.parametrize(
    ("models", "expected"),
    [(f"copy-of-{IN_USE}", "of 2 cysts"), ("lesions 2", "import the outcome again: 2")],
)
def test_a_cohorts_lesion_numbers_hold_only_for_the_models_that_gave_them(models, expected):
    rows = [row | {"lesion": "Cystic lesion 1"} for row in drawn(2, 10)]
    cohort_of(rows)
    write_cohort(*[with_cysts(rows, models)] * 2)
    run("evaluate", "site", "out")
    assert expected in page()

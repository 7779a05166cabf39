"""The four cyst classifiers. The cohorts here are drawn at random, and stand for no patients."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner
from xgboost import DMatrix

from dicom_node.cli import app
from dicom_node.models.store import ModelStore
from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, CARD, CLASSIFIERS, content_version, read_card
from pipelines.pcn.classifiers import Classifiers
from pipelines.pcn.classifiers.tasks import INPUTS, MALIGNANT, MUCINOUS, SPN, TASKS
from pipelines.pcn.feature_list import FEATURES
from pipelines.training.pcn import published
from pipelines.training.pcn.cohort import read_cohort
from pipelines.training.pcn.fitting import TaskTable, cross_validate, fit
from pipelines.training.pcn.statistics import delong, mrmr, platt

SHOWN = "age_years sex_female lesion_in_head duct_widest_mm mural_nodule_mm lesion_diameter_mm"
# Diagnosis and grade, then the means of those features.
KINDS = [
    ("IPMN", "precancerous", 72, 0.2, 0.8, 5, 0, 18),
    ("IPMN", "malignant", 72, 0.2, 0.8, 9, 8, 40),
    ("MCN", "precancerous", 42, 1.0, 0.0, 2, 0, 50),
    ("SCN", "", 62, 0.9, 0.2, 2, 0, 40),
    ("SPN", "", 25, 0.9, 0.4, 2, 25, 60),
]
RECORD = ("--record", "--patients", "real")


def drawn(count, seed):
    """Rows as `features` writes them. Six features tell the kinds apart; the rest are noise."""
    random, rows = np.random.default_rng(seed), []
    for index in range(count):
        diagnosis, grade, age, female, head, duct, nodule, size = KINDS[index % len(KINDS)]
        values = dict(zip(FEATURES, random.random(len(FEATURES)).round(4).tolist(), strict=True))
        values |= {
            "lesion_in_head": int(random.random() < head),
            "duct_widest_mm": round(duct * random.lognormal(0, 0.25), 1),
            "mural_nodule_mm": round(nodule * random.lognormal(0, 0.25), 1),
            "lesion_diameter_mm": round(size * random.lognormal(0, 0.25), 1),
            "solid_section_arterial_hu": "" if index % 3 else -12.5,
        }
        rows.append(
            {
                "patient": f"Patient-{seed}-{index}",
                "study_uid": f"2.25.{seed}.{index}",
                "lesion": "cyst 1",
                "age": round(age + 6 * random.normal()),
                "sex": "F" if random.random() < female else "M",
                **values,
                "diagnosis": diagnosis,
                "grade": grade,
            }
        )
    return rows


def saved(rows, path="table.csv"):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def shuffled(rows, seed):
    order = np.random.default_rng(seed).permutation(len(rows))
    labels = [{key: rows[i][key] for key in ("diagnosis", "grade")} for i in order]
    return [row | label for row, label in zip(rows, labels, strict=True)]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def in_use():
    return Classifiers.load(ModelStore(Path("data")).in_use()["pcn"])


def lesion(*values):
    return dict(zip(SHOWN.split(), values, strict=True))


@pytest.fixture(scope="module")
def bundled():
    return Classifiers.load(BUNDLED / "pcn")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pcn") / "ours"
    run("train", "pcn", saved(drawn(150, 1), folder.parent / "t.csv"), "--out", folder)
    return folder


@pytest.fixture
def ours(trained):
    return Path(shutil.copytree(trained, "ours"))


def test_the_bundled_classifiers_are_what_their_cited_figures_give(bundled):
    contents, card = published.build()
    assert contents == bundled.contents
    assert card.model_copy(update={"version": bundled.card.version}) == bundled.card
    figures = published.read_figures()
    evidence = figures["evidence"].values()
    numbers = [*figures["patients"].values(), *(f for e in evidence for f in e["groups"].values())]
    assert {number["source"] for number in numbers} == set(figures["sources"])
    assert "unconfirmed" not in str(figures)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((70, 0, 1, None, 0, 15), ("precancerous", "IPMN")),
        ((70, 1, 1, None, 0, 15), ("precancerous", "IPMN")),
        ((72, 0, 1, 11, 9, 40), ("malignant", "IPMN")),
        ((55, 1, 0, 12, 8, 35), ("malignant", "IPMN")),
        ((45, 1, 0, 2, 0, 50), ("precancerous", "MCN")),
        ((65, 1, 0, 2, 0, 45), ("non-mucinous", "SCN")),
        ((24, 1, 0, None, 30, 70), ("non-mucinous", "SPN")),
    ],
)
def test_textbook_cases_get_their_textbook_class_unvalidated(bundled, values, expected):
    found = bundled.classify(lesion(*values))
    assert (found.cyst_class, found.diagnosis, found.validated) == (*expected, False)
    assert bundled.are_malignant([lesion(*values)]).tolist() == ["malignant" in expected]


def test_the_bundled_odds_of_malignancy_are_the_published_likelihood_ratios(bundled):
    found = bundled.classify(lesion(72, 0, 1, None, 9, 20))
    answer, nodule, small = found.answers[1], 0.690 / (1 - 0.798), (1 - 0.682) / 0.574
    assert logit(answer.probability) == pytest.approx(np.log(214 / 299 * nodule * small))
    assert [w.log_odds for w in answer.weighed] == pytest.approx(np.log([nodule, small, 1]))
    assert answer.missing == ["Widest duct calibre"]
    assert found.near_threshold is False
    assert bundled.classify(lesion(70, 1, 0, 2, 0, 15)).near_threshold


def test_any_values_get_a_whole_answer_that_names_what_is_missing(bundled, trained):
    models = [bundled, Classifiers.load(trained)]
    assert all(model.classify({}).near_threshold for model in models)
    value = st.none() | st.just(float("nan")) | st.floats(-2000, 2000)

    @given(st.sampled_from(models), st.dictionaries(st.sampled_from(SHOWN.split()), value))
    def check(model, values):
        found = model.classify(values)
        assert (found.cyst_class == "non-mucinous") == (found.diagnosis in ("SCN", "SPN"))
        assert model.are_malignant([values]).tolist() == [found.cyst_class == "malignant"]
        for answer in found.answers:
            keys = model.contents.tasks[answer.task - 1].keys
            absent = [k for k in keys if values.get(k) is None or np.isnan(values[k])]
            assert answer.missing == [INPUTS[key].title for key in absent]
            pushes = [abs(weight.log_odds) for weight in answer.weighed]
            assert pushes == sorted(pushes, reverse=True) and 0 <= answer.probability <= 1

    check()


def test_training_finds_the_telling_features_and_stores_no_pickle_or_identifier(trained):
    model = Classifiers.load(trained)
    kinds = [each.kind for each in model.contents.tasks]
    assert kinds == ["logistic regression", "XGBoost", *["logistic regression"] * 2]
    assert [len(each.keys) for each in model.contents.tasks] == [8, 6, 6, 5]
    assert model.contents.of(MUCINOUS).keys[0] == "duct_widest_mm"
    assert [row["AUC"] > 0.85 for row in model.card.held_out.values()] == [True] * 4
    found = model.classify(lesion(72, 0, 1, 11, 9, 40))
    assert (found.cyst_class, found.validated) == ("malignant", False)
    assert found.answers[1].weighed[0].feature == "mural_nodule_mm"
    files = {path.name for path in trained.iterdir()}
    assert files == {CARD, CLASSIFIERS, "roc.png", "calibration.png"}
    assert Image.open(trained / "roc.png").size == (600, 620)
    text = (trained / CLASSIFIERS).read_text() + (trained / CARD).read_text()
    assert not re.search("patient.?1", text, re.IGNORECASE) and "2.25." not in text


def test_shap_values_add_up_to_what_the_trees_predict(trained):
    trees = Classifiers.load(trained).contents.of(MALIGNANT)
    means = np.array([[column.mean for column in trees.columns]])
    margin = trees.booster.predict(DMatrix(0 * means), output_margin=True)
    assert trees.weigh(means)[0] == pytest.approx(trees.slope * margin + trees.offset, abs=1e-4)


@pytest.mark.parametrize("task", [MUCINOUS, MALIGNANT])
def test_shuffled_labels_give_an_auc_near_a_half_even_with_patients_scanned_twice(task):
    rows = shuffled(drawn(300, 2), 2)
    cohort = read_cohort(saved(rows + [r | {"study_uid": f"{r['study_uid']}.1"} for r in rows]))
    sample = TaskTable.of(task, cohort.keys, cohort.of(task))
    assert roc_auc_score(sample.truth, cross_validate(sample, 0)[0]) == pytest.approx(0.5, abs=0.1)
    model = fit(sample, 0)  # on its own training cases, it does look skilled
    assert roc_auc_score(sample.truth, model.weigh(sample.only(model.keys))[0]) > 0.62


def test_folds_hold_out_each_patient_once_and_whole():
    rows = [row | {"patient": f"p{index // 3}"} for index, row in enumerate(drawn(120, 3))]
    cohort = read_cohort(saved(rows))
    sample = TaskTable.of(MALIGNANT, cohort.keys, cohort.of(MALIGNANT))
    folds = list(sample.folds(5, 0))
    assert (np.sum(folds, axis=0) == 1).all()
    assert not any(set(sample.patients[held]) & set(sample.patients[~held]) for held in folds)


@pytest.mark.parametrize("lesions_each", [1, 3])
def test_delong_agrees_with_a_bootstrap_of_patients(lesions_each):
    random, shape = np.random.default_rng(4), (150, lesions_each)
    truth = (random.random((150, 1)) < 0.35) ^ (random.random(shape) < 0.1)
    scores = (truth + random.normal(size=(150, 1)) + 0.3 * random.normal(size=shape)).round(1)
    found = delong(scores.ravel(), truth.ravel(), np.repeat(np.arange(150), lesions_each))
    assert found.value == pytest.approx(roc_auc_score(truth.ravel(), scores.ravel()))
    aucs = []
    for again in random.integers(150, size=(1000, 150)):
        s, t = scores[again], truth[again]
        aucs.append((np.sign(s[t][:, None] - s[~t]).mean() + 1) / 2)
    assert found.interval == pytest.approx(np.percentile(aucs, [2.5, 97.5]), abs=0.012)
    assert (found.interval[1] - found.value) / 1.96 == pytest.approx(np.std(aucs), rel=0.07)


def test_calibration_recovers_a_known_distortion():
    random = np.random.default_rng(5)
    log_odds = random.normal(0, 2, 20_000)
    truth = random.random(20_000) < expit(0.5 * log_odds - 1)
    assert platt(log_odds, truth) == pytest.approx((0.5, -1), abs=0.05)


def test_mrmr_passes_over_a_copy_of_what_it_has():
    random = np.random.default_rng(6)
    strong, weak, noise, jitter = random.normal(size=(4, 500))
    values = np.column_stack([noise, strong, weak, strong + 0.1 * jitter])
    first, second = mrmr(values, 2 * strong + weak > 0, 2)
    assert first in (1, 3) and second == 2


def test_a_table_as_people_save_it_gives_the_same_model():
    rows = [row for row in drawn(60, 7) if row["diagnosis"] in ("SCN", "SPN")]
    output = run("train", "pcn", saved(rows), "--out", "clean", "--features", "paper")
    assert "Task 2 is not trained" in output and "0 malignant" in output
    clean = Classifiers.load(Path("clean"))
    assert clean.contents.of(SPN).keys == list(SPN.paper_features)
    assert clean.contents.tasks[:3] == published.build()[0].tasks[:3]
    spelt = {"F": "female", "M": " Male", "SCN": "Serous cystadenoma", "SPN": "spn"}
    lines = [["Cysts 2020 to 2024"], [], [name.upper().replace("_", " ") for name in rows[0]]]
    lines += [[spelt.get(value, value) for value in row.values()] for row in reversed(rows)]
    lines += [[], ["Awaiting pathology"]]
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    book.save("typed.xlsx")
    commas = [[str(v).replace(".", ",") if type(v) is float else str(v) for v in r] for r in lines]
    Path("typed.csv").write_text("\r\n".join(map(";".join, commas)), encoding="utf-8-sig")
    assert read_cohort(Path("typed.xlsx")).cases == read_cohort(Path("typed.csv")).cases
    run("train", "pcn", "typed.csv", "--out", "typed", "--features", "paper")
    assert read_card(Path("typed")).version == clean.card.version


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sex": "1"}, "E3, column sex: '1' is not one of F, M, O"),
        ({"age": 1961}, "D3, column age: 1961 cannot be right"),
        ({"solid_ratio": 35}, "column solid_ratio: 35 cannot be right: it is over 1"),
        ({"diagnosis": "IMPN"}, "BQ3, column diagnosis: 'IMPN' is not one of IPMN, MCN"),
        ({"diagnosis": ""}, "BQ3, column diagnosis: it is empty, though the row has a grade"),
        ({"grade": "II"}, "BR3, column grade"),
        ({"patient": ""}, "A3, column patient: it is empty"),
        ({"patient": "1.23E+11"}, "A3, column patient: a spreadsheet has rounded"),
        ({"patient": "patient 8 0", "study_uid": "2.25.8.0"}, "this lesion is in row 2 too"),
        ({"study_uid": "2.25.8.0"}, "A3, column patient: row 2 has the same study under another"),
        ({}, "too few patients. Task 1 is not trained"),
    ],
)
def test_a_table_that_cannot_be_trained_on_is_refused_by_its_cell(change, message):
    rows = drawn(5, 8)
    rows[1] |= change
    with pytest.raises(InputError, match=message):
        run("train", "pcn", saved(rows))
    assert not Path("pcn-model").exists()


def test_rows_copied_under_new_ids_do_not_make_up_the_patients_for_a_validation():
    rows = drawn(75, 9)
    copies = [row | {"patient": f"copy of {row['patient']}", "study_uid": ""} for row in rows]
    with pytest.raises(InputError, match="A77, column patient: row 2 has the same measurements"):
        run("evaluate", "pcn", saved(rows + copies), *RECORD)


def test_single_reading_is_earned_on_real_patients_and_lost_on_a_failure(ours):
    rows = drawn(150, 9)
    run("models", "add", ours)
    assert "not validated" in run("models", "use", "ours")
    with pytest.raises(InputError, match="--record needs --patients"):
        run("evaluate", "pcn", saved(rows), "--record")
    assert "meets the bar" in run(
        "evaluate", "pcn", "table.csv", "--record", RECORD[1], "simulated"
    )
    assert not in_use().classify({}).validated
    assert "is validated on patients" in run("evaluate", "pcn", "table.csv", *RECORD)
    assert in_use().classify({}).validated
    assert in_use().card.held_out[f"validation 1: {MALIGNANT}"]["positive"] == 30
    with pytest.raises(InputError, match="would be lost"):
        run("train", "pcn", "table.csv", "--out", "data/models/ours")
    output = run("evaluate", "pcn", saved(shuffled(rows, 9)), *RECORD)
    assert all(f"Task {task.number}'s AUC may be as low" in output for task in TASKS)
    assert "of 30 malignant lesions are classed as malignant" in output
    assert not in_use().classify({}).validated


def test_the_bundled_classifiers_are_validated_in_a_copy_and_not_by_few_patients(bundled):
    before = {path: path.read_bytes() for path in (BUNDLED / "pcn").iterdir()}
    copy = f"pcn-published-{bundled.card.version}"
    output = run("evaluate", "pcn", saved(drawn(145, 10)), *RECORD)
    assert "29 patients with malignant, and needs 30" in output and "not validated" in output
    assert f"models use {copy}" in run("evaluate", "pcn", saved(drawn(150, 10)), *RECORD)
    assert not in_use().card.is_validated
    run("models", "use", copy)
    assert in_use().card.is_validated and in_use().contents == bundled.contents
    assert {path: path.read_bytes() for path in (BUNDLED / "pcn").iterdir()} == before
    card = in_use().card
    assert not card.model_copy(update={"version": "another"}).is_validated


@pytest.mark.parametrize("kept", ["patient", "study_uid", "measurements"])
def test_a_patient_from_training_is_refused_in_evaluation(ours, kept):
    rows, old = drawn(10, 11), drawn(150, 1)[40]
    rows[4] |= {key: old[key] for key in (FEATURES if kept == "measurements" else [kept])}
    with pytest.raises(InputError, match=r"1 of its patients were in .* \(rows 6\)"):
        run("evaluate", "pcn", saved(rows), "--model", ours)


def test_evaluation_asks_for_each_column_that_the_model_reads():
    rows = [{k: v for k, v in row.items() if k != "mural_nodule_mm"} for row in drawn(10, 12)]
    with pytest.raises(InputError, match="has no column mural_nodule_mm"):
        run("evaluate", "pcn", saved(rows))


def test_classifiers_are_installed_like_any_model_but_have_nothing_to_outline(ours):
    run("models", "add", shutil.make_archive("packed", "zip", ours), "--name", "site")
    assert read_card(ours).version in run("models", "list")
    with pytest.raises(InputError, match="segments nothing"):
        run("models", "check", "site", "ct.nii.gz")
    with pytest.raises(InputError, match="cannot fill the role gland"):
        run("models", "use", "site", "--role", "gland")
    run("models", "remove", "site")
    assert not ModelStore(Path("data")).installed()


def test_changed_or_damaged_classifiers_are_refused(ours):
    contents = json.loads((ours / CLASSIFIERS).read_bytes())
    contents["tasks"][1]["trees"] = {"learner": 3}
    (ours / CLASSIFIERS).write_text(json.dumps(contents))
    with pytest.raises(InputError, match="classifiers.json is not the one that the card describes"):
        run("models", "add", ours)
    card = yaml.safe_load((ours / CARD).read_bytes()) | {"version": content_version(ours, "pcn")}
    (ours / CARD).write_text(yaml.safe_dump(card))
    with pytest.raises(InputError, match="classifiers.json is not valid: tasks.1.XGBoost"):
        run("models", "add", ours)

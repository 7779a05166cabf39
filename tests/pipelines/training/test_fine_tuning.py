"""`train --from` and `models compare`. Runs are a few steps long."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import stats
from sklearn.metrics import roc_auc_score

from pipelines import nifti
from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.lesions.kinds import KindPlan
from pipelines.models.folder import BUNDLED, SEGMENTER, WEIGHTS, Plans, read_card, read_plan
from pipelines.training import fine_tuning, head_to_head
from pipelines.training.cases import TrainingCase, load_cases
from pipelines.training.head_to_head import CLEAR, TUMOUR_DICE, TUMOUR_FOUND, CaseResult
from pipelines.training.lesions import calibration
from pipelines.training.lesions.held_out import held_out_scans
from pipelines.training.lineage import lineage_of
from pipelines.training.paired import paired_aurocs, paired_proportions
from pipelines.training.pcn.statistics import delong
from tests.support.commands import invoke

NAMES = ("anna", "bert", "cleo", "dirk")


@pytest.fixture
def site_data(data):
    """Crops under new names: two to train on, and two to test."""
    crops, folder = data / "pdac-crops", Path("site")
    for name, image in zip(NAMES, sorted((crops / "imagesTr").iterdir()), strict=False):
        split, labels = "Tr" if name < "c" else "Ts", image.name.replace("_0000", "")
        for source, target in (
            (image, f"images{split}/{name}_0000.nii.gz"),
            (crops / "labelsTr" / labels, f"labels{split}/{name}.nii.gz"),
        ):
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / target)
    shutil.copyfile(crops / "dataset.json", folder / "dataset.json")
    return describe(folder, model_labelled={"bert": ["tumour"], "dirk": ["tumour"]})


def describe(folder, **keys):
    file = folder / "dataset.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))
    return folder


def detection(folder):
    return read_plan(Path(folder), Plans).root[SEGMENTER].detection


def rows(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


@pytest.mark.slow
def test_a_fine_tuned_model_is_usable_at_once_and_is_compared_on_unseen_patients(site_data):
    command = ("train", "--from", "bundled", site_data, "--out", "first", "--steps", 2)
    assert "No training case is without a lesion" in invoke(*command).output
    parent, card = read_card(BUNDLED / "pdac"), read_card(Path("first"), "pdac")
    assert (card.name, card.licence, card.phases) == ("first", parent.licence, parent.phases)
    assert "the tumours of 1 and the cysts of 0 are model-labelled" in card.training
    assert card.lineage.started_from[0] == str(parent.id)
    assert {"anna", "bert", "btcv_0001"} <= set(card.lineage.patients)
    assert "cleo" not in card.lineage.patients
    assert detection("first") == detection(BUNDLED / "pdac")  # nothing to fit new ones on
    before, after = (load_file(folder / WEIGHTS) for folder in (BUNDLED / "pdac", Path("first")))
    moved = [np.abs(after[key] - value).max() for key, value in before.items() if value.ndim > 1]
    assert 0 < max(moved) < 0.01
    checkpoint = Path(f"first/work/{SEGMENTER}.pt").stat().st_mtime_ns
    invoke(*command)
    assert read_card(Path("first")).version == card.version
    assert Path(f"first/work/{SEGMENTER}.pt").stat().st_mtime_ns == checkpoint
    invoke("models", "add", "first"), invoke("models", "use", "first")

    invoke("models", "compare", "bundled", "first", site_data)
    figures = {row["figure"]: row for row in rows("comparison/figures.csv")}
    assert (figures[TUMOUR_FOUND]["patients"], figures[TUMOUR_DICE]["patients"]) == ("2", "1")
    assert float(figures["Gland Dice"]["b"]) > 0.6
    assert [bool(row[TUMOUR_DICE]) for row in rows("comparison/cases.csv")] == [1, 1, 0, 0]

    refused = ("models", "compare", "bundled", "first", site_data)
    with pytest.raises(InputError, match="first .* trained on 2 of the patients, such as anna"):
        invoke(*refused, "--all")
    describe(site_data, also_known_as={"cleo": ["bert"]})
    shutil.copyfile("site/imagesTr/anna_0000.nii.gz", "site/imagesTs/dirk_0000.nii.gz")
    with pytest.raises(InputError, match="such as cleo, dirk"):
        invoke(*refused)
    with pytest.raises(InputError, match="no labelled test case that is new"):
        invoke(*refused, "--skip-seen")
    shutil.rmtree("site/labelsTs")
    with pytest.raises(InputError, match="has no labelled test cases"):
        invoke(*refused)


@pytest.mark.slow
def test_cases_that_all_lack_a_tumour_are_refused(site_data):
    for file in site_data.glob("labelsTr/*"):
        labels, grid = nifti.read_array(file)
        nifti.write_array(np.where(labels == 1, 4, labels), grid, file)
    with pytest.raises(InputError, match="would learn that there are none"):
        invoke("train", "--from", "bundled", site_data, "--steps", 1)


@pytest.mark.slow
def test_a_real_tumour_beside_an_inserted_cyst_is_never_taken_for_a_false_positive(site_data):
    labels, grid = nifti.read_array(site_data / "labelsTr/bert.nii.gz")
    nifti.write_array(np.where(labels == 1, 4, labels), grid, site_data / "labelsTr/bert.nii.gz")
    anna, bert = load_cases(site_data)[1][:2]

    def with_cysts(*cases):
        scans = held_out_scans([*cases], Models(), 1, 0, matched=False)
        return [scan for scan in scans if not scan.is_as_scanned]

    assert [scan.case for scan in with_cysts(anna, bert)] == [bert]
    (scan,) = calibration.predict(with_cysts(anna), Models(), Path())
    labelled = calibration._labelled(scan, [1, 1], 0.5)
    assert not all(hits for _, hits in labelled)  # one is anna's tumour
    assert all(is_true for _, is_true in calibration._examples(scan, labelled))


@pytest.mark.slow
def test_new_thresholds_are_fitted_unless_they_would_miss_lesions(site_data, monkeypatch):
    for name in NAMES[2:]:
        for file in site_data.glob(f"*Ts/{name}*"):
            file.rename(str(file).replace("Ts", "Tr"))
    labels, grid = nifti.read_array(site_data / "labelsTr/dirk.nii.gz")
    nifti.write_array(np.where(labels == 1, 4, labels), grid, site_data / "labelsTr/dirk.nii.gz")
    describe(site_data, validation=["cleo", "dirk"])
    monkeypatch.setattr(fine_tuning, "MIN_EXAMPLES", 1)
    monkeypatch.setattr(fine_tuning, "MIN_HEALTHY_PATIENTS", 1)
    command = ("train", "pdac", site_data, "--from", "pdac-ct", "--steps", 1)
    with monkeypatch.context() as patched:
        patched.setattr(calibration, "_threshold", lambda *_: 1.0)
        invoke(*command)
    assert detection("pdac-model") == detection(BUNDLED / "pdac")
    monkeypatch.setattr(calibration, "MAX_THRESHOLD", 0.06)  # dirk still has his cancer
    invoke(*command)
    card = read_card(Path("pdac-model"))
    assert card.held_out["operating point balanced"]["cancers marked"] == "1 of 1"
    assert detection("pdac-model").least_confidence == 0.06
    assert set(NAMES) <= set(card.lineage.patients)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["gland", "lesions"])
def test_the_other_networks_are_fine_tuned_with_their_own_plans(site_data, role):
    invoke("train", "--from", BUNDLED / role, site_data, "--steps", 1)
    assert read_card(Path("tuned-model"), role).version != read_card(BUNDLED / role).version
    assert read_plan(Path("tuned-model"), Plans) == read_plan(BUNDLED / role, Plans)


@pytest.mark.slow
def test_the_classifier_of_lesions_starts_from_its_parent_and_refits_its_band(
    site_data, monkeypatch
):
    parent, tuned = BUNDLED / "lesion-kind", Path("tuned-model")
    said = invoke("train", "--from", parent, site_data, "--steps", 1).output
    assert "keeps the thresholds" in said and "evaluate lesions" in said
    assert read_plan(tuned, KindPlan) == read_plan(parent, KindPlan)
    assert read_card(tuned, "lesion-kind").lineage.started_from[0] == str(read_card(parent).id)
    before, after = (load_file(folder / WEIGHTS) for folder in (parent, tuned))
    moved = [np.abs(after[key] - value).max() for key, value in before.items() if value.ndim > 1]
    assert 0 < max(moved) < 0.01

    for file in list(site_data.glob("*Ts/*")):
        file.rename(str(file).replace("Ts", "Tr"))
    labels, grid = nifti.read_array(site_data / "labelsTr/dirk.nii.gz")
    nifti.write_array(np.where(labels == 1, 9, labels), grid, site_data / "labelsTr/dirk.nii.gz")
    named = json.loads((site_data / "dataset.json").read_text())["labels"]
    describe(site_data, validation=["cleo", "dirk"], labels=named | {"cyst": 9})
    for module in (fine_tuning, calibration):
        monkeypatch.setattr(module, "MIN_EXAMPLES", 1)
    invoke("train", "lesion-kind", site_data, "--from", "bundled", "--steps", 1)
    tuned = Path("lesion-kind-model")
    assert read_plan(tuned, KindPlan) != read_plan(parent, KindPlan)
    assert set(NAMES) <= set(read_card(tuned).lineage.patients)


@pytest.mark.slow
def test_evaluate_finds_a_model_labelled_tumour_but_takes_no_dice_from_it(site_data):
    invoke("evaluate", "pdac", site_data)
    assert [bool(row["dice"]) for row in rows("evaluation/cases.csv")] == [True, False]
    assert "a model-labelled tumour, so no Dice" in Path("evaluation/report.html").read_text()
    table = invoke("evaluate", "lesions", site_data, "--copies", 0).output
    assert re.search(r"cancers, found +2 .*\n.*cancers, Dice +1 ", table)


@pytest.mark.parametrize(
    "cause, words",
    [
        ("takes only", ("pdac", "data", "--from", "bundled", "--hide", 2)),
        ("this is one for adpkd", ("data", f"--from={BUNDLED / 'adpkd'}")),
        ("cannot fill the role pdac", ("pdac", "data", "--from", "gland-ct")),
        ("another --out", ("--from", "bundled", "data", "--out", BUNDLED / "pdac")),
        ("with --from", ("fine-tune", "data")),
    ],
)
def test_what_cannot_be_fine_tuned_is_refused_before_any_work(cause, words):
    with pytest.raises(InputError, match=cause):
        invoke("train", *words)


def test_the_bundled_models_list_the_patients_of_their_recipes(data):
    for role in ("gland", "pdac"):
        cases = load_cases(BUNDLED / role / "recipe.yaml", data, of_gland=False)[1]
        listed = set(lineage_of(BUNDLED / role).patients)
        assert all((case.patient in listed) == (case.split != "test") for case in cases)


def test_a_patient_counts_once_and_is_right_only_if_all_their_scans_are():
    def result(patient, is_right, dice=None, score=0.5):
        case = TrainingCase("scan", patient, "", "test", None, None)
        answer, dices = (CLEAR, {}) if dice is None else (TUMOUR_FOUND, {TUMOUR_DICE: dice})
        return CaseResult(case, dice is not None, (), "", score, {answer: is_right}, dices)

    pairs = [
        (result("a", True, 0.8), result("a", True, 0.85)),
        (result("a", False, 0.0), result("a", True, 0.55, 0.9)),
        (result("b", True, 0.5), result("b", True, 0.7, 0.9)),
        (result("c", True), result("c", False)),
        (result("d", True), result("d", True)),
    ]
    figures = {
        title: (each.difference.count, each.first, each.second)
        for title, each in head_to_head.compare_by_patient(pairs).items()
    }
    assert figures == {
        TUMOUR_FOUND: (2, 0.5, 1),
        CLEAR: (2, 1, 0.5),
        TUMOUR_DICE: (2, 0.45, pytest.approx(0.7)),
        head_to_head.AUROC: (4, 0.5, 1),
    }
    assert [a.differs_from(b) for a, b in pairs] == [False, True, True, True, False]


def test_the_interval_of_paired_proportions_covers_the_truth_also_when_few_change():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        cells = rng.choice(4, 25, p=[0.15, 0.07, 0.02, 0.76])
        first, second = (cells >= 2).tolist(), (cells % 2 == 1).tolist()
        low, high = paired_proportions(first, second).difference.interval
        covered.append(low <= 0.05 <= high and high - low < 0.55)
    assert np.mean(covered) > 0.93
    gained = paired_proportions([False] * 6 + [True] * 4, [True] * 10)
    assert (gained.difference.value, gained.p) == (0.6, pytest.approx(2 / 2**6))


@given(st.lists(st.integers(0, 5), min_size=6, max_size=20))
def test_paired_aurocs_agree_with_scikit_learn_and_with_delong_against_a_constant(scores):
    truth, count = [number % 2 == 0 for number in range(len(scores))], len(scores)
    paired = paired_aurocs([0] * count, scores, truth)
    assert (paired.first, paired.second) == pytest.approx((0.5, roc_auc_score(truth, scores)))
    low, high = delong(np.array(scores), np.array(truth), np.arange(count)).interval
    if 0 < low < high - 1e-6 and high < 1:
        assert paired.difference.interval == pytest.approx((low - 0.5, high - 0.5))
        error = (high - low) / 2 / stats.norm.ppf(0.975)
        assert paired.p == pytest.approx(2 * stats.norm.sf(abs(paired.second - 0.5) / error))

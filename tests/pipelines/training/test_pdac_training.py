"""The teacher, professor and student, and `evaluate pdac`. Runs are a few steps long."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from pipelines import nifti
from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid
from pipelines.inference.device import CPU, Compute
from pipelines.models.folder import Plans, read_card, read_plan
from pipelines.models.weights import load_main_segmenter
from pipelines.progress import silent
from pipelines.training.cases import Tissue, TrainingCase, load_cases
from pipelines.training.ct.presets import PDAC_PRESETS
from pipelines.training.pdac import method as method_module
from pipelines.training.pdac.evaluate import CLEAR, FOUND, compare, score, summarise
from pipelines.training.pdac.method import Method
from pipelines.training.pdac.professor import MATRICES
from pipelines.training.pdac.train import train_student
from pipelines.training.runs import TrainingRun
from pipelines.training.samples import Sample
from pipelines.training.work_folder import TrainingContext
from tests.support.commands import invoke

# Background, missed, wrongly marked, rightly marked.
TRUTH, MARKED = torch.tensor([0, 1, 0, 1]).bool(), torch.tensor([0, 0, 1, 1]).bool()


@pytest.mark.parametrize(
    "name, labels, perfect, zero_keeps_the_teacher",
    [
        ("Precision Priority", [0, 0, 0, 1], [0, 0, 0, 1], False),
        ("Pattern Discerner", [0, 1, 2, 3], [0, 1, 0, 1], True),
        ("Underestimation Focuser", [0, 1, 0, 2], [0, 1, 0, 1], False),
        ("Inclusive Correction", [0, 2, 1, 2], [0, 1, 0, 1], True),
    ],
)
def test_each_matrix_and_what_its_label_0_means(name, labels, perfect, zero_keeps_the_teacher):
    matrix, marked = MATRICES[name], MARKED.numpy()
    assert matrix.labels(TRUTH, MARKED).tolist() == labels
    assert matrix.corrected(np.array(labels), marked).tolist() == perfect
    silence = matrix.corrected(np.zeros(4, int), marked)
    assert silence.tolist() == (marked & zero_keeps_the_teacher).tolist()


def marking_the_gland(sample, _):
    """In place of a teacher, which would mark nothing after so few steps."""
    return np.where(sample.tissue == Tissue.PARENCHYMA, 4, 0).astype(np.uint8)


def test_no_network_learns_from_a_patient_that_it_is_scored_on(dataset, monkeypatch):
    cases = [c for c in load_cases(dataset)[1] if c.split == "train"]
    cases += [replace(case, name=f"{case.name} again") for case in cases]
    samples = [Sample.of(case) for case in cases]
    seen = {}
    monkeypatch.setattr(method_module, "labels_on", marking_the_gland)
    monkeypatch.setattr(method_module, "training_example", lambda sample, *_: sample)

    def cascade(name, stages, given, context, start=None):
        seen[name] = {s.case.patient for s in given}, start

    monkeypatch.setattr(method_module, "train_cascade", cascade)
    monkeypatch.setattr(method_module, "train_professor", lambda n, m, s, g, w: cascade(n, s, g, w))
    method = Method(samples, PDAC_PRESETS["cpu"], TrainingContext(Path(), CPU, 0, silent), hide=1)
    assert len(method.professors) == 4 and len(seen) == 10
    (hidden,) = {sample.case.patient for sample in method.unlabelled}
    for name, (patients, start) in seen.items():
        fold = int(name[-1]) - 1
        assert patients == {p for p, its in method.fold_of.items() if its != fold} and patients
        assert hidden not in patients and start is None


@pytest.mark.slow
def test_train_pdac_runs_the_whole_method_resumes_and_ends_in_a_model(
    dataset, data, monkeypatch, caplog
):
    monkeypatch.setattr(method_module, "labels_on", marking_the_gland)
    Path("more").mkdir()
    shutil.copy(sorted((data / "pdac-crops" / "imagesTr").iterdir())[9], "more")
    command = (
        "train",
        "pdac",
        dataset,
        "--unlabelled",
        "more",
        "--steps",
        2,
        "--hide",
        1,
        "--compare",
    )
    invoke(*command)
    assert "will find one in everybody" in caplog.text
    card = read_card(Path("pdac-model"), "pdac")
    assert card.training.startswith("6 scans") and "2 scans' tumours were model" in card.training
    assert card.licence == "CC BY-NC-SA 4.0"
    assert any(name in card.training for name in MATRICES)
    assert len([row for row in card.held_out if row.startswith("steps on the test")]) == 8

    Path("pdac-model/work/student-with-all-labels.pt").unlink()
    teacher = Path("pdac-model/work/teacher-1.pt").stat().st_mtime_ns
    invoke(*command)
    assert read_card(Path("pdac-model")).version == card.version
    assert Path("pdac-model/work/teacher-1.pt").stat().st_mtime_ns == teacher
    invoke("models", "add", "pdac-model")

    invoke("evaluate", "pdac", dataset, "--model", "site-model", "--against", "bundled")
    rows = list(csv.DictReader(Path("evaluation/cases.csv").read_text().splitlines()))
    assert [row["model"].split()[0] for row in rows] == ["site-model", "pdac-ct"]
    assert float(rows[1]["dice"]) > max(float(rows[0]["dice"]), 0.3)
    page = Path("evaluation/report.html").read_text()
    assert "Wilcoxon" in page and page.count("data:image/png") == 2


@pytest.mark.slow
def test_the_papers_cascade_trains_saves_and_runs_when_made_narrow(dataset, abdomen):
    def narrow(stage):
        network = stage.plan.network
        network = network.model_copy(update={"widths": (4,) * len(network.widths)})
        tile = tuple(2 * multiple for multiple in network.multiples)
        changes = {"network": network, "tile": tile, "spacing_mm": (4.0, 3.0, 3.0)}
        return replace(stage, plan=stage.plan.model_copy(update=changes), batches=((1, tile),))

    paper = PDAC_PRESETS["paper"]
    stages = {role: tuple(map(narrow, getattr(paper, role))) for role in ("teacher", "student")}
    preset = replace(paper, folds=2, professor=narrow(paper.professor), **stages)
    recipe, cases = load_cases(dataset)
    samples = [Sample.of(case) for case in cases if case.split == "train"]
    run = TrainingRun(
        "pdac", dataset, None, Models(), silent, print, Path("model"), "paper", 1, 0, None
    )
    train_student(run, recipe, Method(samples, preset, run.context(cases), hide=1))
    plan = read_plan(Path("model"), Plans).root["outliner"]
    assert "duodenum" in plan.classes and plan.inputs == len(plan.classes)
    prediction = load_main_segmenter(Path("model"), Compute(CPU)).predict(samples[0].volume)
    assert np.allclose(prediction.probabilities().sum(axis=0), 1, atol=1e-4)


def test_labels_of_a_tumour_alone_teach_no_gland_and_a_cyst_is_no_tumour(dataset):
    content = json.loads((dataset / "dataset.json").read_text())
    names = {"background": 0, "PDAC lesion": 1, "cyst": 5, "ignore": 6, "a": 2, "b": 3, "c": 4}
    (dataset / "dataset.json").write_text(json.dumps(content | {"labels": names}))
    assert all(case.labels is None for case in load_cases(dataset)[1])
    case = load_cases(dataset, of_gland=False)[1][0]
    assert case.tissues == {1: Tissue.LESION, 5: Tissue.CYST, 6: Tissue.UNKNOWN}


def _rewritten(path, change):
    array, grid = change(*nifti.read_array(path))
    path.unlink()
    nifti.write_array(array, grid, path)


def _first(folder):
    return min(Path("dataset", folder).iterdir())


def _one_patient_in_two_splits():
    names = [_first(f"labels{split}").name.split(".")[0] for split in ("Tr", "Ts")]
    content = json.loads(Path("dataset/dataset.json").read_text())
    Path("dataset/dataset.json").write_text(
        json.dumps(content | {"patients": dict.fromkeys(names, 7)})
    )


def _same_scan_under_another_name():
    for kind, suffix in (("images", "_0000"), ("labels", "")):
        shutil.copy(_first(f"{kind}Tr"), f"dataset/{kind}Ts/copy{suffix}.nii.gz")


@pytest.mark.parametrize(
    "cause, damage",
    [
        ("does not exist", lambda: _first("labelsTr").unlink()),
        ("not on the grid", lambda: _rewritten(_first("labelsTr"), lambda a, g: (a[..., 1:], g))),
        ("holds the label 12", lambda: _rewritten(_first("labelsTr"), lambda a, g: (a + 12, g))),
        ("Hounsfield", lambda: _rewritten(_first("imagesTr"), lambda a, g: (a + 1024, g))),
        ("two splits", _one_patient_in_two_splits),
        ("same scan", _same_scan_under_another_name),
    ],
)
def test_bad_data_stops_training_at_once_with_the_file_named(dataset, cause, damage):
    name = _first("labelsTr").name.split(".")[0]
    damage()
    with pytest.raises(InputError, match=cause) as error:
        invoke("train", "pdac", dataset)
    assert name in str(error.value) and not Path("pdac-model").exists()


def test_scores_on_boxes_whose_values_are_known():
    grid = Grid.regular((20, 30, 40), np.zeros(3), np.diag([0.5, 1.0, 2.0])[::-1])
    truth, shifted, nothing = np.zeros((3, *grid.shape), bool)
    truth[4:12, 5:25, 5:35], shifted[6:14, 5:25, 5:35] = True, True

    def scored(patient, *masks, not_assessed=""):
        return score(
            TrainingCase(patient, patient, "", "test", None, None), *masks, grid, not_assessed
        )

    one = scored("a", truth, shifted).measures
    assert (one["dice"], one["sensitivity"], one["hd95_mm"]) == (0.75, 0.75, 4)
    assert one["specificity"] == pytest.approx(1 - 1200 / 19200) and 1 < one["surface_mm"] < 3
    scores = [
        scored("a", truth, shifted),
        scored("a", truth, truth),
        scored("b", truth, nothing),
        scored("c", nothing, nothing),
        scored("d", nothing, nothing, not_assessed="cut off"),
    ]
    rows = {title: (row.count, row.value) for title, row in summarise(scores).items()}
    assert rows["Dice"] == (2, 0.875 / 2) and rows["HD95, mm"] == (1, 2)
    assert rows[FOUND] == rows[CLEAR] == (2, 0.5)
    better, worse = ([scored(str(n), truth, mask) for n in range(6)] for mask in (truth, shifted))
    assert compare(better, worse)["Dice"] == (6, pytest.approx(2 / 2**6))
    assert compare(better, better)["Dice"] == (6, None)

"""The site's figures against scikit-learn and SciPy, and how studies are grouped."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from dicom_node.evaluation.accuracy import detection, mean_dice
from dicom_node.evaluation.observations import Observation, PredictedLesion
from dicom_node.evaluation.questions import answer
from dicom_node.evaluation.versions import by_models
from dicom_node.outcomes.diagnoses import Basis, Truth
from dicom_node.outcomes.matching import StudyRef
from dicom_node.results.study_result import Acquisition
from dicom_node.triage.detections import CYST, DETECTIONS, LESION, SOLID, StudyPrediction
from pipelines.training.metrics import Estimate

FIGURES = ("sensitivity", "specificity", "ppv", "auc")


def study(patient, is_ill=True, said=True, score=None, models=("a 1",), **more):
    lesions = [PredictedLesion("1", "solid", 20, {})] if said else []
    kinds, searched = {each.kind for each in lesions}, () if said is None else DETECTIONS
    truth = Truth("solid tumour" if is_ill else "no lesion", basis=Basis.PATHOLOGY)
    prediction, known = (
        StudyPrediction("", score, kinds, searched),
        StudyRef("1", "", f"P{patient}"),
    )
    return Observation(known, prediction, lesions, models, Acquisition(), [truth], **more)


@pytest.fixture(scope="module")
def drawn():
    random = np.random.default_rng(0)
    truth = random.random(300) < 0.3
    scores = (0.25 * truth + 0.75 * random.random(300)).round(2)  # with ties
    each = zip(range(300), truth, scores > 0.5, scores, strict=True)
    return truth, scores, [study(*own) for own in each]


def test_the_figures_are_those_of_scikit_learn_and_scipy(drawn):
    truth, scores, studies = drawn
    ours, said = detection(SOLID, studies), scores > 0.5
    cleared, false, missed, found = metrics.confusion_matrix(truth, said).ravel()
    assert ours.sensitivity.value == pytest.approx(metrics.recall_score(truth, said))
    assert ours.ppv.value == pytest.approx(metrics.precision_score(truth, said))
    counts = [(found, missed), (cleared, false), (found, false)]
    for name, (right, wrong) in zip(FIGURES, counts, strict=False):
        test, figure = stats.binomtest(right, right + wrong), getattr(ours, name)
        expected = (test.statistic, *test.proportion_ci(method="wilson"))
        assert (figure.value, *figure.interval) == pytest.approx(expected)
    assert ours.auc.value == pytest.approx(metrics.roc_auc_score(truth, scores))
    beats = np.sign(scores[truth, None] - scores[~truth]) / 2 + 0.5
    error = np.hypot(stats.sem(beats.mean(0)), stats.sem(beats.mean(1)))  # as DeLong defines it
    assert ours.auc.interval == pytest.approx(stats.norm.interval(0.95, beats.mean(), error))
    assert ours.brier == pytest.approx(metrics.brier_score_loss(truth, scores))
    observed, predicted = calibration_curve(truth, scores, n_bins=10)
    assert [each.predicted for each in ours.calibration] == pytest.approx(predicted)
    assert [each.observed.value for each in ours.calibration] == pytest.approx(observed)


@given(st.integers(0, 40), st.integers(0, 40))
def test_any_proportion_has_scipys_wilson_interval(right, wrong):
    ours = Estimate.proportion([True] * right + [False] * wrong)
    if right + wrong:
        expected = stats.binomtest(right, right + wrong).proportion_ci(method="wilson")
        assert ours.interval == pytest.approx(expected)
    else:
        assert ours is None


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9)), min_size=1, max_size=20))
def test_an_interval_is_never_narrower_than_that_of_as_many_independent_patients(patients):
    rows = [(right, n) for n, (right, count) in enumerate(patients) for _ in range(count)]
    ours = Estimate.proportion(*zip(*rows, strict=True))
    # Wilson's ends are where the score test just rejects.
    reach = stats.norm.ppf(0.975) / np.sqrt(len(patients))
    for end in ours.interval:
        assert abs(end - ours.value) >= reach * np.sqrt(end * (1 - end)) - 1e-9


def test_scanning_every_patient_three_times_changes_no_interval(drawn):
    once, thrice = detection(SOLID, drawn[2]), detection(SOLID, drawn[2] * 3)
    for name in FIGURES:
        assert getattr(thrice, name).interval == pytest.approx(getattr(once, name).interval)
    outlined = [study(n, dice={"lesion": dice}) for n, dice in ((1, 0.2), (1, 0.4), (2, 0.9))]
    assert mean_dice("lesion", outlined) == Estimate(pytest.approx(0.6), 2)


def test_what_was_not_assessed_is_counted_apart_and_a_perfect_auc_claims_no_certainty():
    studies = [study(n, n < 2, n < 2, 1 - n / 10) for n in range(4)]
    ours = detection(SOLID, [*studies, study(8, True, None, 0.0), study(9, False, None, 0.0)])
    assert (ours.sensitivity.count, ours.specificity.count, ours.patients) == (2, 2, 4)
    assert len(ours.not_assessed) == 2 and ours.auc == Estimate(1.0, 4)


@pytest.mark.parametrize(
    ("truths", "expected"),
    [
        ([Truth("solid tumour")], (True, True, None)),
        ([Truth("solid tumour", basis=Basis.READERS)], (True, True, False)),
        ([Truth("IPMN", "precancerous"), Truth("no lesion")], (True, False, True)),
        ([Truth("IPMN", "malignant")], (True, None, True)),
        ([Truth("benign")], (None, False, None)),
        ([Truth("dilated duct"), Truth("indeterminate")], (True, None, None)),
        ([], (None, None, None)),
    ],
)
def test_a_diagnosis_answers_only_what_it_settles(truths, expected):
    assert tuple(answer(question, truths) for question in (LESION, SOLID, CYST)) == expected


def test_versions_are_kept_apart_without_parting_what_was_found_from_what_was_missed():
    old, new = ("tumour 1", "gland 7"), ("tumour 2", "gland 7")
    studies = [
        study(0, said=None, models=("gland 7",)),
        study(1, said=False, models=old),
        study(2, models=(*old, "parts 9")),
        study(3, models=("copy-of-tumour 1", "gland 7")),
        study(4, said=False, models=new),
        study(5, said=None, models=()),
        study(6, models=(*new, "parts 9")),
        study(7, models=("tumour 3", "gland 7", "parts 9")),
    ]
    groups = [[studies.index(each) for each in group.observations] for group in by_models(studies)]
    assert groups == [[7], [4, 5, 6], [0, 1, 2, 3]]

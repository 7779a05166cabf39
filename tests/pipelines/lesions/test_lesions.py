"""One examination for each scan: its candidates, kinds, ducts, thresholds and models."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.settings import Settings
from pipelines import catalogue
from pipelines.context import Models, Scan
from pipelines.describe.examination import duct_statements
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.inference.plan import Detection
from pipelines.inference.segmenter import Segmenter
from pipelines.lesions.candidates import find_candidates
from pipelines.lesions.densenet import densenet121
from pipelines.lesions.ducts import Ducts
from pipelines.lesions.examination import read_maps
from pipelines.lesions.kinds import KindModel
from pipelines.lesions.maps import Maps
from pipelines.lesions.sources import combined
from pipelines.models.folder import BUNDLED, read_card
from tests.support.maps import draw, points_of
from tests.support.reading import assert_one_value_for_each_quantity

GRID = Grid.covering(np.zeros(3), np.array([150.0, 50, 40]), (2.0, 1.0, 1.5))
POINTS = points_of(GRID)
VOLUME = Volume.of(np.full(GRID.shape, 90.0), GRID)
HEAD, TAIL = (-27, -27, -26), (52, -20, 15)  # in the synthetic abdomen


def ball(x, radius):
    return np.linalg.norm(POINTS - (x, 25, 20), axis=-1) < radius


def tube(start, end, calibre, y=25):
    across, x = np.linalg.norm(POINTS[..., 1:] - (y, 20), axis=-1), POINTS[..., 0]
    return np.clip(calibre / 2 + 0.5 - across, 0, 1) * (x > start) * (x < end)


def maps(**probabilities):
    gland = Mask.of(tube(4, 146, 24) > 0.5, GRID)
    return Maps(
        {name: np.float32(each) for name, each in probabilities.items()}, GRID, gland, VOLUME
    )


@pytest.fixture(scope="module")
def models():
    return Models()


@pytest.mark.parametrize("radius, cystic", [(4, [True]), (14, [False, True])])
def test_a_small_solid_part_belongs_to_its_cyst_and_a_large_one_is_a_lesion(radius, cystic):
    solid = ball(52 + radius - 4, radius)
    candidates = find_candidates(maps(cyst=ball(38, 14) & ~solid, tumour=solid), 0.5)
    assert [candidate.cystic > 0.5 for candidate in candidates] == cystic
    assert np.array_equal(sum(c.voxels for c in candidates), ball(38, 14) | solid)


@given(st.floats(0, 1), st.floats(0.55, 1))
def test_a_candidate_never_vanishes_because_its_kind_is_in_doubt(cystic, sure):
    lesion = sure * ball(60, 9)
    (found,) = find_candidates(maps(cyst=cystic * lesion, tumour=(1 - cystic) * lesion), 0.5)
    assert (found.confidence, found.cystic) == pytest.approx((sure, cystic), abs=1e-3)


@pytest.mark.parametrize("apart_mm, count", [(2.5, 1), (7, 2)])
def test_locules_that_only_a_septum_parts_are_one_cyst(apart_mm, count):
    cyst = ball(60, 11) & (abs(POINTS[..., 0] - 60.75) > apart_mm / 2)
    found = find_candidates(maps(cyst=cyst), 0.5)
    assert len(found) == count and np.array_equal(sum(c.voxels for c in found), cyst)


def test_what_lies_away_from_the_gland_is_no_candidate():
    away = np.linalg.norm(POINTS - (60, 49, 20), axis=-1) < 5
    assert find_candidates(maps(cyst=away), 0.5) == []


def test_a_structure_is_the_weighted_mean_of_the_models_that_know_it():
    def knowing(**values):
        return SimpleNamespace(names=values, grid=GRID, of=lambda n: np.full(GRID.shape, values[n]))

    means = combined([knowing(tumour=0.8), knowing(tumour=0.2, cyst=0.6)], [2, 1])
    assert {name: each.mean() for name, each in means.items()} == pytest.approx(
        {"tumour": 0.6, "cyst": 0.6}
    )


@pytest.mark.parametrize(
    "duct, bile_mm, words, is_obstructed",
    [
        (tube(20, 140, 2.6), 5, [], False),
        (tube(20, 140, 6), 5, ["The pancreatic duct is dilated"], False),
        (tube(20, 140, 2.6), 10, ["The bile duct is dilated"], False),
        (tube(20, 140, 5), 10, ["Double-duct sign"], True),
        (tube(75, 140, 6), 5, ["Abrupt cut-off"], True),
        (np.maximum(tube(20, 75, 2), tube(75, 140, 7)), 5, ["Abrupt cut-off"], True),
        (tube(20, 75, 6), 5, ["The pancreatic duct is dilated"], False),  # it fades in the tail
    ],
)
def test_the_ducts_signs(duct, bile_mm, words, is_obstructed):
    ducts = Ducts.of(maps(pancreatic_duct=duct, bile_duct=tube(6, 30, bile_mm, y=36)))
    statements = duct_statements(ducts)
    assert len(statements) == len(words) and all(map(str.startswith, statements, words))
    assert ducts.is_obstructed == is_obstructed


def at(points, centre, radius):
    return np.linalg.norm(points - centre, axis=-1) < radius


@pytest.mark.parametrize(
    "cystic, label, pipeline, lane",
    [
        (0.01, "Solid lesion 1", "pdac", "solid"),
        (None, "Indeterminate lesion 1", "pdac", "indeterminate"),
        (0.99, "Cystic lesion 1", "pcn", None),
    ],
)
def test_a_lesion_has_one_kind_and_is_in_one_report(
    study, tmp_path, monkeypatch, models, cystic, label, pipeline, lane
):
    plan = models.lesion_kind.plan
    cystic = cystic or next(p for p in np.arange(0, 1, 0.01) if plan.kind(p, p) == "indeterminate")

    def probabilities(points, gland):
        lesion = at(points, HEAD, 10)
        return {"cyst": cystic * lesion, "tumour": (1 - cystic) * lesion}

    draw(monkeypatch, probabilities)
    result = analyse("1", study, tmp_path, Settings())
    reported = [
        (name, each.label) for name, e in result.pipelines.items() for each in e.concerns.lesions
    ]
    assert reported == [(pipeline, label)]
    assert (result.triage.score > 0.5) == bool(lane)
    if lane:
        assert (result.triage.lane, result.triage.urgent, result.triage.readers) == (lane, True, 2)
    if lane == "indeterminate":
        answers = [result.pipelines[name].assessments["Pancreas"] for name in ("pdac", "pcn")]
        assert [answers[0]["solid_lesion"], answers[1]["cystic_lesion"]] == ["indeterminate"] * 2
        assert "detected" not in repr(result.summary)


def test_an_indeterminate_lesion_is_read_even_if_pdac_is_off(study, tmp_path, monkeypatch):
    draw(monkeypatch, lambda points, _: dict.fromkeys(("cyst", "tumour"), at(points, HEAD, 10) / 2))
    monkeypatch.setattr(KindModel, "decide", lambda *_: "indeterminate")
    result = analyse("1", study, tmp_path, Settings(routing={"pdac": {"enabled": False}}))
    assert (result.triage.lane, result.triage.urgent) == ("indeterminate", True)
    assert "Indeterminate lesion 1" in result.pipelines["pcn"].measurements


@pytest.mark.parametrize("score, tumour", [({}, 0.9), ({"confidence": 1}, 0.45)])
def test_a_solid_lesion_model_is_averaged_only_if_that_was_fitted(score, tumour):
    def source(value, **detection):
        of = {"tumour": np.float32(value * ball(60, 9)), "cyst": np.float32(0 * ball(60, 9))}
        seen = SimpleNamespace(names=of, grid=GRID, of=of.get, covers=lambda _: True)
        card = SimpleNamespace(id=None)
        return SimpleNamespace(card=card, segmenter=seen, detection=Detection(**detection))

    found = read_maps(
        VOLUME, lambda _, seen, *__: seen, maps().gland, [source(0.9, score=score), source(0)]
    )
    assert found["tumour"].max() == pytest.approx(tumour)


def test_a_double_duct_sign_is_urgent_outranks_a_cyst_and_has_one_calibre(
    study, tmp_path, monkeypatch
):
    def probabilities(points, gland):
        x, y, z = np.moveaxis(points, -1, 0)
        duct = (np.hypot(y + 46, z - 7) < 3.1) & (x > -5) & (x < 25)
        bile = (np.hypot(x + 30, y + 24) < 5.6) & (z > -35) & (z < -10)
        return {"cyst": at(points, TAIL, 8), "pancreatic_duct": duct, "bile_duct": bile}

    draw(monkeypatch, probabilities)
    result = analyse("1", study, tmp_path, Settings())
    solid, cystic = result.pipelines["pdac"], result.pipelines["pcn"]
    assert (result.triage.lane, result.triage.urgent) == ("obstructed duct", True)
    assert "Double-duct sign" in solid.summary and "Double-duct sign" in cystic.summary
    calibres = cystic.measurements["Pancreatic duct"]
    assert solid.measurements["Pancreatic duct"]["calibre_mm"] == calibres.pop("calibre_mm")
    assert solid.measurements["Pancreatic duct"]["calibre_mm"] == max(calibres.values())
    assert solid.measurements["Bile duct"]["calibre_mm"] == pytest.approx(11, abs=1)
    assert "Bile duct" not in cystic.measurements
    assert [each.label for each in result.summary.impression] == [
        "Pancreatic duct",
        "Cystic lesion 1",
    ]
    assert_one_value_for_each_quantity(tmp_path)


def test_head_body_and_tail_include_a_lesion_that_bulges_from_the_gland(
    abdomen, models, monkeypatch
):
    draw(monkeypatch, lambda points, gland: {"tumour": at(points, (16, -62, 8), 11)})
    scan = Scan(Volume.of(*abdomen[:2]), models)
    (lesion,) = (each for each in catalogue.assess("pdac", scan).segments if each.is_lesion)
    parts = catalogue.assess("subregion", scan)
    assert lesion.mask.without([scan.gland.mask]).volume_ml > 2
    assert not lesion.mask.without(part.mask for part in parts.segments).voxels.any()
    used = {read_card(BUNDLED / role).id for role in ("gland", "pdac", "lesions", "lesion-kind")}
    assert used < set(parts.models)


def test_the_operating_point_chooses_among_the_models_own_thresholds(study, tmp_path, monkeypatch):
    detection = Detection(least_confidence=0.7, thresholds={"sensitive": 0.55, "specific": 0.9})
    monkeypatch.setattr("pipelines.models.weights.SegmentationModel.detection", detection)
    draw(monkeypatch, lambda p, _: {"tumour": 0.6 * at(p, HEAD, 9) + 0.8 * at(p, TAIL, 8)})
    for point, count in (("sensitive", 2), ("balanced", 1), ("specific", 0)):
        result = analyse("1", study, tmp_path, Settings(analysis={"operating_point": point}))
        assert len(result.pipelines["pdac"].concerns.lesions) == count
        assert result.triage.score == pytest.approx(0.8)


def test_the_card_lists_each_operating_point_of_the_bundled_model(models):
    source = models.source("pdac")
    for point in ("sensitive", "balanced", "specific"):
        row = source.card.held_out[f"operating point {point}"]
        assert row["threshold"] == source.detection.threshold(point)


def test_a_model_in_three_roles_runs_once_and_each_other_model_once(abdomen, models, monkeypatch):
    volume, runs, structures = Volume.of(*abdomen[:2]), [], Segmenter.structures
    monkeypatch.setattr(Segmenter, "structures", lambda *a: runs.append(a[0]) or structures(*a))
    folder = Path(shutil.copytree(BUNDLED / "pdac", "one"))
    one = replace(models, folders=dict.fromkeys(("gland", "pdac", "lesions"), folder))
    for these, count in ((one, 0), (models, 2)):
        scan = Scan(volume, these)
        assert scan.gland.mask.volume_ml > 20
        runs.clear()
        for name in ("subregion", "pdac", "pcn"):
            catalogue.assess(name, scan)
        assert len(runs) == len(set(map(id, runs))) == count


@pytest.mark.parametrize("width, growth", [(16, 4), (5, 3)])
def test_the_kinds_network_is_monais_so_that_stored_models_open(width, growth):
    from monai.networks.nets.densenet import DenseNet121

    torch.manual_seed(0)
    theirs = DenseNet121(3, 2, 1, init_features=width, growth_rate=growth)
    ours, inputs = densenet121(2, width, growth), torch.randn(2, 2, 32, 32, 32)
    ours.load_state_dict(theirs.state_dict())
    assert torch.equal(ours(inputs), theirs(inputs))

"""A short run of `benchmarks/sequences.py`."""

import pytest

from benchmarks.scenarios.rules import RULES
from benchmarks.sequences import run


def test_no_order_of_ordinary_events_loses_a_finding_a_signature_or_a_delivery(tmp_path):
    tally = run(tmp_path, steps=500)
    assert tally.examples == {}
    assert all(tally.checks[rule] > 100 for rule in RULES)


def test_a_late_first_try_does_not_end_the_alert_that_a_delivery_is_stuck(tmp_path):
    assert run(tmp_path, steps=50, seed=8082).examples == {}


def test_a_note_on_another_series_does_not_remove_a_finding_whose_images_moved(tmp_path):
    assert run(tmp_path, steps=70, seed=106).examples == {}


@pytest.mark.slow
def test_a_finding_is_not_carried_over_from_another_patients_series(tmp_path):
    assert run(tmp_path, steps=100, seed=4).examples == {}

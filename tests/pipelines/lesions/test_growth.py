"""Matching lesions across dates, and who is the same patient."""

from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_node.network.scu.query_keys import invalid_key_reason
from dicom_node.results.assignment import Subject
from dicom_node.results.study_result import PipelineResult
from dicom_node.runtime.times import day_of
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.lanes import assign
from dicom_node.triage.verdicts import Outcome
from pipelines.clinical.concerns import Concerns
from pipelines.clinical.kyoto import judge_growth
from pipelines.clinical.lesion_history import EarlierLesion, Growth, History, Prior, Sighting
from pipelines.lesions.growth.compare import MARGIN_MM, compare, with_size_as_read
from pipelines.lesions.growth.matching import within_reach
from storage.identity import Identity, mismatch
from tests.support.cases import CYST, cyst, verdict

TODAY = date(2026, 3, 1)


def seen(mm, x=0.0, **more):
    known = {"offset_mm": (x, 3, -8), "long_axis_mm": mm}
    return Sighting(**known | {"slice_step_mm": 2.5} | more)


def prior(days, *lesions):
    earlier = [
        each if isinstance(each, EarlierLesion) else EarlierLesion(str(n), each)
        for n, each in enumerate(lesions)
    ]
    return Prior(f"1.{days}", days and TODAY - timedelta(days=days), earlier)


def growth_of(sighting, *priors, kind="cystic", day=TODAY):
    return compare([sighting], History(day, {kind: priors}), kind)[0]


@pytest.mark.parametrize(
    "days, mm, status, rate",
    [
        (365, 20, "present", 5.0),
        (730, 15, "absent", 0.0),
        (365, 15, "not assessed", 0.0),
        (365, 16.5, "not assessed", 1.5),
        (91, 15, "not assessed", 0.0),
        (91, 16, "not assessed", 4.0),  # within the error, however fast it sounds
        (91, 20, "present", 20.1),
        (1461, 20, "absent", 1.2),
        (30, 25, "not assessed", None),
    ],
)
def test_growth_is_present_or_absent_only_if_the_interval_can_tell(days, mm, status, rate):
    growth = growth_of(seen(mm), prior(days, seen(15)))
    assert (judge_growth(growth)[0], growth.mm_per_year) == (status, rate)
    assert f"from 15 mm on {TODAY - timedelta(days=days)} to {mm} mm" in judge_growth(growth)[1]


@given(st.integers(1, 4000), st.floats(0, 8), st.floats(-1, 1))
def test_an_error_within_the_margin_never_gives_the_opposite_answer(days, true_rate, error):
    error_mm = 0.94 * error * MARGIN_MM
    later = seen(15 + true_rate * days / 365.25 + error_mm)
    assert judge_growth(growth_of(later, prior(days, seen(15))))[0] != "absent" or true_rate < 2.55
    unchanged = seen(15 + error_mm)
    assert judge_growth(growth_of(unchanged, prior(days, seen(15))))[0] != "present"


@pytest.mark.parametrize(
    "earlier, words",
    [
        (prior(365), "need not be new"),
        (prior(365, seen(15, x=40)), "need not be new"),
        (prior(365, seen(15), seen(9, x=12)), "too close together"),
        (prior(365, seen(15, offset_mm=None)), "too unsure"),
        (prior(365, EarlierLesion("1", seen(15), exclusion_reason="was rejected")), "was rejected"),
        (prior(365, seen(15, may_be_cut=True)), "beyond what was examined"),
        (prior(365, seen(15, model="other")), "another model made the earlier outline"),
        (prior(365, seen(17, fluid_mm=15, model="other")), "from 15 mm on 2025-03-01 to 25 mm"),
        (prior(365, seen(15, slice_step_mm=7)), "too thick"),
        (prior(None, seen(15)), "another study has no readable date"),
    ],
)
def test_what_cannot_be_compared_is_not_assessed_and_says_why(earlier, words):
    growth = growth_of(seen(25), earlier)
    assert growth.mm_per_year is None
    assert judge_growth(growth)[0] == "not assessed" and words in judge_growth(growth)[1]


def test_only_an_earlier_study_of_the_same_kind_of_lesion_is_a_prior():
    same_day = prior(365, seen(15))._replace(day=TODAY)
    assert growth_of(seen(20), same_day, prior(-365, seen(15))) is None
    history = History(TODAY, {"cystic": [prior(365, seen(15))]})
    assert compare([seen(20)], history, "solid") == [None]
    assert "this study has no readable" in str(growth_of(seen(20), prior(9, seen(15)), day=None))


def test_a_solid_lesion_gets_both_sizes_and_no_rate():
    then, now = seen(15), seen(20)
    growth = growth_of(now, prior(365, then), kind="solid")
    assert (growth.prior_size_mm, growth.size_mm, growth.mm_per_year) == (15, 20, None)
    assert "solid lesion's size" in str(growth)


def test_the_newest_prior_that_can_tell_is_used_and_old_rest_hides_no_new_growth():
    def used(*priors):
        return growth_of(seen(20), *priors).days

    assert used(prior(70, seen(20)), prior(800, seen(20)), prior(2000, seen(5))) == 800
    assert used(prior(2000, seen(20)), prior(200), prior(365, seen(15))) == 365
    assert used(prior(365, seen(19.8 - MARGIN_MM)), prior(2000, seen(18))) == 365
    assert used(prior(70, seen(20)), prior(140, seen(20))) == 140
    for no_rate in (prior(365, seen(12, model="other")), prior(50, seen(12))):
        assert used(no_rate, prior(3000, seen(12))) == (TODAY - no_rate.day).days
        assert used(no_rate, prior(500, seen(18))) == (TODAY - no_rate.day).days
    assert used(prior(365, seen(19, model="other")), prior(3000, seen(12))) == 3000


@given(
    st.builds(seen, st.floats(5, 50)),
    st.builds(
        seen, st.integers(5, 50), st.sampled_from([0, 40]), fluid_mm=st.sampled_from([None, 9])
    ),
    st.sampled_from([None, 12, 12.5]),
    st.sampled_from([None, 30, 365]),
    st.sampled_from(["cystic", "solid"]),
)
def test_a_comparison_is_the_same_once_it_has_been_stored(now, then, read_mm, days, kind):
    growth = growth_of(now, prior(days, EarlierLesion("1", then, read_mm)), kind=kind)
    stored = Growth.model_validate_json(growth.model_dump_json())
    assert (stored.source, str(stored)) == (growth.source, str(growth))


LESIONS = st.lists(st.builds(seen, st.integers(8, 45), st.integers(-70, 70)), max_size=5)


@given(LESIONS, LESIONS, st.randoms())
def test_lesions_are_matched_one_to_one_whatever_their_order(now, then, random):
    def matches(now, earlier):
        growths = compare(now, History(TODAY, {"cystic": [earlier]}), "cystic")
        return [growth.prior_label for growth in growths]

    earlier = prior(400, *then)
    labels = matches(now, earlier)
    matched = [label for label in labels if label]
    assert len(set(matched)) == len(matched)
    for sighting, label in zip(now, labels, strict=True):
        near = [str(n) for n, each in enumerate(then) if within_reach(sighting, each)]
        assert label is None or near == [label]
    random.shuffle(earlier.lesions)
    assert matches(now[::-1], earlier) == labels[::-1]


@pytest.mark.parametrize(
    "days, mm, floor",
    [(365, 20, "grows"), (91, 16, "may grow"), (30, 25, "may grow"), (365, 17, None)],
)
def test_a_cyst_that_grows_fast_or_may_do_so_gets_two_readers(days, mm, floor):
    lesion = cyst("precancerous")
    lesion.growth = growth_of(seen(mm), prior(days, seen(15)))
    pcn = PipelineResult(status="assessed", concerns=Concerns(lesions=[lesion]))
    assignment = assign({"pcn": pcn, "pdac": PipelineResult(status="assessed")}, {"CT"})
    floors = [f"a cyst {floor} by 2.5 mm a year or more"] * bool(floor)
    assert (assignment.readers, assignment.floors) == (1 + bool(floor), floors)


def growths_of(now, then):
    return compare(now, History(TODAY, {"cystic": [prior(365, *then)]}), "cystic")


def readers_for(growth):
    lesion = cyst("precancerous")
    lesion.growth = growth
    pcn = PipelineResult(status="assessed", concerns=Concerns(lesions=[lesion]))
    return assign({"pcn": pcn, "pdac": PipelineResult(status="assessed")}, {"CT"}).readers


@pytest.mark.parametrize("moved_mm", [0, 7, 14])
@pytest.mark.parametrize("mm, rate", [(20, 5.0), (15, 0.0)])
def test_a_cyst_is_paired_though_its_place_moves(moved_mm, mm, rate):
    now, then = seen(mm, moved_mm, long_axis_mm=mm), seen(15, long_axis_mm=15)
    (growth,) = growths_of([now], [then])
    assert (growth.prior_label, growth.mm_per_year) == ("0", rate)


@pytest.mark.parametrize(
    "now, then, sizes, words, readers",
    [
        (seen(15, 18), [seen(6)], (6, 15), "do not overlap", 2),
        (seen(15, 5), [seen(6)], (6, 15), "over twice as long", 2),
        (seen(6, 5), [seen(15)], (15, 6), "over twice as long", 1),
        (seen(8, 18), [seen(8)], (8, 8), "do not overlap", 1),
        (seen(36, 1), [seen(20), seen(8, 22)], (20, 36), "may have merged", 2),
        (seen(28, 7), [seen(9, 14), seen(15)], (15, 28), "too close together", 2),
    ],
)
def test_an_unsure_pair_has_no_rate_but_its_sizes_may_add_a_reader(
    now, then, sizes, words, readers
):
    (growth,) = growths_of([now], then)
    assert (growth.prior_label, growth.mm_per_year) == (None, None)
    assert (growth.prior_size_mm, growth.size_mm) == sizes and words in str(growth)
    assert (judge_growth(growth)[0], readers_for(growth)) == ("not assessed", readers)


def test_an_outline_that_falls_in_two_is_not_read_as_rest():
    large, _ = growths_of([seen(20), seen(8, 22)], [seen(36, 1)])
    assert large.mm_per_year is None and "may have held two" in str(large)


def test_a_neighbour_that_is_seen_on_both_dates_has_not_merged():
    growths = growths_of([seen(30), seen(8, 28)], [seen(25), seen(8, 28)])
    assert [growth.mm_per_year for growth in growths] == [5.0, 0.0]


@pytest.mark.parametrize("small_mm, readers", [(6, [1, 1]), (12, [1, 2])])
def test_a_cluster_adds_a_reader_only_if_one_of_its_cysts_may_grow(small_mm, readers):
    growths = growths_of([seen(15, 10), seen(small_mm, 22)], [seen(6, 12), seen(15)])
    assert [growth.mm_per_year for growth in growths] == [None, None]
    assert list(map(readers_for, growths)) == readers


def test_growth_follows_the_size_that_readers_correct():
    growth = growth_of(seen(20), prior(730, seen(14)))
    subject = Subject(
        label=CYST,
        kind="cystic",
        measurements={"long_axis_mm": 22},
        criteria=cyst(None, growth=growth).criteria,
        growth=growth,
    )
    as_measured, smaller, still_grown = (
        conclude([subject], {CYST: verdict("cyst", measurements=corrected)})
        for corrected in ({}, {"long_axis_mm": 15}, {"long_axis_mm": 21})
    )
    assert (as_measured.outcome, smaller.outcome) == (Outcome.REVIEW, Outcome.FOLLOW_UP)
    assert still_grown.outcome == Outcome.REVIEW
    assert still_grown.findings[0].corrected.growth.mm_per_year is None


def test_a_size_that_readers_measured_gives_a_rate_only_against_another_of_theirs():
    growth = growth_of(seen(20), prior(365, EarlierLesion("1", seen(15), read_mm=17)))
    assert (growth.prior_size_mm, growth.size_mm, growth.mm_per_year) == (17, 20, None)
    both = with_size_as_read(Growth.model_validate_json(growth.model_dump_json()), 23)
    assert (both.mm_per_year, both.margin_mm) == (6.0, MARGIN_MM)
    too_soon = growth_of(seen(20), prior(30, EarlierLesion("1", seen(15), read_mm=17)))
    assert with_size_as_read(too_soon, 23).mm_per_year is None


KNOWN = Identity("7", "NORTH", "Test^One", "19500101")


@pytest.mark.parametrize(
    "changes, reason",
    [
        ({"patient_name": "TEST ONE^^", "birth_date": "1950.01.01"}, None),
        ({"patient_name": ""}, None),
        ({"birth_date": ""}, None),
        ({"patient_name": "^", "birth_date": ""}, "neither a name nor"),
        ({"patient_name": "Test^Two"}, "name differs"),
        ({"patient_name": "Test^One^J."}, None),
        ({"patient_name": "Test^O"}, "name differs"),
        ({"patient_name": "Test"}, "name differs"),
        ({"birth_date": "19500102"}, "birth differs"),
        ({"issuer": ""}, "issuer"),
        ({"patient_id": "07"}, "ID differs"),
    ],
)
def test_a_patient_is_an_id_with_its_issuer_and_a_second_identifier(changes, reason):
    said = mismatch([KNOWN], [KNOWN._replace(**changes)])
    assert reason in said if reason else said is None


@pytest.mark.parametrize(
    "middle, is_one", [("", True), ("J", True), ("JANE^Dr", True), ("K", False), ("Joan", False)]
)
def test_a_middle_name_may_be_left_out_or_cut_short_but_not_differ(middle, is_one):
    one, other = (KNOWN._replace(patient_name=f"Test^One^{each}") for each in ("Jane", middle))
    assert (mismatch([one], [other]) is None) == is_one


@pytest.mark.parametrize(
    "fields, is_known",
    [
        (("Anonymous", "Test^One", "19500101"), False),
        (("000000", "Test^One", "19500101"), False),
        (("7", "ANONYMIZED^^", ""), False),
        (("7", "Unknown^Unknown", "1900.01.01"), False),
        (("7", "Doe^John", "00000000"), False),
        (("7", "Doe^John", "19500101"), True),
        (("ANON0042", "Anonby^Ann", "19000101"), True),
        (("007", "山田^太郎", ""), True),
    ],
)
def test_what_stands_for_unknown_identifies_nobody(fields, is_known):
    who = Identity(fields[0], "", *fields[1:])
    assert (mismatch([who], [who]) is None) == is_known


STUDIES = st.lists(st.builds(Identity, *[st.sampled_from(["", "1", "1", "2"])] * 4), max_size=2)


@given(STUDIES, STUDIES)
def test_the_rule_is_the_same_both_ways_and_lets_no_conflict_pass(one, other):
    assert (mismatch(one, other) is None) == (mismatch(other, one) is None)
    if mismatch(one, other) is None:
        assert all(len(set(values) - {""}) < 2 for values in zip(*one, *other, strict=True))
        assert any(each.patient_id for each in one) and any(each.patient_id for each in other)


@pytest.mark.parametrize("value", ["", "  ", "*", "A?", "A\\B", '""', "A\n", "9" * 65])
def test_no_value_that_could_match_many_is_queried_for(value):
    assert all(
        invalid_key_reason(key, value)
        for key in ("PatientID", "AccessionNumber", "StudyInstanceUID")
    )


def test_a_date_is_read_as_scanners_write_it_or_not_at_all():
    assert {day_of(text) for text in ("20260301", "2026.03.01", "2026-03-01")} == {TODAY}
    assert {day_of(t) for t in ("", "01032026", "20260230", "19000101", "2026", "x")} == {None}

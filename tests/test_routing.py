import pytest
from pydicom import uid

from dicom_node.decisions import dry_run
from dicom_node.routing import route
from dicom_node.rules import AbdominalCTRule, Condition, Routing
from dicom_node.series.study import read_study
from tests.support.images import enhanced, save, series, stacks_of

HEIGHTS = range(0, 24, 2)


@pytest.mark.parametrize(
    ("test", "values", "holds"),
    [
        ({"one_of": "abdomen"}, ["ABDOMEN"], True),
        ({"one_of": ["MIP"]}, ["DERIVED", "MIP"], True),
        ({"one_of": [120]}, ["120.000"], True),
        ({"matches": "port"}, ["Late PORTAL"], True),
        ({"at_least": 1, "at_most": 3}, ["3.5"], False),
        ({"at_most": 3}, ["thin"], False),
        ({"matches": ".*"}, [], False),
        ({"at_most": 3}, [], False),
        ({"present": False}, [], True),
    ],
)
def test_conditions(test, values, holds):
    assert Condition(tag="KVP", **test).holds(values) == holds


def test_the_default_rules_trust_neither_body_part_nor_description(tmp_path):
    stacks = stacks_of(
        series(HEIGHTS, BodyPartExamined="HEAD", SeriesDescription="brain scout"), tmp_path
    )
    assert route(AbdominalCTRule(), stacks).candidates == stacks


@pytest.mark.parametrize(
    ("heights", "tags", "reason"),
    [
        (HEIGHTS, {"SOPClassUID": uid.MRImageStorage}, "it is MR"),
        (HEIGHTS, {"ImageType": ["DERIVED", "SECONDARY", "CT_SOM5 MIP"]}, "CT_SOM5 MIP"),
        (HEIGHTS, {"RescaleType": "MGML"}, "it is MGML"),
        (range(0, 120, 10), {}, "SliceStepMm at most 7.5 (it is 10.00)"),
        (range(3), {}, "SliceCount at least 10"),
    ],
)
def test_unsuitable_stacks_are_skipped_with_the_reason(tmp_path, heights, tags, reason):
    routed = route(AbdominalCTRule(), stacks_of(series(heights, **tags), tmp_path))
    assert not routed.candidates
    assert reason in next(iter(routed.skipped.values()))


@pytest.mark.parametrize("name", ["StationName", "station name", "(0008,1010)", "00081010"])
def test_a_rule_can_name_any_tag_in_classic_and_enhanced_images(tmp_path, name):
    rule = AbdominalCTRule(
        require=[{"tag": name, "one_of": "CT2"}, {"tag": "SliceThickness", "at_most": 2}]
    )
    wanted = enhanced(series(HEIGHTS, StationName="CT2", SeriesInstanceUID="1.2"))
    stacks = stacks_of([wanted, *series(HEIGHTS, StationName="CT1")], tmp_path)
    assert [stack.series_uid for stack in route(rule, stacks).candidates] == ["1.2"]


def test_a_rule_can_name_the_sender(tmp_path):
    datasets = series(HEIGHTS)
    for dataset in datasets:
        dataset.file_meta.SendingApplicationEntityTitle = "EMERGENCY"
    rule = AbdominalCTRule(exclude=[{"tag": "CallingAETitle", "one_of": "EMERGENCY"}])
    assert "it is EMERGENCY" in next(
        iter(route(rule, stacks_of(datasets, tmp_path)).skipped.values())
    )


def test_each_loser_is_told_what_it_lost_on(tmp_path):
    def one(number, heights=HEIGHTS, **tags):
        return series(heights, SeriesInstanceUID=f"1.{number}", SeriesNumber=number, **tags)

    datasets = [
        *one(1, SeriesDescription="arterial"),
        *one(2, SeriesDescription="Portal venous"),
        *one(3, [z for z in range(0, 40, 2) if z != 20], SeriesDescription="portal"),
        *one(4, range(0, 60, 5), SeriesDescription="portal"),
    ]
    decisions = dry_run(read_study("1.2.3", save(datasets, tmp_path)), Routing())
    decisions = [decision for decision in decisions if decision.pipeline == "subregion"]
    reasons = {decision.series_uid: decision.reason for decision in decisions}
    assert [decision.series_uid for decision in decisions if decision.chosen] == ["1.2"]
    assert "SeriesDescription" in reasons["1.1"]
    assert "MissingSlices" in reasons["1.3"]
    assert "SliceStepMm" in reasons["1.4"]


def test_the_phase_outweighs_a_missing_slice_and_midnight_does_not_reverse_time(tmp_path):
    def best(name, *passes):
        datasets = [
            d
            for n, (z, tags) in enumerate(passes)
            for d in series(z, SeriesInstanceUID=f"1.{n}", **tags)
        ]
        return (
            route(AbdominalCTRule(), stacks_of(datasets, tmp_path / name)).candidates[0].series_uid
        )

    gapped = [z for z in HEIGHTS if z != 10]
    assert best("a", (HEIGHTS, {}), (gapped, {"ContrastBolusAgent": "yes"})) == "1.1"
    before = {"AcquisitionDate": "20240101", "AcquisitionTime": "235950"}
    after = {"AcquisitionDate": "20240102", "AcquisitionTime": "000030"}
    assert best("b", (HEIGHTS, before), (HEIGHTS, after)) == "1.1"

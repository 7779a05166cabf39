import pytest
from pydicom import Dataset, uid

from dicom_node.analysis.decisions import dry_run
from dicom_node.analysis.routing import route, values_of
from dicom_node.config.routing import AbdominalCTRule, Condition, Routing, T2Rule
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
    decisions = dry_run(read_study(save(datasets, tmp_path)), Routing())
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


CORONAL = [1, 0, 0, 0, 0, -1]
GE_TYPE, PHILIPS_TYPE = ["ORIGINAL", "PRIMARY", "OTHER"], ["ORIGINAL", "PRIMARY", "M_SE", "M", "SE"]


def mr(description, sequence, echo_ms, repetition_ms, **tags):
    return {
        "SOPClassUID": uid.MRImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "M", "NORM", "DIS2D"],
        "SeriesDescription": description,
        "ScanningSequence": sequence,
        "EchoTime": echo_ms,
        "RepetitionTime": repetition_ms,
        "SliceThickness": 6,
        **tags,
    }


def mr_series(number, tags, count=10):
    datasets = series(range(0, 6 * count, 6), SeriesInstanceUID=f"1.{number}", **tags)
    if tags.get("ImageOrientationPatient") == CORONAL:
        for dataset in datasets:
            x, y, z = dataset.ImagePositionPatient
            dataset.ImagePositionPatient = [x, z, y]
    return datasets


def as_enhanced_mr(datasets):
    """With the classic tags gone, as a scanner writes it."""
    whole = enhanced(datasets)
    whole.SOPClassUID = uid.EnhancedMRImageStorage
    sequence = whole.ScanningSequence
    whole.EchoPulseSequence = "GRADIENT" if sequence == "GR" else "SPIN"
    whole.EchoPlanarPulseSequence = "YES" if "EP" in sequence else "NO"
    if {"FS", "SFS"} & set(whole.get("ScanOptions", ())):
        whole.SpectrallySelectedSuppression = "FAT"
    for group, values in {
        "MREchoSequence": {"EffectiveEchoTime": float(whole.EchoTime)},
        "MRTimingAndRelatedParametersSequence": {"RepetitionTime": whole.RepetitionTime},
        "MRImageFrameTypeSequence": {"FrameType": whole.ImageType},
        "MRModifierSequence": {
            "InversionRecovery": "YES" if "IR" in sequence else "NO",
            "InversionTimes": float(whole.get("InversionTime", 0)),
        },
    }.items():
        item = Dataset()
        item.update(values)
        setattr(whole.SharedFunctionalGroupsSequence[0], group, [item])
    for keyword in (
        "ScanningSequence",
        "EchoTime",
        "RepetitionTime",
        "ScanOptions",
        "InversionTime",
    ):
        whole.pop(keyword, None)
    return [whole]


@pytest.mark.parametrize("form", [list, as_enhanced_mr])
@pytest.mark.parametrize(
    ("tags", "contrast", "saturated"),
    [
        (mr("t2_haste_tra_mbh", "SE", 91, 900, SequenceName="*h2d1_218"), "T2", "no"),
        (mr("ax", "SE", 86, 3200, ScanOptions=["PFP", "FS"]), "T2", "yes"),
        (mr("t2_blade_tra", "SE", 86, 3200, ScanOptions=["SAT1", "SFS"]), "T2", "yes"),
        (mr("AX T2 NON-FS", "SE", 86, 3200), "T2", "no"),
        (mr("T1 pre, then this", "SE", 86, 3200), "T2", "no"),
        (mr("ax", ["SE", "IR"], 60, 4000, InversionTime=160), "T2", "yes"),
        (mr("Ax SSFSE", "SE", 90, 700, ScanOptions=["SAT_GEMS", "SS_GEMS"]), "T2", "no"),
        (mr("Ax PROPELLER FatSat", "RM", 80, 9000, ProtocolName="DWI MRCP LOC"), "T2", "yes"),
        (
            mr("T2W_SPAIR_RT", "SE", 70, 1100, ImageType=PHILIPS_TYPE, DiffusionBValue=0),
            "T2",
            "yes",
        ),
        (mr("t1_vibe_fs_tra", "GR", 2.4, 4.9), "T1", "yes"),
        (mr("T2 (mislabelled)", "SE", 11, 550), "T1", "no"),
        (mr("t2_trufi_tra", "GR", 1.7, 3.5), "balanced", "no"),
        (mr("Ax 2D FIESTA", "GR", 1.5, 3.4, ImageType=GE_TYPE), "balanced", "no"),
        (mr("B-TFE BH", "GR", 1.5, 3), "balanced", "no"),
        (mr("T2 star", "GR", 20, 120), "gradient echo", "no"),
        (mr("ep2d_diff_b50", "EP", 62, 5000), "diffusion", "no"),
        (mr("Ax", ["EP", "SE"], 62, 5000, ImageType=GE_TYPE), "echo planar", "no"),
        (mr("b800", "SE", 62, 1500, DiffusionBValue=800), "diffusion", "no"),
        (mr("dADC", "SE", 62, 1500), "diffusion", "no"),
        (mr("3-Plane Loc SSFSE", "SE", 80, 600), "localiser", "no"),
        (mr("SURVEY_BH", "SE", 80, 600), "localiser", "no"),
        (mr("t2_space_cor", "SE", 700, 2400), "MRCP", "no"),
        (mr("x", "SE", 150, 2400, ImageType=["DERIVED", "PRIMARY", "MIP_COR"]), "projection", "no"),
        (mr("thick slab", "SE", 300, 4500, SliceThickness=40), "projection", "no"),
        (mr("ax", ["SE", "IR"], 100, 9000, InversionTime=2500), "FLAIR", "no"),
        (mr("t2", "SE", 90, 3000, ImageType=["DERIVED", "PRIMARY", "DIXON", "FAT"]), "fat", "no"),
    ],
)
def test_only_t2_is_taken_from_each_vendors_series(tmp_path, form, tags, contrast, saturated):
    (stack,) = stacks_of(form(mr_series(1, tags)), tmp_path)
    routed = route(T2Rule(), [stack])
    assert values_of(stack, "FatSaturated") == [saturated]
    if contrast == "T2":
        assert routed.candidates == [stack]
    else:
        assert f"(it is {contrast}" in routed.skipped[stack]


def test_axial_t2_comes_first_and_with_fat_saturation_before_without(tmp_path):
    datasets = [
        *mr_series(1, mr("cor", "SE", 90, 900, ImageOrientationPatient=CORONAL), count=30),
        *mr_series(2, mr("ax", "SE", 90, 900), count=30),
        *mr_series(3, mr("ax fs", "SE", 90, 900)),
        *mr_series(4, mr("ax", "GR", 2, 4)),
    ]
    routed = route(T2Rule(), stacks_of(datasets, tmp_path))
    assert [stack.series_uid for stack in routed.candidates] == ["1.3", "1.2", "1.1"]


def _ordered(code):
    item, request = Dataset(), Dataset()
    item.CodeValue = code
    request.RequestedProcedureCodeSequence = [item]
    return [request]


@pytest.mark.parametrize("mark", ["description", "code", "called", None])
def test_a_site_can_keep_the_pipeline_to_studies_marked_as_adpkd(tmp_path, mark):
    marks = [
        {"tag": "StudyDescription", "matches": "polycystic"},
        {"tag": "ProcedureCode", "one_of": "MRPKD"},
        {"tag": "CalledAETitle", "one_of": "PANCREAS_PKD"},
    ]
    tags = {
        "StudyDescription": "MR Polycystic kidneys" if mark == "description" else "MR abdomen",
        "RequestAttributesSequence": _ordered("MRPKD" if mark == "code" else "MRABD"),
    }
    datasets = mr_series(1, mr("ax", "SE", 90, 900, **tags))
    for dataset in datasets:
        called = "PANCREAS_PKD" if mark == "called" else "PANCREAS"
        dataset.file_meta.ReceivingApplicationEntityTitle = called
    stacks = stacks_of(datasets, tmp_path)
    assert route(T2Rule(marked_by=marks), stacks).candidates
    skipped = route(T2Rule(marked_by=marks, only_marked=True), stacks).skipped
    assert ["not marked as ADPKD" in why for why in skipped.values()] == ([] if mark else [True])

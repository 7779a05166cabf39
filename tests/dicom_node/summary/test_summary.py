"""What the summary says, on made-up results."""

import re
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicom_node.results.assignment import Term
from dicom_node.results.study_result import PipelineResult, StudyResult
from dicom_node.results.summary import KeyImage
from dicom_node.summary.study import summarise
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.lanes import assign
from pipelines.catalogue import modality_of
from pipelines.clinical import codes, kyoto, staging
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.clinical.lesion_history import Growth
from pipelines.clinical.staging import AORTA, COELIAC, HEPATIC, PORTAL, SMA
from tests.support.cases import CYST, DUCT, SOLID, cyst, indeterminate, solid, verdict
from tests.support.paths import ROOT

QUANTITIES = (codes.LONG_AXIS, codes.CALIBRE, codes.AGAINST_GLAND, codes.VOLUME)
TERMS = {
    quantity.key: Term.model_validate(quantity, from_attributes=True)
    for quantity in (*QUANTITIES, *staging.CONTACTS.values(), *staging.MIN_CONTACTS.values())
}
CLEAR = dict.fromkeys(staging.DECISIVE, 0)
DECLINED = PipelineResult(status="not_assessed", reason="it is unenhanced")
FAILED = PipelineResult(status="failed", reason="KeyError: 'a secret'")
CUT_OFF = "the gland is cut off"
CLASS_WORDS = "MCN|SCN|SPN|mucinous|precancerous|malignant|Classed"


def searched(*lesions, values=None, answers=None, duct=0, bile=0, doubt="", series="2", **more):
    """As a CT pipeline gives it. Each lesion has these `values` and `answers`."""
    is_double = duct >= 4 and bile >= 8
    dilatation = "not assessed" if doubt else "none found"
    dilatation = "found" if duct >= 5 or bile >= 8 else "borderline" if duct == 4 else dilatation
    measurements = {each.label: {"long_axis_mm": 15} | (values or {}) for each in lesions}
    ducts = {DUCT: duct, "Bile duct": bile}
    measurements |= {label: {"calibre_mm": mm} for label, mm in ducts.items() if mm}
    return PipelineResult(
        status="assessed",
        series_uid=f"1.{series}",
        models=["finder 1"],
        measurements=measurements,
        terms=TERMS,
        assessments={
            **{each.label: {"subregion": "head"} | (answers or {}) for each in lesions},
            DUCT: {"double_duct_sign": "found" if is_double else "none found"},
            "Bile duct": {"dilatation": "found" if bile >= 8 else "none found"},
            "Pancreas": {"duct_dilatation": dilatation, "phase": "portal"},
        },
        key_images={
            label: KeyImage(series_uid="", instance_uid="", series_number=series, image_number="41")
            for label in (*measurements, "Pancreas")
        },
        concerns=Concerns(
            lesions=lesions,
            dilated_duct="It is dilated." if duct >= 5 or is_double else "",
            obstruction="Both are." if is_double else "",
            doubts=[doubt] if doubt else [],
        ),
        **more,
    )


def on_t2(count, doubt=""):
    labels = [f"Cystic lesion {number}" for number in range(1, count + 1)]
    return PipelineResult(
        status="assessed",
        measurements={label: {"long_axis_mm": 20 - n} for n, label in enumerate(labels)},
        terms=TERMS,
        assessments={label: {"subregion": "tail", "confirmation": "confirmed"} for label in labels},
        concerns=Concerns(
            lesions=[Lesion(label=label, kind="cystic on MR") for label in labels],
            doubts=[doubt] if doubt else [],
        ),
    )


def staged(degrees, at_least=None):
    values = {staging.CONTACTS[name].key: angle for name, angle in degrees.items()}
    values |= {staging.MIN_CONTACTS[name].key: angle for name, angle in (at_least or {}).items()}
    named = {name: angle for name, angle in degrees.items() if name not in staging.BY_KIND}
    answers = {
        name.lower(): staging.category(name, named, at_least) or "not assessed"
        for name in staging.CATEGORIES
    }
    return searched(solid(), values=values, answers=answers)


def ct(**results):
    return {"pdac": searched(), "pcn": searched()} | results


def summary_of(results, trusting=False, for_pacs=True, verdicts=None):
    assignment = assign(results, set(map(modality_of, results)), trusting, for_pacs)
    return summarise(results, assignment, verdicts and conclude(assignment.subjects, verdicts))


def impression(results, **options):
    return [str(statement) for statement in summary_of(results, **options).impression]


def findings(results, **options):
    return {each.label: str(each) for each in summary_of(results, **options).findings}


def whole(summary):
    return "\n".join(text for section in summary.sections() for text in section.paragraphs)


NO_LESION = "No pancreatic lesion detected. This does not exclude a small tumour."
NORMAL = NO_LESION.replace("lesion", "lesion or duct dilatation")
IN_PART = [f"{kind} lesions were not assessed in the whole gland." for kind in ("Solid", "Cystic")]
WITHOUT_LESIONS = {
    "normal": (ct(), [NORMAL]),
    "a borderline duct": (ct(pdac=searched(duct=4), pcn=searched(duct=4)), [NO_LESION]),
    "a borderline duct on one series": (ct(pcn=searched(duct=4, series="3")), [NO_LESION]),
    "a wide bile duct": (
        ct(pdac=searched(bile=9), pcn=searched(bile=9)),
        ["Dilated bile duct, 9 mm (series 2, image 41).", NO_LESION],
    ),
    "normal MR": (
        {"adpkd": on_t2(0)},
        [
            "No pancreatic cyst detected on T2. This does not exclude a small cyst. "
            "Solid masses were not assessed."
        ],
    ),
    "not assessed": (
        ct(pdac=DECLINED, pcn=DECLINED),
        ["Not assessed, so not excluded: solid lesions, cystic lesions."],
    ),
    "one search failed": (
        ct(pdac=FAILED),
        [
            "No cystic lesions detected. This does not exclude a small one.",
            "Not assessed, so not excluded: solid lesions.",
        ],
    ),
    "one search is switched off": (
        {"pdac": searched()},
        [
            "No solid lesions detected. This does not exclude a small one.",
            "Not assessed, so not excluded: cystic lesions.",
        ],
    ),
    "part of the gland": (ct(pdac=searched(doubt=CUT_OFF), pcn=searched(doubt=CUT_OFF)), IN_PART),
    "a dilated duct in part of the gland": (
        dict.fromkeys(("pdac", "pcn"), searched(duct=6, doubt=CUT_OFF)),
        ["Duct dilatation: pancreatic duct 6 mm (series 2, image 41).", *IN_PART],
    ),
    "no images": ({}, ["Lesions were not assessed, so none is excluded."]),
}


@pytest.mark.parametrize("name", WITHOUT_LESIONS)
def test_what_was_not_assessed_never_reads_as_not_found(name):
    results, expected = WITHOUT_LESIONS[name]
    assert impression(results) == expected


def test_the_limits_say_once_why_a_search_is_missing_and_never_quote_an_error():
    results = {"subregion": FAILED, "pdac": DECLINED, "pcn": DECLINED, "adpkd": DECLINED}
    assert summarise(results, assign(results, {"CT"})).limits == [
        "Not assessed (pancreas parts): the analysis failed.",
        "Not assessed (solid lesions, cystic lesions): it is unenhanced.",
        "Lymph nodes, metastases and the other organs were not assessed.",
    ]
    noisy = searched(limits=["It is noisy."])
    assert summary_of(ct(pdac=noisy, pcn=noisy)).limits.count("It is noisy.") == 1


def test_the_gravest_finding_comes_first():
    cysts = [
        cyst("non-mucinous", label="Plain"),
        cyst("non-mucinous", label="Worrisome", long_axis_mm=31),
        cyst("malignant", label="Malignant"),
        cyst("precancerous", label="Stigma", nodules=(kyoto.SolidTissue(6, True, "it rises"),)),
    ]
    ducts = {"duct": 6, "bile": 12}
    results = ct(pdac=searched(indeterminate(), solid(), **ducts), pcn=searched(*cysts, **ducts))
    summary = summary_of(results)
    assert [statement.label for statement in summary.impression] == [
        *(SOLID, "Indeterminate lesion 1", DUCT),
        *("Stigma", "Malignant", "Worrisome", "Plain"),
    ]
    heading, paragraphs = summary.sections()[0]
    assert heading == "Impression" and paragraphs[-1] == "URGENT: for two radiologists."
    assert paragraphs[2] == (
        "3. Double-duct sign: pancreatic duct 6 mm, bile duct 12 mm (series 2, image 41)."
    )


@pytest.mark.parametrize(
    "pdac, words",
    [
        (searched(duct=10, bile=14), "No mass was identified, but an obstructing tumour"),
        (searched(duct=10, bile=14, doubt=CUT_OFF), "\nAn obstructing tumour"),
        (FAILED, "\nAn obstructing tumour"),
    ],
)
def test_an_obstructed_duct_without_a_mass_excludes_no_tumour(pdac, words):
    first, *_ = impression(ct(pdac=pdac, pcn=searched(duct=10, bile=14)))
    assert first.startswith("Double-duct sign: pancreatic duct 10 mm, bile duct 14 mm")
    assert words in first and first.endswith("is not excluded.")


def test_beside_a_finding_the_other_search_is_said_to_be_negative_unless_the_kind_is_open():
    assert findings(ct(pcn=searched(cyst(None))))["Solid lesions"].startswith("none detected, ")
    assert "Cystic lesions" in findings(ct(pdac=searched(solid())))
    assert "Cystic lesions" not in findings(ct(pdac=searched(indeterminate())))


@pytest.mark.parametrize("hu, prefix", [(-10, "hypo"), (-9, "iso"), (9, "iso"), (10, "hyper")])
def test_a_solid_lesion_has_its_size_attenuation_site_and_image(hu, prefix):
    (text,) = impression(ct(pdac=searched(solid(), values={"against_gland_hu": hu})))
    assert text.splitlines()[0] == (
        f"15 mm {prefix}attenuating solid lesion in the pancreatic head (series 2, image 41)."
    )


@pytest.mark.parametrize(
    "stored, site",
    [
        ("not assessed", "pancreas"),
        ("head and body", "pancreatic head and body"),
        ("head and body and tail", "pancreatic head, body and tail"),
    ],
)
def test_a_site_reads_as_a_radiologist_writes_it(stored, site):
    (text,) = impression(ct(pdac=searched(solid(), answers={"subregion": stored})))
    assert text.startswith(f"15 mm solid lesion in the {site} (")


@pytest.mark.parametrize(
    "degrees, at_least, contacts, category",
    [
        (CLEAR, {}, None, "Resectable"),
        ({SMA: 225}, {}, "SMA encasement, 225 degrees", "Locally advanced"),
        ({}, {COELIAC: 185}, "Coeliac trunk encasement, at least 185 degrees", "Locally advanced"),
        (CLEAR | {SMA: 180}, {}, "SMA abutment, 180 degrees", "Borderline resectable"),
        ({}, {SMA: 90}, "SMA abutment, at least 90 degrees", "At least borderline resectable"),
        (
            CLEAR | {PORTAL: 360, HEPATIC: 40, "vein": 360},
            {},
            "SMV or portal vein encasement, 360 degrees; "
            "common hepatic artery abutment, 40 degrees",
            "Borderline resectable",
        ),
        (
            CLEAR | {"artery": 200},
            {},
            "Unnamed artery encasement, 200 degrees (counted in no category)",
            "Resectable",
        ),
        ({"vein": 90}, {}, "Unnamed vein abutment, 90 degrees (counted in no category)", None),
        (CLEAR | {AORTA: 30}, {}, "Aorta abutment, 30 degrees", None),
        ({SMA: 0, COELIAC: 0, HEPATIC: 0}, {}, None, None),
    ],
)
def test_a_category_says_what_it_rests_on(degrees, at_least, contacts, category):
    expected = [f"{contacts}."] if contacts else []
    if category:
        expected += [f"{category} by NCCN, on vessel contact alone; metastases were not assessed."]
    else:
        expected += ["Resectability and metastases were not assessed."]
    (text,) = impression(ct(pdac=staged(degrees, at_least)))
    assert text.splitlines()[1:] == expected


def test_each_vessel_is_touched_or_free_or_not_assessed():
    lines = findings(ct(pdac=staged({SMA: 0}, {PORTAL: 100})))["Vessels at solid lesion 1"]
    assert lines.splitlines() == [
        "SMV or portal vein abutment, at least 100 degrees.",
        "No contact with SMA.",
        "Not assessed: coeliac trunk, common hepatic artery.",
        "On vessel contact alone, with metastases not assessed: "
        "DPCG at least borderline resectable; NCCN not assessed.",
    ]


def test_a_corrected_angle_changes_the_category_and_leaves_no_unnamed_vessel_behind():
    corrected = verdict("solid tumour", measurements={"sma_contact_deg": 100})
    results = ct(pdac=staged(CLEAR | {SMA: 225, "artery": 225}))
    (text,) = impression(results, verdicts={SOLID: corrected})
    assert "\nSMA abutment, 100 degrees.\nBorderline resectable by NCCN" in text


def test_kyoto_items_that_are_present_lead_and_the_others_take_a_line_each():
    nodule = kyoto.SolidTissue(6, True, "it rises by 40 HU")
    results = ct(pcn=searched(cyst(None, long_axis_mm=30, nodules=(nodule,))))
    assert impression(results)[0].splitlines()[1:] == [
        "Kyoto 2024 high-risk stigma: enhancing nodule of 5 mm or more, or solid component.",
        "Kyoto 2024 worrisome feature: cyst of 30 mm or more.",
    ]
    _, stigma, worrisome, absent, unassessed = findings(results)[CYST].splitlines()
    assert stigma.endswith("(6 mm; it rises by 40 HU).") and worrisome.endswith("axis 30 mm).")
    assert absent.startswith("Kyoto 2024, absent: main duct of 10 mm or more; thick")
    assert unassessed.startswith("Kyoto 2024, not assessed: obstructive jaundice")
    assert "raised CA19-9" in unassessed and "growth" in unassessed and "growth" not in absent


@pytest.mark.parametrize(
    "signs, words, has_interval",
    [
        ({}, "Only for a presumed branch-duct IPMN that has none of the items not assessed", True),
        ({"slice_step_mm": 5}, "solid component (none seen, but slices 5.0 mm apart can", True),
        ({"duct_mm": 5}, "main duct of 5 to under 10 mm (duct 5 mm)", False),
        ({"size_doubt": "it is cut"}, "30 mm or more (long axis 15 mm, but it is cut)", False),
    ],
)
def test_an_interval_needs_a_known_size_and_no_item_present(signs, words, has_interval):
    text = findings(ct(pcn=searched(cyst(None, **signs))))[CYST]
    assert words in text and ("then every 18 months" in text) == has_interval


def test_no_interval_is_suggested_for_a_cyst_beside_a_solid_lesion():
    assert "months" not in findings(ct(pcn=searched(cyst(None)), pdac=searched(solid())))[CYST]


def test_the_findings_keep_their_order():
    growth = Growth(prior_study_uid="1", remark="it is new")
    lesion = solid().model_copy(update={"growth": growth})
    parts = {"Pancreas": 82, "Pancreas head": 41, "Pancreas body": 12, "Pancreas tail": 29}
    volumes = {label: {"volume_ml": ml} for label, ml in parts.items()}
    subregion = PipelineResult(status="assessed", measurements=volumes, terms=TERMS)
    said = findings(ct(pdac=searched(lesion, duct=3, bile=5), subregion=subregion))
    assert list(said) == [
        *(SOLID, "Cystic lesions", DUCT, "Bile duct", "Vessels at solid lesion 1"),
        *(f"{SOLID}, against an earlier study", "Pancreas", "Phase"),
    ]
    assert said["Pancreas"] == (
        "82.0 ml; head 41.0 ml, body 12.0 ml, tail 29.0 ml.\n"
        "These volumes include any lesion and the duct."
    )


@pytest.mark.parametrize("for_pacs", [True, False])
def test_a_class_that_is_not_validated_is_left_out_unless_it_is_trusted(for_pacs):
    results = ct(pcn=searched(cyst("malignant", validated=False)))
    summary = summary_of(results, for_pacs=for_pacs)
    assert not re.search(CLASS_WORDS, repr([summary.impression, summary.findings]))
    if for_pacs:  # then nothing depends on it, not even the urgency
        assert summary == summary_of(ct(pcn=searched(cyst("non-mucinous", validated=False))))
    trusted = whole(summary_of(results, trusting=True, for_pacs=for_pacs))
    assert "Classed as malignant, likeliest IPMN, by a classifier NOT validated" in trusted


def test_a_validated_class_comes_with_its_reasons():
    said = whole(summary_of(ct(pcn=searched(cyst("precancerous")))))
    assert "Classed as precancerous, likeliest IPMN.\n" in said
    assert "probability 0.90 against a threshold of 0.50. Weighed most: Wall (3 mm, tow" in said


@pytest.mark.parametrize("count, listed", [(3, 3), (4, 4), (5, 3), (12, 3)])
def test_the_impression_has_the_largest_of_many_cysts_on_mr_and_the_findings_all(count, listed):
    said = impression({"adpkd": on_t2(count)})
    assert said[:listed] == [
        f"{20 - n} mm cyst on T2 in the pancreatic tail." for n in range(listed)
    ]
    rest = f"{count - listed} smaller cysts on T2, which the findings list."
    assert said[listed:] == ([rest] if count > listed else [])
    assert len(findings({"adpkd": on_t2(count)})) == count


def test_a_cyst_on_ct_and_one_on_mr_are_told_apart():
    summary = summary_of(ct(pcn=searched(cyst(None)), adpkd=on_t2(1)))
    assert {each.label: each.sentences[0] for each in summary.impression} == {
        CYST: "15 mm cystic lesion in the pancreatic head",
        f"{CYST} on MR": "20 mm cyst on T2 in the pancreatic tail",
    }


def test_a_duct_that_two_series_show_has_the_one_calibre_that_the_triage_took():
    summary = summary_of(ct(pdac=searched(duct=5), pcn=searched(duct=7, series="3")))
    assert re.findall(r"(\d+) mm.*\(series (\d)", whole(summary)) == [("7", "3")] * 2


def test_what_a_release_stored_is_summarised_with_its_numbers_and_no_image():
    with tarfile.open(ROOT / "tests/stored/5662762/site.tar.xz") as site:
        stored = [
            StudyResult.model_validate_json(site.extractfile(member).read())
            for member in site
            if re.fullmatch(r"sqlite/data/.*/result\.json", member.name)
        ]
    assert sum(len(result.triage.subjects) for result in stored) >= 2
    for result in stored:
        summary = summarise(result.pipelines, result.triage)
        assert summary.impression and "(series" not in whole(summary)
        said = {each.label: str(each) for each in summary.impression}
        for subject in result.triage.subjects:
            size = subject.measurements.get("long_axis_mm") or subject.measurements["calibre_mm"]
            assert re.search(rf"\b{size:g}(\.0)? mm", said[subject.label])


DOUBTS = st.sampled_from(["", CUT_OFF])
SILENT = st.sampled_from([None, DECLINED, FAILED])
ANGLES = st.dictionaries(
    st.sampled_from(sorted(staging.CONTACT_KEYS)), st.sampled_from([0, 90, 181]), max_size=4
)
CYSTS = [cyst(None), cyst("malignant", validated=False, long_axis_mm=40, label="Cystic lesion 2")]


def searches(lesions, values=st.none()):  # noqa: B008
    return SILENT | st.builds(
        lambda found, **more: searched(*found, **more),
        st.lists(st.sampled_from(lesions), unique_by=lambda lesion: lesion.label),
        values=values,
        duct=st.sampled_from([0, 4, 6, 11]),
        bile=st.sampled_from([0, 5, 12]),
        doubt=DOUBTS,
        series=st.sampled_from("23"),
    )


@settings(max_examples=300)
@given(
    searches([solid(), indeterminate()], ANGLES),
    searches(CYSTS),
    SILENT | st.builds(on_t2, st.integers(0, 6), DOUBTS),
    st.sets(st.sampled_from(["CT", "MR"])),
)
def test_no_results_make_it_raise_drop_a_finding_or_deny_what_was_not_assessed(
    pdac, pcn, adpkd, modalities
):
    results = {k: v for k, v in {"pdac": pdac, "pcn": pcn, "adpkd": adpkd}.items() if v}
    modalities = modalities | {modality_of(name) for name, r in results.items() if r.is_assessed}
    assignment = assign(results, modalities, for_pacs=True)
    summary = summarise(results, assignment)
    said = whole(summary)
    assert summary.impression and not re.search(f"{CLASS_WORDS}|secret|None", said)
    assert {s.label for s in assignment.subjects} <= {each.label for each in summary.findings}
    for name, sought, denial in (
        ("pdac", "solid lesions", "no pancreatic lesion|no mass"),
        ("pcn", "cystic lesions", "no pancreatic lesion"),
        ("adpkd", "cysts on T2", "no pancreatic cyst"),
    ):
        result = results.get(name, DECLINED)
        if not result.is_assessed or result.concerns.doubts or result.concerns.lesions:
            assert not re.search(f"{denial}|no {sought}|{sought}: none", said, re.IGNORECASE)
        is_unsure = not result.is_assessed or result.concerns.doubts
        if is_unsure and not result.concerns.lesions and modality_of(name) in modalities:
            unassessed = f"not excluded: .*{sought}|{sought} were not assessed"
            assert re.search(unassessed, repr(summary.impression), re.IGNORECASE)

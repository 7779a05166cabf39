"""The triage table, its floors and the state machine, with no database."""

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicom_node.results.assignment import Term
from dicom_node.results.study_result import PipelineResult
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.lanes import assign, by_the_table
from dicom_node.triage.machine import ReadingEntry, ReadingRole, Refused, progress, role_for
from dicom_node.triage.replay import replay
from dicom_node.triage.verdicts import MUCINOUS, Reader, Verdict, checked, choices, proposal
from dicom_node.triage.wording import finding_in_words, outcome_in_words
from pipelines.clinical import codes
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.clinical.kyoto import SolidTissue
from pipelines.errors import InputError
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    DOUBLE_DUCT,
    DUCT,
    SUE,
    TYPES,
    cyst,
    indeterminate,
    solid,
    verdict,
)
from tests.support.running import cli

TERMS = {
    q.key: Term.model_validate(q, from_attributes=True) for q in (codes.LONG_AXIS, codes.CALIBRE)
}
NODULE = (SolidTissue(7, True, "it enhances"),)
ON_MR = Lesion(label=CYST, kind="cystic on MR")
OBSTRUCTED = {"duct_mm": 6, "obstruction": DOUBLE_DUCT}


def result(*lesions, duct_mm=None, status="assessed", **concerns):
    return PipelineResult(
        status=status,
        measurements={lesion.label: {"long_axis_mm": 15} for lesion in lesions}
        | {DUCT: {"calibre_mm": duct_mm or 2}},
        terms=TERMS,
        concerns=Concerns(lesions=lesions, dilated_duct="wide" if duct_mm else "", **concerns),
    )


def on_ct(*lesions, pdac=None, trust=False, for_pacs=False, **more):
    return assign(
        {"pdac": pdac or result(), "pcn": result(*lesions, **more)}, {"CT"}, trust, for_pacs
    )


def entry(assignment, reader, said, role=ReadingRole.READING):
    said = verdict(said) if isinstance(said, str) else said
    said = said if isinstance(said, dict) else {s.label: said for s in assignment.subjects}
    return ReadingEntry(reader, role, checked(assignment.subjects, said))


def after(assignment, *verdicts):
    readings = zip((ANN, BOB), verdicts, strict=False)
    return progress(assignment, [entry(assignment, *reading) for reading in readings])


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        (on_ct(), ("no lesion", 0, False)),
        (on_ct(missing_phases=["arterial"]), ("no lesion", 0, False)),
        (on_ct(duct_mm=6), ("dilated duct", 2, False)),
        (on_ct(duct_mm=11, doubts=["too small"]), ("dilated duct", 2, True)),
        (on_ct(cyst("non-mucinous"), pdac=result(solid())), ("solid", 2, True)),
        (on_ct(pdac=result(indeterminate(), solid())), ("solid", 2, True)),
        (on_ct(pdac=result(indeterminate()), **OBSTRUCTED), ("indeterminate", 2, True)),
        (on_ct(**OBSTRUCTED), ("obstructed duct", 2, True)),
        (on_ct(cyst("malignant"), **OBSTRUCTED), ("obstructed duct", 2, True)),
        (on_ct(duct_mm=7, pdac=result(**OBSTRUCTED)), ("obstructed duct", 2, True)),
        (on_ct(cyst("non-mucinous")), ("non-mucinous", 1, False)),
        (on_ct(cyst("precancerous", long_axis_mm=35)), ("precancerous", 1, False)),
        (on_ct(cyst("non-mucinous"), cyst("malignant", label="2")), ("malignant", 2, True)),
        (on_ct(cyst(None)), ("unclassified cyst", 2, False)),
        (assign({"adpkd": result(ON_MR)}, {"MR"}), ("cyst on MR", 1, False)),
        (on_ct(cyst("precancerous", validated=False), trust=True), ("precancerous", 1, False)),
    ],
)
def test_the_worst_lesion_decides_by_the_table(assignment, expected):
    assert (assignment.lane, assignment.readers, assignment.urgent) == expected


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        (on_ct(cyst("precancerous", nodules=NODULE)), "high-risk stigma (Enhancing nodule"),
        (on_ct(cyst("precancerous", near=True)), "near its threshold"),
        (on_ct(cyst("precancerous"), missing_phases=["arterial"]), "arterial phase is missing"),
        (on_ct(cyst("precancerous"), doubts=["it is cut off"]), "check failed (it is cut off)"),
        (on_ct(cyst("precancerous", validated=False)), "not validated on patients"),
        (on_ct(cyst("precancerous"), duct_mm=6), "duct is dilated"),
        (on_ct(cyst("precancerous"), pdac=result(status="failed")), "solid lesions were not"),
    ],
)
def test_each_floor_adds_a_reader_and_says_why(assignment, reason):
    assert (assignment.lane, assignment.readers) == ("precancerous", 2)
    assert "two radiologists" in assignment.statement and reason in assignment.statement


@pytest.mark.parametrize(
    "pipelines",
    [
        {"pdac": result(status="failed"), "pcn": result()},
        {"pdac": result(), "pcn": result(status="not_assessed")},
        {"pdac": result()},
        {"subregion": result()},
        {"pdac": result(), "pcn": result(doubts=["it is cut off"])},
    ],
)
def test_a_search_that_is_incomplete_never_reads_as_no_lesion(pipelines):
    assignment = assign(pipelines, {"CT"})
    assert assignment.lane == "not assessed" and "found none" not in assignment.statement


@pytest.mark.parametrize(
    ("assignment", "said", "outcome", "interval"),
    [
        (on_ct(cyst("non-mucinous")), verdict("agree"), "follow-up", ""),
        (on_ct(cyst("non-mucinous", diagnosis="SPN")), verdict("agree"), "surgical referral", ""),
        (on_ct(cyst("precancerous")), verdict("agree"), "follow-up", "every 18 months"),
        (on_ct(cyst("precancerous")), verdict("MCN, precancerous"), "follow-up", ""),
        (on_ct(cyst("precancerous")), verdict("indeterminate"), "specialist review", ""),
        (on_ct(cyst("malignant")), verdict("agree"), "surgical referral", ""),
        (on_ct(cyst("malignant", nodules=NODULE)), verdict("no lesion"), "no lesion", ""),
        (on_ct(cyst("precancerous", nodules=NODULE)), verdict("agree"), "surgical referral", ""),
        (on_ct(cyst("precancerous", duct_mm=6)), verdict("agree"), "specialist review", ""),
        (on_ct(pdac=result(solid())), verdict("other"), "surgical referral", ""),
        (on_ct(pdac=result(solid())), verdict("IPMN, precancerous"), "specialist review", ""),
        (on_ct(duct_mm=6), verdict("agree"), "specialist review", ""),
        (
            on_ct(duct_mm=6),
            verdict("agree", measurements={"calibre_mm": 10}),
            "surgical referral",
            "",
        ),
        *(
            (on_ct(cyst("precancerous")), verdict("agree", **corrections), outcome, interval)
            for corrections, outcome, interval in (
                ({"measurements": {"long_axis_mm": 22}}, "follow-up", "every 12 months"),
                ({"measurements": {"long_axis_mm": 29.6}}, "specialist review", ""),
                ({"criteria": {"jaundice": "present"}}, "surgical referral", ""),
            )
        ),
    ],
)
def test_the_outcome_follows_the_verdict_and_its_corrections(assignment, said, outcome, interval):
    conclusion = conclude(assignment.subjects, entry(assignment, ANN, said).verdicts)
    assert conclusion.outcome == outcome
    assert interval in conclusion.surveillance and bool(interval) == bool(conclusion.surveillance)


@pytest.mark.parametrize(
    ("doubt", "corrections", "is_given"),
    [
        ("it is cut off", {}, False),
        ("it is cut off", {"criteria": {"cyst_30mm": "absent"}}, False),
        ("it is cut off", {"measurements": {"long_axis_mm": 24}}, True),
        ("", {"criteria": {"cyst_30mm": "not assessed"}}, False),
    ],
)
def test_no_interval_is_given_for_a_size_that_nobody_could_measure(doubt, corrections, is_given):
    assignment = on_ct(cyst("precancerous", size_doubt=doubt))
    words = outcome_in_words(after(assignment, verdict("agree", **corrections)).conclusion)
    assert ("months" in words, "size is in doubt" in words) == (is_given, not is_given)


def test_the_duct_and_a_cyst_are_confirmed_or_rejected_apart():
    assignment = on_ct(cyst("precancerous", duct_mm=6), duct_mm=6)
    for on_cyst, on_duct, outcome in (
        ("no lesion", "agree", "specialist review"),
        ("agree", "no lesion", "follow-up"),
    ):
        said = {CYST: verdict(on_cyst), DUCT: verdict(on_duct)}
        assert after(assignment, said, said).conclusion.outcome == outcome


@pytest.mark.parametrize(
    ("said", "outcome", "urgent", "words"),
    [
        ("agree", "specialist review", True, "indeterminate. Endoscopic"),
        ("solid tumour", "surgical referral", True, "solid tumour"),
        ("IPMN, malignant", "surgical referral", True, "malignant"),
        ("IPMN, precancerous", "specialist review", False, "it has no checklist"),
        ("cyst", "specialist review", False, "it has no checklist"),
        ("no lesion", "no lesion", False, "REJECTED"),
    ],
)
def test_readers_say_what_an_indeterminate_lesion_is(said, outcome, urgent, words):
    (finding,) = after(on_ct(pdac=result(indeterminate())), said, said).conclusion.findings
    assert (finding.outcome, finding.is_urgent) == (outcome, urgent)
    assert words in finding_in_words(finding)


def test_to_agree_on_an_indeterminate_lesion_is_to_leave_it_indeterminate():
    assignment = on_ct(pdac=result(indeterminate()))
    states = [
        after(assignment, "agree", v).state for v in ("indeterminate", "solid tumour", "cyst")
    ]
    assert states == ["closed", "arbitration", "arbitration"]


@pytest.mark.parametrize(
    ("said", "calibre_mm", "outcome", "urgent", "words"),
    [
        ("agree", 6, "specialist review", True, "duct: obstructed duct."),
        ("agree", 3, "specialist review", True, f"The node reported: {DOUBLE_DUCT}"),
        ("agree", 10, "surgical referral", True, "high-risk stigma"),
        ("other", 6, "specialist review", True, "a tumour may obstruct"),
        ("solid tumour", 6, "surgical referral", True, DOUBLE_DUCT),
        ("dilated duct", 6, "specialist review", False, "obstruction is REJECTED"),
        ("no lesion", 6, "no lesion", False, "neither obstructed nor dilated"),
    ],
)
def test_a_verdict_withdraws_an_obstruction_and_a_calibre_does_not(
    said, calibre_mm, outcome, urgent, words
):
    said = verdict(said, measurements={"calibre_mm": calibre_mm})
    (finding,) = after(on_ct(**OBSTRUCTED), said, said).conclusion.findings
    assert (finding.outcome, finding.is_urgent) == (outcome, urgent)
    assert words in finding_in_words(finding)


def test_readers_must_agree_on_whether_a_dilated_duct_is_obstructed():
    assert after(on_ct(**OBSTRUCTED), "agree", "dilated duct").state == "arbitration"
    (finding,) = after(on_ct(duct_mm=6), *["obstructed duct"] * 2).conclusion.findings
    assert (finding.outcome, finding.is_urgent) == ("specialist review", True)


def test_only_an_obstructed_duct_is_read_with_the_bile_duct():
    def measured(**duct):
        pdac = result(**duct)
        pdac.measurements["Bile duct"] = {"calibre_mm": 12}
        assignment = assign({"pcn": result(**duct), "pdac": pdac}, {"CT"})
        return [subject.measurements for subject in assignment.subjects]

    assert measured(**OBSTRUCTED) == [{"calibre_mm": 6, "bile_duct_calibre_mm": 12}]
    assert (measured(duct_mm=6), measured()) == ([{"calibre_mm": 6}], [])


def test_the_case_score_is_given_in_every_lane_unless_its_pipeline_gave_no_answer():
    assert on_ct(pdac=result(score=0.0)).score == 0
    assert on_ct(pdac=result(solid(), score=0.9)).score == 0.9
    assert on_ct(pdac=result(score=0.2), status="failed").score == 0.2
    assert on_ct(pdac=result(score=0.2, status="failed")).score is None


def test_one_reader_closes_only_what_the_node_said():
    assignment = on_ct(cyst("precancerous"))
    assert after(assignment, "IPMN, precancerous").state == "closed"
    for other in (
        "MCN, precancerous",
        "no lesion",
        verdict("agree", criteria={"thick_wall": "present"}),
    ):
        assert after(assignment, other).state == "arbitration"
    on_mr = assign({"adpkd": result(ON_MR)}, {"MR"})
    assert [after(on_mr, v).state for v in ("agree", "SCN", "SPN", "IPMN, malignant")] == [
        *["closed"] * 2,
        *["arbitration"] * 2,
    ]


def test_two_readers_overrule_the_node_and_their_corrections_are_merged():
    assignment = on_ct(cyst("malignant"))
    first, second = (verdict("SCN", measurements={"long_axis_mm": mm}) for mm in (20, 22))
    (finding,) = after(assignment, first, second).conclusion.findings
    assert (str(finding.verdict), finding.corrected.measurements) == ("SCN", {"long_axis_mm": 22})
    larger = verdict("SCN", measurements={"long_axis_mm": 31})
    assert after(assignment, first, larger).state == "arbitration"


def test_a_correction_does_not_end_an_arbitration():
    assignment = on_ct(cyst("precancerous"))
    entries = [
        entry(assignment, ANN, "SCN"),
        entry(assignment, ANN, "agree", ReadingRole.CORRECTION),
    ]
    assert progress(assignment, entries).state == "arbitration"
    with pytest.raises(Refused, match="only a senior"):
        progress(assignment, [*entries, entry(assignment, BOB, "SCN", ReadingRole.ARBITRATION)])
    entries.append(entry(assignment, SUE, "SPN", ReadingRole.ARBITRATION))
    with pytest.raises(Refused, match="senior has decided"):
        progress(assignment, [*entries, entries[1]])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Ann Lee", " ANN  lee "),
        ("Lee^Ann", "lee, ann"),
        ("Groß", "GROSS"),
        ("Yıldız", "YILDIZ"),
        ("İnce", "ince"),
        ("Müller", "MU\u0308LLER"),
    ],
)
def test_nobody_reads_a_case_twice_however_their_name_is_typed(one, other):
    assignment = on_ct(cyst("malignant"))
    with pytest.raises(Refused, match="twice"):
        progress(assignment, [entry(assignment, Reader(name), "agree") for name in (one, other)])


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({}, "still needed on Cystic lesion 1"),
        ({"Cyst 9": verdict("agree")}, "has no 'Cyst 9'"),
        (verdict("IPMN"), "needs a grade"),
        (verdict("SCN, malignant"), "only IPMN and MCN"),
        (verdict("agree, malignant"), "name the diagnosis"),
        (verdict("dilated duct"), "does not apply"),
        (verdict("obstructed duct"), "does not apply"),
        (verdict("agree", measurements={"girth": 3}), "no measurement 'girth'"),
        (verdict("agree", measurements={"long_axis_mm": float("nan")}), "between 0 and 500 mm"),
        (verdict("agree", measurements={"long_axis_mm": -3}), "between 0 and 500 mm"),
        (verdict("agree", criteria={"x": "present"}), "no checklist item 'x'"),
        (verdict("no lesion", measurements={"long_axis_mm": 3}), "nothing to correct"),
    ],
)
def test_an_invalid_verdict_is_refused_with_its_cause(said, cause):
    with pytest.raises(InputError, match=cause):
        entry(on_ct(cyst("precancerous")), ANN, said)


rarely = st.integers(0, 5).map(lambda n: n == 5)


@st.composite
def studies(draw):
    cysts = [
        cyst(
            draw(st.sampled_from([*TYPES, None])),
            validated=not draw(rarely),
            near=draw(rarely),
            label=f"Cystic lesion {number}",
            nodules=NODULE * draw(rarely),
            long_axis_mm=draw(st.sampled_from([15, 35])),
        )
        for number in range(draw(st.integers(1, 2)))
    ]
    pcn = result(
        *cysts,
        **(draw(st.sampled_from([{"duct_mm": 7}, OBSTRUCTED])) if draw(rarely) else {}),
        missing_phases=["delayed"] * draw(rarely),
        doubts=["cut off"] * draw(rarely),
    )
    masses = [solid()] * draw(rarely) + [indeterminate()] * draw(rarely)
    pdac = result(*masses, status="failed" if draw(rarely) else "assessed")
    return {"pdac": pdac, "pcn": pcn, "adpkd": result(*[ON_MR] * draw(rarely))}


@st.composite
def verdicts_on(draw, subject):
    diagnosis = draw(st.sampled_from(choices(subject))) if draw(rarely) else "agree"
    grade = draw(st.sampled_from(["precancerous", "malignant"])) if diagnosis in MUCINOUS else None
    corrections = {}
    if diagnosis != "no lesion" and draw(rarely):
        corrections["measurements"] = {
            key: draw(st.integers(1, 40)) for key in subject.measurements
        }
    if diagnosis != "no lesion" and subject.criteria and draw(rarely):
        key = draw(st.sampled_from(subject.criteria)).key
        corrections["criteria"] = {key: draw(st.sampled_from(["present", "absent"]))}
    return Verdict(diagnosis=diagnosis, grade=grade, **corrections)


@settings(max_examples=150)
@given(studies(), st.booleans())
def test_a_floor_never_removes_a_reader(pipelines, trust):
    assignment = assign(pipelines, {"CT"}, trust)
    plain = by_the_table(assignment.subjects)
    assert len({s.label for s in assignment.subjects}) == len(assignment.subjects)
    assert assignment.readers >= max(by_the_table([s]).readers for s in assignment.subjects)
    assert assignment.readers == (2 if assignment.floors else plain.readers)
    assert assignment.readers <= assign(pipelines, {"CT"}).readers
    assert assignment.readers == assign(pipelines, {"CT"}, trust, for_pacs=True).readers
    pipelines["pcn"].concerns.doubts.append("one more")
    assert assign(pipelines, {"CT"}, trust).readers == 2


@given(studies(), st.sampled_from(list(TYPES)), st.booleans())
def test_nothing_that_goes_to_the_pacs_depends_on_an_unvalidated_class(pipelines, other, near):
    before = assign(pipelines, {"CT"}, for_pacs=True)
    for lesion in pipelines["pcn"].concerns.lesions:
        if lesion.classification and not lesion.classification.validated:
            lesion.classification = cyst(other, validated=False, near=near).classification
    assert assign(pipelines, {"CT"}, for_pacs=True) == before


@settings(max_examples=200)
@given(studies(), st.booleans(), st.data())
def test_every_case_can_close_and_no_malignant_one_on_one_reading(pipelines, trust, data):
    assignment, entries = assign(pipelines, {"CT"}, trust), []
    anyone = data.draw(st.lists(st.sampled_from([ANN, BOB, SUE, Reader("ANN", True)]), max_size=5))
    for reader in (*anyone, *(Reader(name, senior=True) for name in "xyz")):
        before = progress(assignment, entries)
        if role := role_for(before, reader):
            said = {s.label: data.draw(verdicts_on(s)) for s in assignment.subjects}
            entries.append(entry(assignment, reader, said, role))
        now = progress(assignment, entries)
        if len(now.standing) < assignment.readers:
            assert (now.state, now.conclusion) == ("open", None)  # whatever was said
        if now.state == "closed":
            said = [*map(proposal, assignment.subjects)]
            said += [finding.verdict for finding in now.conclusion.findings]
            if any(v.grade == "malignant" or v.diagnosis == "solid tumour" for v in said):
                assert len({e.reader.name.lower() for e in entries}) >= 2
            assert now.arbiter is None or now.arbiter.senior
    assert now.state == "closed" and len(now.standing) <= 3


def cohort():
    """The paper's counts of cases and disagreements. What the dissenters said is made up."""
    rows = [["ai_class", "reader_1", "reader_2", "senior"]]
    for name, other, cases, disputed in (
        ("non-mucinous", "precancerous", 147, 8),
        ("precancerous", "malignant", 120, 6),
        ("malignant", "precancerous", 64, 4),
    ):
        second = name if name == "malignant" else ""
        rows += [[name, name, second, ""]] * (cases - disputed)
        rows += [[name, other, second, name]] * disputed
    return rows


def as_text(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def test_the_papers_cohort_saves_267_of_680_readings(tmp_path):
    (tmp_path / "t.csv").write_text(as_text(cohort()))
    output = cli("evaluate", "triage", "t.csv").stdout
    assert "267 of 680 readings, 39.3 %" in output and "without the safety floors" in output


def test_a_table_as_people_save_it_gives_the_same_count(tmp_path):
    rows = cohort()
    typed = [["Past cases"], [], ["AI class", "Reader 1", "Reader 2", "Senior"]]
    typed += [[cell.upper().replace("-", " ") or "-" for cell in row] for row in rows[1:]]
    (tmp_path / "clean.csv").write_text(as_text(rows))
    (tmp_path / "typed.csv").write_text(
        as_text([*typed, [""] * 4], ";"), "utf-8-sig", newline="\r\n"
    )
    (tmp_path / "typed.txt").write_text(as_text(typed, "\t"), "utf-16")
    book = openpyxl.Workbook()
    for row in typed:
        book.active.append(row)
    book.save(tmp_path / "typed.xlsx")
    for path in (tmp_path / f"typed.{kind}" for kind in ("csv", "txt", "xlsx")):
        assert replay(path) == replay(tmp_path / "clean.csv")


def test_real_double_readings_are_counted_beside_the_papers_way(tmp_path):
    rows = [cohort()[0], ["precancerous", "malignant", "malignant", ""]]
    (tmp_path / "t.csv").write_text(as_text(rows))
    tally = replay(tmp_path / "t.csv")
    assert (tally.readings.total(), tally.double_reading, tally.as_read) == (2, 3, 2)
    assert tally.undecided == 1


@pytest.mark.parametrize(
    ("row", "cell"),
    [
        ("malignant,malignant,,", "C2, column reader_2: it is empty"),
        ("mucinous,malignant,,", "A2, column ai_class: 'mucinous' is not one of"),
        ("precancerous,precancerous,,yes", "D2, column senior"),
    ],
)
def test_a_cell_that_cannot_be_used_is_named(tmp_path, row, cell):
    (tmp_path / "t.csv").write_text(as_text([cohort()[0], [row]]))
    with pytest.raises(InputError, match=cell):
        replay(tmp_path / "t.csv")

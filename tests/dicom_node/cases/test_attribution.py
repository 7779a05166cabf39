"""A signature stands only over what its owner saw: values, outcomes and added lesions."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import update
from typer.testing import CliRunner

from dicom_node.cases.notices import LAST_SENIOR, NO_SENIOR, case_notices, reader_notices
from dicom_node.cases.preview import preview
from dicom_node.cases.state import visible_readings
from dicom_node.cli import app
from dicom_node.results.summary import KeyImage
from dicom_node.summary.study import summarise
from dicom_node.triage.conclusion import conclude
from dicom_node.triage.lanes import assign
from dicom_node.triage.machine import ReadingEntry, ReadingRole, Refused, progress, role_for
from dicom_node.triage.plausibility import queries
from dicom_node.triage.verdicts import Place, Reader, checked
from dicom_node.web.reading.form import for_arbitration
from pipelines.clinical import codes
from pipelines.clinical.lesion_history import Growth
from pipelines.errors import InputError
from storage.database import migrate
from storage.tables.accounts import User
from storage.tables.cases import Case, Reading
from storage.tables.core import Study
from tests.dicom_node.triage.test_triage import TERMS, after, entry, on_ct, result
from tests.support import balls
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    SOLID,
    SUE,
    UID,
    Site,
    blank_key_images,  # noqa: F401
    cyst,
    solid,
    undrawn,
    verdict,
)
from tests.support.destinations import let_time_pass, peer
from tests.support.peers import dciodvfy_errors
from tests.support.reading import sr_text
from tests.support.signed import groups_of, observers_of

ADDED, SIGNED, SIZE = "Added lesion 1", "verified-1-sr.dcm", "long_axis_mm"
AIP = {"outcome": "specialist review", "reason": "autoimmune pancreatitis"}
A_SOLID = on_ct(pdac=result(solid()))  # of 15 mm
no_pictures = pytest.mark.usefixtures("blank_key_images")


def sized(mm, words="agree", **more):
    return verdict(words, measurements={SIZE: mm}, **more)


def marked(x, mm=12, words="solid tumour", frame_of_reference="1"):
    image = KeyImage(series_uid="1", instance_uid="1", series_number="2", image_number=str(x))
    place = Place(
        instance_uid="1", point=(x, 0, 0), image=image, frame_of_reference=frame_of_reference
    )
    return sized(mm, words, place=place)


def with_added(*lesions):
    return {SOLID: verdict("agree")} | {f"Added lesion {n}": v for n, v in enumerate(lesions, 1)}


def impression(state):
    summary = summarise({"pdac": result(solid()), "pcn": result()}, A_SOLID, state.conclusion)
    return "\n".join(map(str, summary.impression))


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ((15, 15), "Measured by the AI."),
        ((27, 27), "27 mm, not 15 (by Ann and Bob)"),
        ((25, 27), "27 mm, not 15 (by Bob; Ann read 25 mm, and the larger is reported)"),
        ((16, 15), "16 mm, not 15 (by Ann; Bob read 15 mm, and the larger is reported)"),
        ((13, 15), "Measured by the AI; Ann read 13 mm, and the larger is reported."),
        ((27, 21), None),
        ((24, 242), None),
        ((18, 15), None),
    ],
)
def test_sizes_within_2_mm_are_settled_and_others_go_to_a_senior(sizes, words):
    state = after(A_SOLID, *map(sized, sizes))
    assert words in impression(state) if words else state.state == "arbitration"


def test_close_sizes_on_either_side_of_a_threshold_go_to_a_senior():
    assignment = on_ct(cyst("precancerous", validated=False))
    states = [after(assignment, sized(mm), sized(mm + 1)).state for mm in (17, 19, 29)]
    assert states == ["closed", "arbitration", "arbitration"]


def test_one_readers_later_correction_is_not_signed_by_the_other():
    entries = [entry(A_SOLID, reader, "agree") for reader in (ANN, BOB)]
    later = entry(A_SOLID, ANN, sized(40), ReadingRole.CORRECTION)
    assert progress(A_SOLID, [*entries, later]).state == "arbitration"


def test_another_outcome_needs_both_readers_or_a_senior():
    chosen = verdict("other", **AIP)
    state = after(A_SOLID, chosen, verdict("other", **AIP | {"reason": "raised IgG4"}))
    assert (state.conclusion.outcome, state.conclusion.is_urgent) == ("specialist review", False)
    words = "in place of surgical referral (Ann: autoimmune pancreatitis; Bob: raised IgG4)"
    assert words in impression(state)
    assert after(A_SOLID, chosen, "other").state == "arbitration"
    assert after(on_ct(cyst("precancerous")), verdict("agree", **AIP)).state == "arbitration"


@pytest.mark.parametrize(
    ("second", "agrees"),
    [
        ([marked(43), marked(5, 13)], True),
        ([marked(0), marked(47)], False),
        ([marked(0), marked(3)], False),
        ([marked(0)], False),
        ([marked(0), marked(40, 15)], False),
        ([marked(0), marked(40, words="SCN")], False),
        ([marked(0), marked(40, frame_of_reference="2")], False),
    ],
)
def test_readers_agree_on_added_lesions_only_at_the_same_places(second, agrees):
    state = after(A_SOLID, with_added(marked(0), marked(40)), with_added(*second))
    assert (state.state == "closed") == agrees
    if agrees:
        assert "by Ann (series 2, image 0) and Bob (series 2, image 5)" in impression(state)


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        (with_added(verdict("SCN")), "needs a place"),
        (with_added(marked(0, words="agree")), "does not apply"),
        (with_added(*map(marked, range(13))), "the limit is 12"),
        ({SOLID: marked(0)}, "only a lesion that you add"),
        (verdict("other", outcome="follow-up", reason=" \n"), "needs a reason"),
        (verdict("other", outcome="no lesion", reason="none"), "give the verdict 'no lesion'"),
        (verdict("no lesion", **AIP), "nothing to correct"),
    ],
)
def test_an_incomplete_lesion_or_outcome_is_refused_with_its_cause(said, cause):
    with pytest.raises(InputError, match=cause):
        entry(A_SOLID, ANN, said)


@pytest.mark.parametrize(
    ("typed", "query"),
    [
        ({SIZE: 40}, ""),
        ({SIZE: 242}, "outside the usual 2 to 150"),
        ({SIZE: 0}, "outside the usual 2 to 150"),
        ({SIZE: 105}, "the node measured 15"),
        ({SIZE: 9}, "the short axis, 11 mm, exceeds"),
        ({"short_axis_mm": 16}, "the short axis, 16 mm, exceeds"),
    ],
)
def test_an_implausible_value_is_queried(typed, query):
    short_axis = TERMS[SIZE].model_copy(update={"title": codes.SHORT_AXIS.title})
    (subject,) = A_SOLID.model_copy(deep=True).subjects
    subject.measurements["short_axis_mm"], subject.terms["short_axis_mm"] = 11, short_axis
    queried = queries(conclude([subject], {SOLID: verdict("solid tumour", measurements=typed)}))
    assert query in queried[0] if query else not queried


def test_the_seniors_form_has_both_readers_corrections_and_no_value_that_they_dispute():
    subjects = on_ct(cyst("malignant")).subjects
    first = {CYST: sized(27, "SCN", criteria={"thick_wall": "present"}), ADDED: marked(0)}
    for mm, expected in ((26, 27), (21, None)):
        second = {CYST: sized(mm, "cyst", criteria={"jaundice": "present"}), ADDED: marked(40)}
        form = for_arbitration(subjects, [first, second])
        assert form[CYST]["measurements"] == {SIZE: expected} and not form[CYST]["diagnosis"]
        assert form[CYST]["criteria"] == {"thick_wall": "present", "jaundice": "present"}
        assert [each["place"]["point"][0] for each in form.values() if "place" in each] == [0, 40]


def test_the_seniors_form_gives_no_diagnosis_or_reason_and_no_outcome_that_one_reader_chose():
    alone = {SOLID: verdict("agree", outcome="follow-up", reason="frail"), ADDED: marked(0)}
    for readings, outcome in (([alone], None), ([alone, alone], "follow-up")):
        form = for_arbitration(A_SOLID.subjects, readings)
        assert (form[SOLID]["outcome"], form[SOLID]["reason"]) == (outcome, "")
        assert form[ADDED]["diagnosis"] is None


@pytest.mark.parametrize(("apart_mm", "state"), [(14, "closed"), (28, "arbitration")])
def test_large_added_lesions_are_not_matched_across_the_gland(apart_mm, state):
    assert (
        after(A_SOLID, with_added(marked(0, 60)), with_added(marked(apart_mm, 60))).state == state
    )


def test_a_reason_that_only_the_second_reader_gave_is_kept():
    second = {SOLID: verdict("agree", outcome="surgical referral", reason="fit for surgery")}
    assert "fit for surgery" in impression(after(A_SOLID, with_added(), second))


# Few values, so that readers often come close, and each reading is a small change of one.
CHANGES = st.one_of(
    st.fixed_dictionaries({"measurements": st.fixed_dictionaries({SIZE: st.integers(13, 21)})}),
    st.sampled_from([{"measurements": {SIZE: mm}} for mm in (29, 30, 242)]),
    st.sampled_from([{"criteria": {key: "present"}} for key in ("thick_wall", "jaundice")]),
    st.sampled_from([AIP, {"outcome": "follow-up", "reason": "frail"}]),
)
MARKS = st.lists(st.builds(marked, st.sampled_from([0, 3, 40]), st.integers(11, 14)), max_size=2)
LESIONS = [[cyst("precancerous")], [cyst("malignant")], [solid(), cyst("non-mucinous")]]


@st.composite
def varied(draw, verdicts):
    verdicts = dict(verdicts)
    label = draw(st.sampled_from([None, "marks", *verdicts]))
    if label == "marks":
        verdicts = {label: each for label, each in verdicts.items() if not each.place}
        verdicts |= {f"Added lesion {n}": each for n, each in enumerate(draw(MARKS), 1)}
    elif label:
        change = draw(CHANGES.filter(lambda each: label == CYST or "criteria" not in each))
        verdicts[label] = type(verdicts[label])(**dict(verdicts[label]) | change)
    return verdicts


def assert_each_signer_saw_it(conclusion, seen, text):
    """`seen` is, by name, the conclusion that each signer's own last reading showed them."""
    for name, own in seen.items():
        assert (own.outcome, own.is_urgent, own.surveillance) == (
            conclusion.outcome,
            conclusion.is_urgent,
            conclusion.surveillance,
        )
        assert len(own.findings) == len(conclusion.findings)
        for finding in conclusion.findings:
            verdict_given = dict(finding.opinions)[name]
            theirs = next(each for each in own.findings if each.verdict == verdict_given)
            if not verdict_given.place:
                theirs = next(e for e in own.findings if e.proposed == finding.proposed)
            assert (str(theirs.verdict), theirs.outcome) == (str(finding.verdict), finding.outcome)
            for one, other in zip(
                theirs.corrected.criteria, finding.corrected.criteria, strict=True
            ):
                assert one.status == other.status
            mm, their_mm = (each.corrected.measurements[SIZE] for each in (finding, theirs))
            (statement,) = (each for each in text if each.label == finding.proposed.label)
            source = next(s for s in statement.sentences if re.match("Measured|Corrected: Long", s))
            is_named = re.search(rf"by (\w+ and )?{name}\b", source)
            assert bool(is_named) == (SIZE in theirs.verdict.measurements and their_mm == mm)
            assert their_mm == mm or f"{name} read {their_mm:g} mm" in source
            assert 0 <= mm - their_mm <= 2
            if "by the AI" in source:
                assert mm == 15 and not verdict_given.place


@settings(max_examples=200)
@given(st.sampled_from(LESIONS), st.data())
def test_no_name_stands_over_what_its_owner_did_not_see_and_blind_readings_stay_blind(
    lesions, data
):
    results = {
        "pdac": result(*(each for each in lesions if each.kind == "solid")),
        "pcn": result(*(each for each in lesions if each.kind != "solid")),
    }
    assignment = assign(results, {"CT"})
    common = {subject.label: verdict("agree") for subject in assignment.subjects}
    common = data.draw(varied(data.draw(varied(common))))
    entries, seen, state = [], {}, progress(assignment)
    readers = [ANN, BOB, SUE, Reader("Tom", senior=True)]
    for reader in (ANN, *data.draw(st.lists(st.sampled_from(readers), min_size=2, max_size=6))):
        if not (role := role_for(state, reader)):
            continue
        verdicts = checked(assignment.subjects, data.draw(varied(common)))
        entries.append(ReadingEntry(reader, role, verdicts))
        seen[reader.name] = conclude(assignment.subjects, verdicts)
        state = progress(assignment, entries)
        readings = [Reading(reader_key=each.reader.key, version=1) for each in entries]
        case = Case(state=state.state, readings=readings)
        if len(seen) < assignment.readers:
            assert (state.state, state.conclusion) == ("open", None)
            for viewer in readers:
                assert {r.reader_key for r in visible_readings(case, viewer)} <= {viewer.key}
        if state.conclusion:
            signers = {e.reader.name: seen[e.reader.name] for e in state.signed_by}
            text = summarise(results, assignment, state.conclusion).impression
            assert_each_signer_saw_it(state.conclusion, signers, text)


def test_readings_of_the_first_release_keep_their_mean_until_one_is_corrected():
    old = [replace(entry(A_SOLID, r, sized(mm)), legacy=True) for r, mm in ((ANN, 27), (BOB, 21))]
    words = "24 mm, not 15 (from the readings; Ann read 27 mm; Bob read 21 mm)"
    assert words in impression(progress(A_SOLID, old))
    later = entry(A_SOLID, BOB, sized(22), ReadingRole.CORRECTION)
    assert progress(A_SOLID, [*old, later]).state == "arbitration"
    assert progress(A_SOLID, [old[0], entry(A_SOLID, BOB, sized(21))]).state == "arbitration"


def test_a_case_that_the_first_release_closed_keeps_the_growth_that_was_signed():
    sizes = {"prior_size_mm": 14, "size_mm": 15, "margin_mm": 2.2}
    lesion = cyst("precancerous", validated=False)
    lesion.growth = Growth(prior_study_uid="2", prior_date="2025-03-01", days=365, **sizes)
    assignment = on_ct(lesion)
    entries = [entry(assignment, reader, sized(19)) for reader in (ANN, BOB)]
    old = progress(assignment, [replace(each, legacy=True) for each in entries]).conclusion
    assert "5.0 +/- 3.3 mm a year" in str(old.findings[0].corrected.growth)
    new = progress(assignment, entries).conclusion
    assert (old.outcome, new.outcome) == ("specialist review", "follow-up")


def read(site, reader, *arguments):
    given = ["cases", "read", UID, "--reader", reader, *arguments, "--config", str(site.config)]
    return CliRunner().invoke(app, given, catch_exceptions=False).stdout


@no_pictures
def test_the_migration_keeps_a_closed_case_closed_on_what_was_signed(tmp_path):
    site = Site(tmp_path).analyse(pdac=[solid()])
    assert [site.read(r, sized(mm)) for r, mm in ((ANN, 27), (BOB, 21))][-1] == "arbitration"
    with site.database.write() as session:
        connection = session.connection()
        connection.exec_driver_sql("DROP TABLE drafts")
        connection.exec_driver_sql("ALTER TABLE readings DROP COLUMN legacy")
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0009'")
        migrate(connection, "0010")
    (finding,) = site.view().conclusion.findings
    assert finding.corrected.measurements == {SIZE: 24}


@pytest.fixture
def beside_a_cyst(tmp_path):
    """Ann has added a tumour."""
    with undrawn():
        images = balls.scan_of(balls.AXIAL, UID, 7)
        site = Site(tmp_path, images=images).analyse(pcn=[cyst("malignant")])
        add = "series=7; image=12; column=9; row=30; mm=12; verdict=solid tumour"
        read(site, "Ann", "--verdict", "agree", "--add", add)
        yield site


def test_a_senior_who_leaves_out_an_added_lesion_by_command_must_confirm_it(beside_a_cyst):
    read(beside_a_cyst, "Bob", "--verdict", "agree")
    decision = "Sue", "--senior", "--arbitrate", "--verdict", "agree"
    with pytest.raises(InputError, match="lesion that Ann added.*image 12, column 9, row 30"):
        read(beside_a_cyst, *decision)
    assert "The case is closed" in read(beside_a_cyst, *decision, "--confirm")


def test_a_new_version_keeps_a_lesion_that_only_the_first_reader_has_added(beside_a_cyst):
    assignment = beside_a_cyst.analyse(pcn=[cyst("malignant")], long_axis_mm=17).view().assignment
    assert assignment.withdrawn == [ADDED]
    assert [subject.kind for subject in assignment.subjects] == ["cystic", "unmarked"]


def test_a_missed_lesion_is_added_by_command_to_a_routine_study_and_signed_with_its_picture(
    tmp_path,
):
    images = balls.scan_of(balls.AXIAL, UID, 7)
    with undrawn():
        site = Site(tmp_path, [peer(wait_for_reading=True)], images=images).analyse()
    add = "series=7; image=12; column={}; row=30; mm={}; part=tail; verdict=solid tumour"
    for typed, cause in (
        (add.format(37, 9), "outside the image"),
        (add.format("nan", 9), "must be like"),
        (add.format(9, 9).replace("12", "99"), "no slices that are numbered series 7, image 99"),
        (add.format(9, 9) + "; colour=red", "must be like"),
        (add.format(9, 242), "outside the usual 2 to 150. If that is right, confirm"),
    ):
        with pytest.raises(InputError, match=cause):
            read(site, "Ann", "--add", typed)
    assert "9 mm lesion in the pancreatic tail" in read(
        site, "Ann", "--add", add.format(9, 9), "--preview"
    )
    assert site.view().listed.state == "routine"

    assert "1 of 2" in read(site, "Ann", "--add", add.format(9, 9))
    blind = site.view(BOB)
    assert not blind.readings and "tail" not in repr(blind)
    assert "surgical referral" in read(site, "Bob", "--add", add.format(11, 10))
    signed = site.objects("verified")
    text, group = sr_text(signed[SIGNED]), groups_of(signed[SIGNED])[ADDED]
    assert "10 mm lesion in the pancreatic tail: solid tumour (series 7, image 12)" in text
    assert "no lesion" not in text and (group["Long axis"], group["Verdict"]) == (
        10,
        "solid tumour",
    )
    assert observers_of(signed[SIGNED]) == {ADDED: {"Long axis": ["Bob^"]}}
    assert group["Center"] == [9.5, 30.5] and images[11].SOPInstanceUID in str(signed[SIGNED])
    assert dciodvfy_errors(site.files()[SIGNED]) == []
    picture = signed["verified-1-key-2.dcm"].pixel_array[100:600].astype(int)
    rows, columns = np.nonzero(picture[:, 60:-60, 0] - picture[:, 60:-60, 2] > 100)
    assert columns.mean() + 60 < 400 and rows.mean() + 100 > 360  # left of the middle, and below
    # The AI's report says that there is no lesion.
    held = site.study(lambda s: {o.file: o.deliveries[0].state for o in s.published[-1].objects})
    assert (held["summary-sr.dcm"], held[SIGNED]) == ("withheld", "pending")

    with undrawn():
        site.analyse(pcn=[cyst("precancerous")])
    assert site.view().assignment.withdrawn == [ADDED]


@no_pictures
def test_the_commands_take_an_outcome_and_a_confirmation(tmp_path):
    site = Site(tmp_path).analyse(pdac=[solid()])
    said = ["--verdict", "other", "--set", "long_axis_mm=160", "--set", "outcome=Specialist review"]
    said += ["--set", "reason=IgG4 = 4.1 g/l"]
    with pytest.raises(InputError, match="--confirm"):
        read(site, "Ann", *said)
    for reader in ("Ann", "Bob"):
        read(site, reader, *said, "--confirm")
    report = site.objects()[SIGNED]
    assert "URGENT" not in report.SeriesDescription and "Bob: IgG4 = 4.1 g/l" in sr_text(report)
    assert observers_of(report) == {SOLID: {"Long axis": ["Ann^", "Bob^"]}}


@no_pictures
def test_what_is_signed_is_what_was_previewed_or_it_is_refused(tmp_path):
    site = Site(tmp_path).analyse(pdac=[solid()])

    def shown(reader, said):
        return site.ask(
            lambda s: preview(s, site.settings, s.get(Case, UID), reader, {SOLID: said})
        )

    before = shown(BOB, sized(21))
    site.read(ANN, sized(27))
    assert shown(BOB, sized(21)).summary == before.summary
    with pytest.raises(Refused, match="no longer the one that you were shown"):
        site.read(BOB, sized(22), previewed=before.digest)
    site.read(BOB, sized(21), previewed=before.digest, readings_seen=0)
    site.read(ANN, sized(28), ReadingRole.CORRECTION)
    with pytest.raises(Refused, match="has come or changed"):
        site.read(SUE, "agree", ReadingRole.ARBITRATION, readings_seen=2)
    own = shown(SUE, verdict("agree"))
    site.read(SUE, "agree", ReadingRole.ARBITRATION, readings_seen=3, previewed=own.digest)
    report = site.objects()[SIGNED]
    lines = [line for _, texts in own.summary.sections() for t in texts for line in t.splitlines()]
    assert set(lines) <= set(sr_text(report).splitlines())
    assert observers_of(report) == {SOLID: {"Long axis": ["pancreas-node"]}}


@no_pictures
def test_readers_are_told_what_holds_their_case_or_report_up(tmp_path):
    site = Site(tmp_path).analyse(pdac=[solid()])
    with site.database.write() as session:
        session.add(User(name="Sue", roles=["senior"]))

    def told(reader):
        return list(site.ask(reader_notices, reader))

    assert site.ask(lambda s: case_notices(s, s.get(Case, UID), SUE)) == [LAST_SENIOR]
    site.read(ANN, "agree"), site.read(SUE, "no lesion")
    assert (told(ANN), told(BOB)) == ([NO_SENIOR], [])
    with site.database.write() as session:
        session.add(User(name="Tom", roles=["senior"]))
    assert told(ANN) == []
    site.read(Reader("Tom", senior=True), "agree", ReadingRole.ARBITRATION)
    assert told(ANN) == []
    for columns, words in (
        ({"error": "refused"}, "has not reached pacs"),
        ({"state": "failed"}, "did not reach pacs"),
    ):
        let_time_pass(site, **columns)
        assert [words in notice for notice in told(ANN)] == [True]
    let_time_pass(site, state="pending", error="")
    with site.database.write() as session:
        session.execute(update(Study).values(status="held"))
    assert "is held" in told(ANN)[0]

"""Only a person takes a finding, or its urgency, off the worklist."""

from datetime import timedelta

import pytest

from dicom_node.admin import patient_merges, study_actions
from dicom_node.cases import record
from dicom_node.cases.state import case_of, raise_urgency
from dicom_node.cases.worklist import worklist
from dicom_node.housekeeping.retention import RetentionRound
from dicom_node.triage.machine import ReadingRole
from pipelines.findings import NotAssessed
from storage import queries
from storage.tables.cases import Case
from storage.tables.core import now
from tests.support.cases import (
    ANN,
    BOB,
    CYST,
    SOLID,
    SUE,
    Site,
    cyst,
    no_key_images,  # noqa: F401
    solid,
    verdict,
)
from tests.support.destinations import let_time_pass, status
from tests.support.images import series

pytestmark = pytest.mark.usefixtures("no_key_images")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


def listed(site):
    return [(case.lane, case.urgent) for case in site.ask(worklist)]


def labels(site):
    return [subject.label for subject in site.view().assignment.subjects]


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize("then", [[], NotAssessed("cut off")])
def test_an_urgent_case_stays_urgent_when_a_later_series_shows_nothing(site, is_read, then):
    site.analyse(pdac=[solid()])
    if is_read:
        site.read(ANN, "agree")
    site.receive(series(range(24), SeriesInstanceUID="1.2.3.9", SliceThickness=1))
    for _ in range(2):
        site.analyse(pdac=then)
        assert listed(site) == [("withdrawn", True)]
    assert f"Reported earlier, and not now: {SOLID}." in site.view().assignment.statement
    assert [site.read(reader, "no lesion") for reader in (ANN, BOB)] == ["open", "closed"]
    assert listed(site) == []


def test_a_withdrawn_finding_outlives_another_lesion_and_may_come_back(site):
    site.analyse(pdac=[solid()]).analyse().analyse(pcn=[cyst("non-mucinous")])
    assert (labels(site), listed(site)) == ([CYST, "Pancreas"], [("non-mucinous", True)])
    site.analyse(pcn=[cyst("non-mucinous")], pdac=[solid()])
    assert labels(site) == [SOLID, CYST]


def test_a_milder_class_does_not_end_the_urgency_but_the_readers_do(site):
    site.analyse(pcn=[cyst("malignant")])
    for _ in range(2):
        site.analyse(pcn=[cyst("non-mucinous")])
        assert listed(site) == [("non-mucinous", True)]
    assert site.read(ANN, "agree") == "closed"
    site.analyse(pcn=[cyst("non-mucinous")], long_axis_mm=16)
    assert listed(site) == [("non-mucinous", False)]


def test_a_finding_that_the_readers_rejected_is_not_carried_over(site):
    site.analyse(pcn=[cyst("non-mucinous")], pdac=[solid()])
    for reader in (ANN, BOB):
        site.read(reader, {SOLID: "no lesion", CYST: "agree"})
    site.analyse(pcn=[cyst("non-mucinous")])
    assert (labels(site), listed(site)) == ([CYST], [("non-mucinous", False)])


def test_a_tumour_is_published_although_another_pipeline_fails(site):
    site.analyse().analyse(pdac=[solid()], pcn=RuntimeError("boom"))
    assert listed(site) == [("solid", True)] and "summary-sr.dcm" in site.files()
    assert site.view().assignment.not_assessed == ["cystic lesions"]
    let_time_pass(site, state="sent")
    (error,) = site.ask(queries.errors, queries.Filters())
    assert error["message"] == "pcn: RuntimeError: boom"


def test_a_failure_with_no_new_finding_makes_no_version(site):
    site.analyse(pdac=[solid()])
    with pytest.raises(AssertionError, match="boom"):
        site.analyse(pdac=RuntimeError("boom"))
    assert (listed(site), site.view().listed.version) == ([("solid", True)], 1)


def test_one_readers_tumour_makes_a_flagged_case_urgent_and_does_not_say_why(site):
    site.analyse()
    with site.database.write() as session:
        record.flag(session, site.settings, site.uid, 1, ANN, "In the tail")
    before = site.view(BOB)
    site.read(ANN, "solid tumour")
    assert listed(site) == [("flagged", True)]
    assert (site.view(BOB).assignment, site.view(BOB).readings) == (before.assignment, [])
    site.read(ANN, "SCN", ReadingRole.CORRECTION)
    assert listed(site) == [("flagged", False)]


@pytest.mark.parametrize(
    "said", ["IPMN, malignant", verdict("agree", criteria={"jaundice": "present"})]
)
def test_a_malignant_or_high_risk_verdict_is_urgent_until_the_senior_decides(site, said):
    assert site.analyse(pcn=[cyst("precancerous")]).read(ANN, said) == "arbitration"
    assert listed(site) == [("precancerous", True)]
    with site.database.write() as session:  # as an older log has it
        session.get_one(Case, site.uid).urgent = False
        raise_urgency(session)
    assert listed(site) == [("precancerous", True)]
    site.read(SUE, "agree", ReadingRole.ARBITRATION)
    assert not site.view().listed.urgent


def test_a_rerun_on_what_retention_has_left_does_not_withdraw_a_signed_cancer(site):
    site.analyse(pdac=[solid()])
    site.read(ANN, "agree"), site.read(BOB, "agree")
    let_time_pass(site, state="sent")
    with site.database.write() as session:
        case_of(session, site.uid).study.status = "sent"
    list(RetentionRound(site.settings, site.database, now() + timedelta(days=31)))
    site.receive(site.images[:1])
    site.act(study_actions.rerun)
    with pytest.raises(AssertionError, match="11 images are no longer in the spool"):
        site.analyse()
    case = site.view().listed
    assert (case.version, case.outcome, status(site)[0]) == (1, "surgical referral", "failed")
    site.receive(site.images)
    assert site.analyse(pdac=[solid()]).view().listed.outcome == "surgical referral"


def test_a_search_finds_a_case_by_an_id_that_was_merged_with_its_own(site):
    site.analyse(pdac=[solid()]).receive(series([0], StudyInstanceUID="1.5", PatientID="Old-77"))
    searches = ("old-77", "77 test", "77 nobody", "78")
    for expected in ([0, 0, 0, 0], [1, 1, 0, 0]):
        if any(expected):
            with site.database.write() as session:
                patient_merges.merge(session, "Old-77", "P1", "Al", confirmed=True)
        assert [len(site.ask(worklist, search=typed)) for typed in searches] == expected

"""A real cancer's way through a hospital: the PACS, the RIS and the identity provider."""

import pydicom

from dicom_node.series.convert import write_ct_series
from pipelines import nifti
from tests.support.images import save
from tests.support.reading import sr_text
from tests.support.rejection import named_in, rejection_note

UID, READERS = "1.18", {"ada": "Ada Costa", "soren": "Søren Lind"}


def sign(browser):
    """Agree with each finding. Returns the case as this reader found it."""
    case = browser.get(f"/api/v1/cases/{UID}").raise_for_status().json()
    verdicts = {each["label"]: {"diagnosis": "agree"} for each in case["assignment"]["subjects"]}
    reading = {"version": case["version"], "role": "reading", "verdicts": verdicts}
    headers = {"X-CSRF-Token": browser.csrf()}
    answer = browser.post(f"/api/v1/cases/{UID}/readings", json=reading, headers=headers)
    assert answer.is_success, answer.text
    return case


def test_a_cancer_is_announced_signed_by_two_readers_and_withdrawn(
    data, node, orthanc, ris, provider, tmp_path
):
    node.configure(
        peers=[orthanc.as_peer() | {"send_rejections": True}],
        routing={},
        hl7=ris.as_setting(),
        oidc=provider.register(node.url),
    )
    node.start()
    volume = nifti.read_volume(data / "pdac-crops/imagesTr/pan_101015_0000.nii.gz")
    tags = {"StudyInstanceUID": UID, "AccessionNumber": "A18", "PatientID": "00012345"}
    files = write_ct_series(volume, tmp_path / "ct", UID, "Mustermann", "abdomen", **tags)
    orthanc.upload(files)
    orthanc.forward()
    node.reaches("sent")
    preliminary = ris.wait_for("P")
    assert preliminary["TQ1.9"] == "S" and "not verified" in preliminary.text
    assert "Solid lesion 1" in preliminary.text

    for subject, name in READERS.items():
        assert len(node.story()["messages"]) == 1  # the RIS must not unblind the second reader
        with provider.sign_in_as(node.url, subject, ["radiologists"], name=name) as browser:
            assert sign(browser)["readings"] == []
    signed = ris.wait_for("PF")
    node.reaches("sent")
    in_the_pacs = orthanc.results()
    (report,) = [each for each in in_the_pacs if each.get("VerificationFlag") == "VERIFIED"]
    observers = [o.VerifyingObserverName.family_name for o in report.VerifyingObserverSequence]
    assert observers == list(READERS.values())
    for text in (signed.text, sr_text(report)):
        assert "Signed by Ada Costa and Søren Lind" in text
    assert "solid tumour" in node.cli("log", "--lesions", "--finding", "solid").stdout

    note = rejection_note([pydicom.dcmread(file, stop_before_pixels=True) for file in files])
    orthanc.upload(save([note], tmp_path / "note"))
    orthanc.forward()
    node.reaches("rejected")
    assert "Rejected for Patient Safety Reasons" in ris.wait_for("PFX").text
    assert {(m["PID.3"], m["OBR.3"], m["OBR.18"]) for m in ris.heard} == {
        ("00012345", "A18", "A18")
    }
    (own,) = node.wait(
        lambda: [o for o in orthanc.results() if o.get("SeriesDescription") == "Rejection Note"]
    )
    assert named_in(own) == {each.SOPInstanceUID for each in in_the_pacs}
    with provider.sign_in_as(node.url, "ada", ["radiologists", "admins"]) as browser:
        assert browser.get(f"/api/v1/cases/{UID}").json()["state"] == "rejected"
        assert browser.get("/api/v1/findings").json()["rows"] == []
        assert 'pancreas_alerts{kind="case_rejected"} 1' in browser.get("/metrics").text
    assert "Mustermann" not in node.output() and "Traceback" not in node.output()

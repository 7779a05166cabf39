"""The Errors page: repeats are grouped, and each error leads to its study and its remedy."""

import re

from dicom_node.admin.remedies import REMEDIES
from storage.error_kinds import ErrorKind
from storage.tables.core import log_event
from tests.support.site import Site


def test_every_kind_of_error_has_a_remedy():
    assert REMEDIES.keys() == set(ErrorKind), "add a row to dicom_node/admin/remedies.py"


def test_repeats_are_grouped_and_each_error_leads_to_its_study_and_remedy(tmp_path, database_url):
    with Site(tmp_path, database_url) as site:
        site.add_study("1", patient_name="Quill", status="failed")
        with site.database.write() as session:
            for n in range(30):
                log_event(session, "1", f"attempt {n} failed", ErrorKind.ANALYSIS_FAILED)
                log_event(session, f"9.{n}", f"refused image {n}", ErrorKind.IMAGE_REFUSED)
                log_event(session, None, f"rejected AE{n % 2}", ErrorKind.CONNECTION_REFUSED)
            log_event(session, "1", "no error")
        browser = site.browser("administrator")

        rejected, refused, failed = browser.get("/errors").text.split('class="panel errors"')[1:]
        assert re.findall(r"(\d+) times.*?(AE\d)", rejected, re.S) == [("15", "AE1"), ("15", "AE0")]
        assert re.findall(r"refused image (\d+)", refused) == ["29", "28", "27", "26", "25"]
        assert "List all 30" in refused and "/studies/9" not in refused  # it was never stored
        assert "30 times" in failed and re.findall(r"attempt \d+", failed) == ["attempt 29"]
        assert 'href="/studies/1"' in failed and "press Rerun" in failed

        each = browser.get("/errors?kind=analysis_failed").text
        assert each.count("attempt ") == 30 and "press Rerun" in each and "AE0" not in each
        assert browser.get("/errors?patient=quill").text.count('class="panel errors"') == 1
        rows = browser.get("/api/v1/errors?kind=image_refused").json()["rows"]
        assert [row["kind"] for row in rows] == ["image_refused"] * 30

"""A cyst planted in two real scans of one patient, through Orthanc and the running node."""

import json

import highdicom as hd
import numpy as np
import pytest

from benchmarks.inserted_cysts import one_patients_scans
from dicom_node.series.convert import write_ct_series
from pipelines.context import Models
from storage.tables.core import Study
from tests.support.peers import dciodvfy_errors, storescu
from tests.support.reading import sr_text

# Here the sizes are within 2 mm, as not everywhere. A random place would move with the gland model.
POINT, SHAPE = np.array([18.49, -1.51, -136.0]), 3
EARLIER, GROWN, UNCHANGED = "1.1", "1.2", "1.3"


def test_a_cyst_that_grew_5_mm_in_a_year_is_reported_so_and_an_unchanged_one_is_not(
    data, node, orthanc, tmp_path
):
    peers = [orthanc.as_peer() | {"retrieve": "move"}]
    node.configure(peers=peers, routing={"subregion": {"enabled": False}})
    assert "not running" in node.cli("fetch", "--study", GROWN, status=2).stderr
    node.start()
    first, second = one_patients_scans(data, Models())
    same_point = first.motion_to(second)(POINT)

    def study(uid, day, visit, mm, where):
        volume, tags = visit.with_cyst(mm, where, SHAPE), {"StudyInstanceUID": uid}
        tags |= {"StudyDate": day, "AccessionNumber": f"A{uid}"}
        return write_ct_series(volume, tmp_path / uid, uid, "Mustermann", "abdomen", **tags)

    def state(uid):
        with node.database.read() as session:
            logged = session.get(Study, uid)
            assert not (logged and logged.status == "failed"), logged.reason
            return logged and (logged.status, len(logged.published))

    def cyst_in(uid, version):
        node.wait(lambda: state(uid) == ("sent", version))
        saved = (node.folder / "data" / "results" / uid).glob("*/result.json")
        path = next(p for p in saved if json.loads(p.read_bytes())["version"] == version)
        result = json.loads(path.read_bytes())
        return result, result["pipelines"]["pcn"], path.with_name("summary-sr.dcm")

    orthanc.upload(study(EARLIER, "20250301", first, 15, POINT))
    storescu(node.port, study(GROWN, "20260301", second, 20, same_point))
    orthanc.upload(study(UNCHANGED, "20260301", second, 15, same_point))
    result, entry, report = cyst_in(GROWN, 2)
    measured, growth = (
        entry["measurements"]["Cystic lesion 1"],
        entry["concerns"]["lesions"][0]["growth"],
    )
    assert measured["growth_mm_per_year"] == pytest.approx(5, abs=1.5)
    assert (growth["prior_date"], growth["prior_study_uid"]) == ("2025-03-01", EARLIER)
    assert (growth["prior_size_mm"], growth["size_mm"]) == pytest.approx((15, 20), abs=2)
    assert entry["assessments"]["Cystic lesion 1"]["kyoto_growth"] == "present"
    assert "a cyst grows by 2.5 mm a year or more" in result["triage"]["floors"]
    words = f"{growth['mm_per_year']} +/- {growth['margin_mm_per_year']} mm a year, from"
    assert words in sr_text(hd.sr.srread(report)) and not dciodvfy_errors(report)

    assert f"Study {UNCHANGED}: " in node.cli("fetch", "--accession", f" A{UNCHANGED} ").stdout
    _, entry, _ = cyst_in(UNCHANGED, 1)
    assert entry["measurements"]["Cystic lesion 1"]["growth_mm_per_year"] == pytest.approx(
        0, abs=1.5
    )
    assert entry["assessments"]["Cystic lesion 1"]["kyoto_growth"] != "present"

    assert state(EARLIER) == ("prior", 1)
    assert {each.StudyInstanceUID for each in orthanc.results()} == {GROWN, UNCHANGED}
    assert "no such study" in node.cli("fetch", "--accession", "A9", status=1).stderr
    assert "Mustermann" not in node.output()

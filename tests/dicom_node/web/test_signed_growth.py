"""A closed case is signed again for a new version only with what its readers saw."""

from tests.support import follow_up
from tests.support.cases import ANN, BOB, undrawn
from tests.support.reading import sr_text
from tests.support.site import Site


def test_a_remark_on_a_later_prior_is_not_added_above_the_readers_names(tmp_path):
    with Site(tmp_path / "data") as site, undrawn():
        node = follow_up.add_current(site, "5.9")
        if node.read(ANN, "agree") != "closed":
            node.read(BOB, "agree")
        follow_up.add_prior(site, "5.2", "20240101", 0)
        node.analyse(pcn=follow_up.finding_cyst(14))
        assert (node.view().listed.state, node.view().listed.version) == ("closed", 2)
        reports = {name: sr_text(each) for name, each in node.objects().items() if "sr" in name}
    assert "2024-01-01" in reports["summary-sr.dcm"]
    assert "2024-01-01" not in reports["verified-2-sr.dcm"]

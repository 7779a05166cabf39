"""What is owed to a destination is delivered, or alerts until a person decides."""

from datetime import timedelta
from functools import partial

import pytest
from typer.testing import CliRunner

from dicom_node.admin import study_actions
from dicom_node.cli import app
from dicom_node.housekeeping import alerts
from dicom_node.web.console.timeline import timeline
from pipelines.errors import InputError
from storage import queries
from storage.tables.core import now
from tests.support.cases import (
    ANN,
    BOB,
    Site,
    no_key_images,  # noqa: F401
    solid,
)
from tests.support.destinations import Archive, deliveries, let_time_pass, peer, send, status
from tests.support.images import series

pytestmark = pytest.mark.usefixtures("no_key_images")


def is_alerted(site):
    return "delivery_failed" in alerts.alert_counts(site.settings, site.database)


def uids(site):
    return {name: saved.SOPInstanceUID for name, saved in site.objects().items()}


def test_a_signed_report_outlives_the_version_that_it_was_signed_on(tmp_path):
    with Archive() as archive:
        site = Site(tmp_path, [peer(archive.port)]).analyse(pdac=[solid()])
        site.read(ANN, "agree"), site.read(BOB, "agree")
        first = uids(site)
        site.receive(series(range(24), SeriesInstanceUID="1.2.3.9", SliceThickness=1))
        site.analyse(pdac=[solid()], long_axis_mm=19)
        send(site)
    assert archive.stored == [first["verified-1-sr.dcm"], *uids(site).values()]
    assert status(site) == ("sent", "")


def test_after_retry_days_the_alert_stays_and_the_node_keeps_trying(tmp_path):
    site = Site(tmp_path).analyse()
    send(site)
    assert not is_alerted(site)
    for days in (7, 400):
        let_time_pass(site, failing_since=now() - timedelta(days=days))
        send(site)
        assert status(site)[0] == "undelivered" and is_alerted(site)
    assert len(site.ask(queries.errors, queries.Filters())) == len(site.files())
    with Archive() as archive:
        site.settings.peers[0] = site.settings.peers[0].model_copy(update={"port": archive.port})
        let_time_pass(site)
        send(site)
    assert status(site) == ("sent", "") and not is_alerted(site)


def test_results_that_a_failed_analysis_holds_back_alert_until_they_are_cancelled(tmp_path):
    site = Site(tmp_path).analyse(pdac=[solid()])
    site.receive(series([30], 20))
    with pytest.raises(AssertionError, match="boom"):
        site.analyse(pdac=RuntimeError("boom"), pcn=RuntimeError("boom"))
    assert is_alerted(site)
    arguments = ["cancel", site.uid, "--config", str(site.config), "--peer"]
    with pytest.raises(
        InputError, match="this study has no outstanding delivery to a peer called vna"
    ):
        CliRunner().invoke(app, [*arguments, "vna"], catch_exceptions=False)
    assert "for pacs cancelled by command" in CliRunner().invoke(app, [*arguments, "pacs"]).stdout
    assert not is_alerted(site)


@pytest.mark.parametrize("is_analysed", [False, True])
@pytest.mark.parametrize("changes", [{}, {"StudyID": "theirs"}])
def test_a_second_peer_that_sends_the_same_study_gets_the_results(tmp_path, is_analysed, changes):
    site = Site(tmp_path, [peer(), peer(name="vna", ae_title="V/N A")])
    if is_analysed:
        site.analyse()
    for image in site.images:
        image.update(changes)
    site.receive(site.images, "V/N A")
    if status(site)[0] == "queued":
        site.analyse()
    waiting = [delivery.peer for delivery in deliveries(site) if delivery.state == "pending"]
    assert waiting.count("pacs") == waiting.count("vna") == len(site.files())
    assert site.view().listed.version == (2 if is_analysed and changes else 1)


def test_a_resend_is_appended_to_the_record(tmp_path):
    with Archive() as archive:
        site = Site(tmp_path, [peer(archive.port)]).analyse()
        send(site)
        (first,) = [run["deliveries"] for run in site.ask(queries.study_history, site.uid)["runs"]]
        for _ in range(2):  # the second finds them waiting
            site.act(partial(study_actions.resend, site.settings))
        send(site)
    story = site.ask(queries.study_history, site.uid)
    assert story["runs"][0]["deliveries"][::2] == first
    assert archive.stored == [*uids(site).values()] * 2
    assert [step.title for step in site.ask(timeline, story)].count("Version 1 sent to pacs") == 2

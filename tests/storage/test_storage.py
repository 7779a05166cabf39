"""The log's rules, on both databases and a real spool, with no analysis."""

from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text
from sqlalchemy.exc import OperationalError

from dicom_node.config.settings import Settings
from dicom_node.delivery.recipients import recipients
from dicom_node.runtime.child_process import ChildProcess
from dicom_node.service.analysis_job import AnalysisJob
from dicom_node.service.intake import Intake
from storage import outbox, queries, retries, runs, studies
from storage.database import REVISION, Database, SchemaError
from storage.identity import Identity, conflicting
from storage.spool import Spool
from storage.tables.core import Base, Delivery, PipelineOutcome, ResultObject, Study, now
from tests.support import spooling
from tests.support.images import image

WEEK = timedelta(days=7)


class Log:
    def __init__(self, folder, url=None):
        self.spool = Spool(folder)
        self.spool.prepare()
        self.database = Database(url or f"sqlite:///{folder}/log.sqlite")
        self.database.upgrade()

    def spool_image(self, dataset):
        staged = self.spool.stage([])
        dataset.save_as(staged, enforce_file_format=True)
        spooling.put(self.spool, staged, self.spool.image_path("1.2.3", dataset.SOPInstanceUID))

    def restart(self, quiet_seconds=0):
        intake = Intake(self.spool, self.database, quiet_seconds)
        intake.reconcile()
        intake.catch_up()

    def receive(self, quiet_seconds=0, **tags):
        self.spool_image(image(0, **tags))
        self.restart(quiet_seconds)

    def do(self, action, *arguments):
        with self.database.write() as session:
            return action(session, *arguments)

    def study(self, look=lambda study: study.status):
        return self.do(lambda session: look(session.get_one(Study, "1.2.3")))

    def claim(self):
        return self.do(runs.claim, self.study(lambda study: study.runs[-1].id))

    def publish(self, claim, source_hash="a", status="assessed"):
        outcome = PipelineOutcome(pipeline="p", status=status, reason="", details={})
        saved = ResultObject(
            pipeline="p", kind="sr", file="f", class_uid="1", series_uid="2", instance_uid="3"
        )
        saved.deliveries = [Delivery(peer="pacs")]
        return self.do(runs.publish, claim, source_hash, {}, [], [outcome], [saved])

    def deliveries(self):
        return self.do(
            lambda session: session.scalars(select(Delivery).order_by(Delivery.id)).all()
        )


@pytest.fixture
def log(tmp_path, database_url):
    log = Log(tmp_path / "data", database_url)
    yield log
    log.database.engine.dispose()


def test_the_migrations_build_exactly_the_schema(log):
    assert log.database.revision() == REVISION
    with log.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_log_from_a_newer_release_is_left_alone(log):
    log.do(lambda session: session.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(SchemaError, match="newer release"):
        log.database.upgrade()


def test_images_that_the_log_missed_are_found_at_start_and_only_once(log):
    log.receive()
    log.spool_image(image(2))
    log.restart()
    log.restart()
    assert log.study(lambda s: (s.images, [run.state for run in s.runs])) == (
        2,
        ["superseded", "queued"],
    )


def test_downtime_does_not_count_as_quiet(log):
    log.receive(quiet_seconds=3600)
    assert log.study() == "receiving"


def test_a_slow_worker_cannot_publish_over_a_newer_attempt(log):
    log.receive()
    slow, fast = log.claim(), log.claim()
    assert [log.publish(slow), log.publish(fast), log.publish(fast)] == [False, True, False]
    assert len(log.deliveries()) == 1


def test_results_of_images_that_changed_meanwhile_are_not_published(log):
    log.receive()
    claim = log.claim()
    log.receive(quiet_seconds=3600)
    assert not log.publish(claim)


def test_unsent_results_wait_while_images_change_and_a_new_version_cancels_them(log):
    log.receive()
    log.publish(log.claim())
    assert log.do(outbox.peers_with_work) == ["pacs"]
    log.receive()
    assert log.do(outbox.peers_with_work) == []
    assert log.publish(log.claim(), "b")
    assert [delivery.state for delivery in log.deliveries()] == ["cancelled", "pending"]


def test_unchanged_sources_make_no_new_version_unless_a_rerun_is_asked_for(log):
    log.receive()
    log.publish(log.claim())
    log.receive()
    assert not log.publish(log.claim())
    assert (log.study(), log.do(outbox.peers_with_work)) == ("sending", ["pacs"])
    log.do(lambda session: studies.complete(session, session.get_one(Study, "1.2.3"), forced=True))
    assert log.publish(log.claim())


def test_restarts_do_not_count_against_a_study_but_three_crashes_do(log):
    log.receive()
    for _ in range(10):
        log.claim()
    for expected in ("analysing", "analysing", "failed"):
        log.do(retries.count_crash, log.claim(), "killed")
        assert log.study() == expected


def test_retries_stay_under_a_minute_apart_and_go_on_when_they_are_overdue(log):
    log.receive()
    log.publish(log.claim())
    (delivery,) = log.deliveries()
    for _ in range(80):
        log.do(outbox.mark_failed, delivery.id, "down", WEEK)
        assert timedelta() < log.deliveries()[0].due - now() < timedelta(seconds=50)
    assert log.study(lambda s: (s.status, s.reason)) == ("sending", "pacs: down")
    log.do(
        lambda session: setattr(
            session.get_one(Delivery, delivery.id), "failing_since", now() - WEEK
        )
    )
    log.do(outbox.mark_failed, delivery.id, "down", WEEK)
    assert (log.study(), log.deliveries()[0].state) == ("undelivered", "pending")


@pytest.mark.parametrize(
    ("other", "conflict"),
    [
        (("P1", "", "TEST^ONE^^^", "19700101"), False),
        (("P1", "HOSPITAL", "Test One", ""), False),
        (("P2", "", "Test^One", "19700101"), True),
        (("P1", "", "Test^Two", "19700101"), True),
        (("P1", "", "Test^One", "19700102"), True),
    ],
)
def test_spelling_and_empty_fields_are_no_conflict_of_identity(other, conflict):
    assert conflicting([Identity("P1", "", "Test^One", "19700101"), Identity(*other)]) == conflict


def test_a_failure_neither_replaces_an_answer_nor_makes_it_new_again(log):
    log.receive()
    log.publish(log.claim())
    log.receive()
    assert not log.publish(log.claim(), "", status="failed")
    assert log.study() == "failed"
    assert len(log.do(queries.errors, queries.Filters(patient="P1"))) == 1
    assert log.do(queries.errors, queries.Filters(patient="P2")) == []
    log.receive()
    assert not log.publish(log.claim())
    assert [delivery.state for delivery in log.deliveries()] == ["pending"]


def test_a_stray_image_of_a_cleared_study_does_not_replace_its_results(log):
    log.receive()
    log.publish(log.claim())
    next(log.spool.study_folder("1.2.3").iterdir()).unlink()
    log.restart()
    assert log.study() == "sending"
    log.receive()
    AnalysisJob(Settings(), log.spool, log.database, ChildProcess("unused")).attempt(log.claim())
    assert "no longer in the spool" in log.study(lambda study: study.reason)
    assert log.study(lambda study: len(study.published)) == 1


def test_whoever_got_a_version_gets_the_next_whoever_sent_the_correction(log):
    log.receive()
    log.publish(log.claim())
    peers = [{"name": name, "ae_title": name, "host": "h", "port": 1} for name in ("pacs", "other")]
    assert log.do(lambda session: recipients(Settings(peers=peers), session, "1.2.3")) == ["pacs"]


def test_text_that_postgresql_cannot_hold_does_not_keep_a_study_out_of_the_log(log):
    log.receive(StudyDescription="before\0after", PatientName="Nul\0^Name")
    assert log.study() == "queued"
    log.do(runs.fail, log.claim(), "it quotes \0 from a file")
    assert log.study() == "failed"


def test_a_writer_that_the_server_has_cut_off_meets_an_outage_and_holds_up_nobody(shared_postgres):
    database = Database(shared_postgres.new_database())
    with pytest.raises(OperationalError), database.write() as frozen:
        assert frozen.scalar(text("SHOW idle_in_transaction_session_timeout")) == "30s"
        frozen.execute(text("SET LOCAL idle_in_transaction_session_timeout = '50ms'"))
        with database.write() as other:
            assert other.scalar(text("SELECT 1")) == 1
        frozen.execute(text("SELECT 1"))
    database.engine.dispose()


def test_connections_have_timeouts_and_the_url_can_change_them(shared_postgres):
    database = Database(shared_postgres.url() + "?connect_timeout=3")
    with database.engine.connect() as connection:
        parameters = connection.connection.driver_connection.info.get_parameters()
    database.engine.dispose()
    assert (parameters["connect_timeout"], parameters["tcp_user_timeout"]) == ("3", "30000")

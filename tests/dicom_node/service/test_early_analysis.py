"""Analysis begins during the quiet time, and nothing comes of it until that is over."""

import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select, update

from dicom_node.models.store import DEFAULT, ModelStore
from dicom_node.results.study_result import StudyResult
from dicom_node.runtime.child_process import ChildProcess, Crashed, Interrupted
from dicom_node.service import analysis_slot
from dicom_node.service.analysis_job import AnalysisJob
from dicom_node.service.early_analysis import EarlyAnalysis
from pipelines.models.folder import BUNDLED
from pipelines.timing import Timings
from storage import runs, studies
from storage.tables.cases import Case
from storage.tables.core import Delivery, Event, Run, Study, now
from tests.dicom_node.service.test_node import ONE_SET
from tests.support.cases import Site, cyst, no_key_images, pipelines_finding  # noqa: F401
from tests.support.images import series
from tests.support.peers import storescu, wait_for


class Inference:
    """Stands in for the child process, so that a test decides when a call ends."""

    def __init__(self):
        self.calls, self.may_end, self.crashes = [], threading.Event(), False
        self.may_end.set()

    def call(self, _timeout, function, inputs, *arguments, unless=None):
        self.calls.append("early" if unless else "run")
        while unless and not self.may_end.wait(0.005):
            if unless.is_set():
                raise Interrupted
        if self.crashes:
            raise Crashed("it crashed")
        return function(inputs, *arguments)


class QuietSite(Site):
    """Its study has been quiet for half of the quiet time."""

    def __init__(self, folder, **more):
        super().__init__(folder, **more)
        self.inference = Inference()
        self.early = self.slot("one")
        self.be_receiving()

    def slot(self, worker):
        return EarlyAnalysis(self.settings, self.database, self.inference, worker)

    def be_receiving(self, quiet_seconds=15):
        with self.database.write() as session:
            session.query(Run).filter_by(study_uid=self.uid, state="queued").delete()
            moment = now() - timedelta(seconds=quiet_seconds)
            still = update(Study).filter_by(uid=self.uid)
            session.execute(still.values(status="receiving", last_received=moment))

    def begin(self, slot=None):
        (slot := slot or self.early).begin()
        wait_for(lambda: not (slot.is_running and self.inference.may_end.is_set()))

    def run(self, slot=None):
        with self.database.write() as session:
            study = session.get_one(Study, self.uid)
            if study.status == "receiving":
                studies.complete(session, study)
            session.flush()
            study.runs[-1].worker = "one"
            claim = runs.claim(session, study.runs[-1].id)
        take = (slot or self.early).take
        AnalysisJob(self.settings, self.spool, self.database, self.inference, take).attempt(claim)
        return self.study(lambda study: (study.runs[-1].state, study.runs[-1].crashes))

    def use_other_classifiers(self):
        store = ModelStore(self.settings.data_dir)
        store.use(store.writable(BUNDLED / "pcn", None).name, "pcn")

    def reload_a_rule(self):
        rule = self.settings.routing.ct.model_copy(update={"min_age_years": 0})
        vars(self.settings).update(routing=self.settings.routing.model_copy(update={"ct": rule}))

    def count(self, *tables):
        return [
            self.ask(lambda s, t=t: s.scalar(select(func.count()).select_from(t))) for t in tables
        ]


@pytest.fixture
def site(tmp_path, no_key_images):  # noqa: F811
    with pipelines_finding(pcn=[cyst("malignant")]):
        yield QuietSite(tmp_path)


def test_nothing_is_logged_until_the_run_takes_the_result_on_whichever_worker(site):
    site.begin(), site.begin(site.slot("two"))
    assert site.inference.calls == ["early"]
    assert site.count(Run, Case, Delivery, Event) == [0, 0, 0, 0]
    assert not list(site.spool.root.glob("results/*"))
    site.spool.prepare()  # as after a kill
    assert site.run(site.slot("two")) == ("published", 0) and site.inference.calls == ["early"]
    assert site.count(Case) == [1] and len(site.objects()) == site.count(Delivery)[0] > 0
    site.early.drop_outdated()
    assert not list(site.spool.root.glob("incoming/*"))


def test_a_folder_that_was_left_in_the_run_s_place_does_not_pass_for_its_result(site):
    """A log that is restored from a backup gives out its runs' numbers again."""
    site.begin()
    (left := site.spool.result_folder(site.uid, 1, 1)).mkdir(parents=True)
    (left / "result.json").write_text(StudyResult(study_uid=site.uid, version=1).model_dump_json())
    assert site.run() == ("published", 0) and site.count(Case) == [1] and site.objects()


@pytest.mark.parametrize(
    "change", ["an image", "a correction", "a rule", "a model", "the operating point"]
)
def test_a_result_of_other_inputs_is_not_taken(site, change):
    site.begin()
    if change == "an image":
        site.receive(series([24]))
    elif change == "a correction":
        site.correct(PatientID="RIGHT")
    elif change == "a rule":
        site.reload_a_rule()
    elif change == "a model":
        site.use_other_classifiers()
    else:
        vars(site.settings).update(
            analysis=type(site.settings.analysis)(operating_point="specific")
        )
    assert site.run() == ("published", 0) and site.inference.calls == ["early", "run"]


def test_a_result_is_not_taken_from_a_model_that_was_chosen_meanwhile_and_taken_back(site):
    site.inference.may_end.clear()
    site.begin()
    site.use_other_classifiers()
    site.inference.may_end.set()
    wait_for(lambda: not site.early.is_running)
    ModelStore(site.settings.data_dir).use(DEFAULT, "pcn")
    assert site.run() == ("published", 0) and site.inference.calls == ["early", "run"]


@pytest.mark.parametrize("change", [QuietSite.use_other_classifiers, QuietSite.reload_a_rule])
def test_models_that_change_meanwhile_must_load_before_a_study_is_taken(site, monkeypatch, change):
    """Or a model that cannot be loaded would fail the study, which ought to wait."""
    loads, heartbeat = [], SimpleNamespace(name="one", unfit_reason=lambda: "")
    monkeypatch.setattr(analysis_slot, "ChildProcess", lambda _name: site.inference)
    monkeypatch.setattr(analysis_slot, "_load_models", loads.append)
    slot = analysis_slot.AnalysisSlot(site.settings, site.database, heartbeat, threading.Event())
    slot._wait_until_ready()
    site.inference.may_end.clear()
    site.begin(slot._early)
    try:
        slot._wait_until_ready()
        assert len(loads) == 1 and slot._early.is_running
        change(site)
        slot._wait_until_ready()
        assert len(loads) == 2 and not slot._early.is_running
    finally:
        slot._early._try.unwanted.set()


def test_each_further_image_ends_the_work_and_makes_the_next_try_wait_longer(site):
    site.inference.may_end.clear()
    for quiet_seconds, height, tries in [
        (5, 24, 0),
        (15, 26, 1),
        (15, 28, 1),
        (25, 30, 2),
        (29, 32, 2),
    ]:
        site.be_receiving(quiet_seconds)
        site.begin()
        site.receive(series([height]))
        site.early.drop_outdated()
        wait_for(lambda: not site.early.is_running)
        assert site.inference.calls == ["early"] * tries
    assert site.count(Event) == [0] and site.run() == ("published", 0)


def test_a_study_that_is_ready_goes_first_and_the_work_is_then_begun_again(site, tmp_path):
    site.inference.may_end.clear()
    site.begin()
    ready = Site(tmp_path, images=series(range(0, 24, 2), StudyInstanceUID="1.9"))
    site.be_receiving()  # the other's intake has no quiet time
    ready.inference, ready.early = site.inference, site.early
    assert QuietSite.run(ready) == ("published", 0)
    site.inference.may_end.set()
    site.begin()
    assert site.run() == ("published", 0) and site.inference.calls == ["early", "run", "early"]


def test_a_run_waits_for_the_work_that_is_under_way_on_its_images(site):
    site.inference.may_end.clear()
    site.begin()
    threading.Timer(0.2, site.inference.may_end.set).start()
    assert site.run() == ("published", 0) and site.inference.calls == ["early"]


def test_an_early_crash_is_not_counted_and_not_repeated_even_after_a_restart(site):
    site.inference.crashes = True
    site.begin(), site.begin(site.slot("one"))
    site.inference.crashes = False
    assert site.run() == ("published", 0) and site.inference.calls == ["early", "run"]


@pytest.mark.parametrize("kind", ["held", "filed"])
def test_a_study_that_will_not_be_analysed_is_left_alone(tmp_path, kind):
    site = QuietSite(tmp_path, tags={"StudyDate": "20010101"}, priors={"file_older_than_days": 30})
    if kind == "held":
        vars(site.settings).update(priors=type(site.settings.priors)())
        site.correct(site.images[:2], PatientID="OTHER").be_receiving()
    with site.database.write() as session:
        session.execute(update(Study).values(is_prior=False))
    site.begin()
    assert site.inference.calls == [] and site.ask(site.early.next_due) is None


def work_for_ever():
    while True:
        with Timings().stage("waiting"):
            time.sleep(0.01)


@pytest.mark.slow
def test_an_interrupted_child_lives_on():
    child, unwanted = ChildProcess("inference"), threading.Event()
    unwanted.set()
    child.call(180, exec, f"import {__name__}")
    with pytest.raises(Interrupted):
        child.call(180, work_for_ever, unless=unwanted)
    assert child.call(180, len, "alive") == 5 and child.deaths == 0
    child.close()


def test_a_running_node_drops_its_early_work_for_late_images_and_sends_one_set(
    study, orthanc, node
):
    node.configure(node={"port": node.port, "quiet_seconds": 12})
    node.start().wait(lambda: "models ready" in node.output())
    children = node.children()
    storescu(node.port, study[2:])
    node.wait(lambda: "analysing early" in node.output())
    storescu(node.port, study[:2])
    node.wait(lambda: node.output().count("analysing early") == 2)
    assert node.story()["status"] == "receiving" and orthanc.results() == []
    story = node.reaches("sent", runs=1, images=len(study))
    assert "was made during the quiet time" in node.output() and node.children() == children
    results = orthanc.results()
    assert [dataset.Modality for dataset in results] == ONE_SET and not story["events"]
    assert len(results[-1].SourceImageSequence) == len(study)

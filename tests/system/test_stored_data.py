"""What a release stored opens, whole, in this one.

Each folder of `tests/stored` holds a site that the release's own node made, once on SQLite and once
on PostgreSQL, and what that release said of it. If a test here fails, migrate the data or read the
old form too. The archive is never made again.
"""

import hashlib
import json
import shutil
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pydicom
import pytest
import yaml
from sqlalchemy import select, text

from dicom_node.cases.findings import finding_rows
from dicom_node.cases.state import assignment_of, progress_of
from dicom_node.config.loading import load_settings
from dicom_node.priors.history import history_of
from dicom_node.results.compression import open_uncompressed
from dicom_node.results.study_result import StudyResult
from dicom_node.runtime.database import migrated_database
from dicom_node.web import listening
from dicom_node.web.app import server_for
from pipelines import nifti
from pipelines.clinical.lesion_history import Sighting
from pipelines.errors import InputError
from pipelines.lesions.growth.compare import compare
from pipelines.models.folder import Plans, read_card, read_plan
from storage.database import Database
from storage.tables.cases import Case, CaseFinding
from storage.tables.core import Run, Study
from tests.support.commands import invoke
from tests.support.images import image, save
from tests.support.paths import ROOT
from tests.support.peers import Orthanc, call, storescu
from tests.support.reading import sr_text
from tests.support.running import Node
from tests.support.signed import groups_of
from tests.support.site import Browser

STORED = ROOT / "tests" / "stored"
RELEASES = sorted(path.parent.name for path in STORED.glob("*/site.tar.xz"))
DATABASES = ("sqlite", "postgresql")
FOLDERS = ("spool", "results", "models")
CYST = "Cystic lesion 1"


def leaves(value, path=""):
    """Nested values by their paths. A list's length is one of them."""
    if isinstance(value, list):
        value = {"length": len(value), **dict(enumerate(value))}
    if not isinstance(value, dict):
        return {path: value}
    return {p: v for key in value for p, v in leaves(value[key], f"{path}/{key}").items()}


def assert_holds(found, recorded):
    """A later release may say more."""
    found, recorded = leaves(found), leaves(recorded)
    assert {path: found.get(path, "(absent)") for path in recorded} == recorded


def digests(data_dir):
    paths = (path for name in FOLDERS for path in data_dir.glob(f"{name}/**/[!.]*"))
    return {
        str(path.relative_to(data_dir)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
        if path.is_file()
    }


def upgraded(config):
    """By the changelog's step for a site whose three CT rules differ. It keeps that of `pdac`."""
    routing = config["routing"]
    switches = {n: {"enabled": routing[n]["enabled"]} for n in ("subregion", "pdac", "pcn")}
    return config | {"routing": {"ct": routing["pdac"]} | routing | switches}


class StoredSite:
    """With the release's upgraded config.yaml, but for the ports and the database's address."""

    def __init__(self, release, made_on, folder, database_url, pacs):
        self.original = release / made_on
        self.recorded = json.loads((self.original / "recorded.json").read_bytes())
        self.uids, self.data_dir = self.recorded["uids"], folder / "data"
        config = upgraded(yaml.safe_load((STORED / release.name / "config.yaml").read_bytes()))
        config["peers"][0]["port"] = pacs.port
        self.node = Node(folder, pacs.node_port, config["peers"])
        for section in ("node", "web"):
            config[section]["port"] = self.node.settings[section]["port"]
        self.node.database.engine.dispose()
        self.node.configure(**config | {"database_url": database_url})
        self.settings = load_settings(self.node.config)

    def copy(self):
        """As the release left it. The log knows each image by its time, which is kept."""
        shutil.copytree(self.original / "data", self.data_dir)
        if url := self.settings.database_url:
            # Older versions of psql lack these commands, which guard against a hostile server.
            lines = (self.original / "dump.sql").read_bytes().splitlines(keepends=True)
            guards = (rb"\restrict", rb"\unrestrict")
            dump = self.node.folder / "dump.sql"
            dump.write_bytes(b"".join(line for line in lines if not line.startswith(guards)))
            call("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", dump, url.replace("+psycopg", ""))
        return self

    def cli(self, *arguments):
        return invoke(*arguments, "--config", self.node.config).stdout

    def study(self, name):
        return json.loads(self.cli("log", "--json", "--study", self.uids[name]))[0]

    @contextmanager
    def pages(self):
        """The web server alone, so that nothing moves on. The log is upgraded, as `serve` does."""
        with migrated_database(self.settings):
            server = server_for(self.settings)
        thread = threading.Thread(target=server.run, args=[[listening.bind(self.settings.web)]])
        thread.start()
        try:
            yield
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
            server.config.app.state.site.database.engine.dispose()

    @contextmanager
    def signed_in(self, name):
        with Browser(self.node.url, timeout=120) as browser:
            assert browser.sign_in(name, self.recorded["password"]).is_redirect
            yield browser


def ask(browser, path, **parameters):
    return browser.get(path, params=parameters).raise_for_status().json()


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """The unpacked archive, which no test may change."""
    folder = tmp_path_factory.mktemp("stored") / request.param
    folder.mkdir()
    # Python's tarfile would round the files' times.
    archive = STORED / request.param / "site.tar.xz"
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, "-C", folder], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def site_of(release, request, tmp_path):
    """Gives an empty site, for the data made on one kind of database, on that or the other."""
    sites = []

    def site(made_on, opened_on=None, pacs=None):
        url = None
        if (opened_on or made_on) == "postgresql":
            url = request.getfixturevalue("shared_postgres").new_database()
        pacs = pacs or Orthanc(tmp_path / "never started")
        sites.append(StoredSite(release, made_on, tmp_path / "node", url, pacs))
        return sites[-1]

    yield site
    for each in sites:
        each.node.kill()
        print(each.node.output())
        shutil.rmtree(each.data_dir, ignore_errors=True)


def assert_is_whole(site):
    recorded = site.recorded
    with site.pages(), site.signed_in("admin") as admin, site.signed_in("reader1") as reader:
        listed = ask(admin, "/api/v1/studies")["rows"]
        assert sorted(row["study_uid"] for row in listed) == sorted(site.uids.values())
        for name, story in recorded["studies"].items():
            assert_holds(site.study(name), story)
            admin.get(f"/studies/{site.uids[name]}").raise_for_status()
        audit = ask(admin, "/api/v1/audit", limit=1000)["rows"]
        assert_holds(audit[-len(recorded["audit"]) :], recorded["audit"])
        for name, user in recorded["users"].items():
            with site.signed_in(name) as browser:
                assert_holds(ask(browser, "/api/v1/me"), user)
        for name, case in recorded["cases"].items():
            uid = site.uids[name]
            # The bundled models' cards go with the release.
            assert_holds(ask(reader, f"/api/v1/cases/{uid}"), case | {"cards": {}})
            page = reader.get(f"/cases/{uid}").raise_for_status().text
            assert all(subject["label"] in page for subject in case["assignment"]["subjects"])
            impression = page.split('id="impression"')[1].split("</section>")[0]
            assert " mm " in impression and "lesion in the pancrea" in impression
        assert_shows_its_cyst(reader, recorded["cases"]["signed"])
        assert recorded["cases"]["open"]["accession"] in reader.get("/worklist?show=all").text
    assert digests(site.data_dir) == digests(site.original / "data")


def assert_shows_its_cyst(reader, case):
    (series,) = case["series"]
    path = f"/cases/{case['study_uid']}/series/{series['uid']}"
    described = ask(reader, path, version=1)
    (stack,) = described["stacks"]
    assert len(stack["numbers"]) == series["images"]
    assert CYST in [outline["label"] for outline in stack["outlines"]]
    asked = {"version": 1, "stamp": described["stamp"]}
    reader.get(f"{path}/0/axial/20", params=asked).raise_for_status()


def test_the_config_names_its_upgrade_step_and_then_loads_with_every_value(release, tmp_path):
    released, path = STORED / release.name / "config.yaml", tmp_path / "config.yaml"
    with pytest.raises(InputError, match="write the rule that you want under routing.ct"):
        load_settings(released)
    path.write_text(yaml.safe_dump(upgraded(yaml.safe_load(released.read_bytes()))))
    settings = load_settings(path)
    recorded = json.loads((release / "settings.json").read_bytes())
    assert_holds(settings.model_dump(mode="json"), upgraded(recorded))


def test_each_result_json_is_parsed_without_loss(release):
    paths = sorted(release.glob("*/data/results/*/*/result.json"))
    assert len(paths) == 4 * len(DATABASES)
    for path in paths:
        result = StudyResult.model_validate_json(path.read_bytes())
        assert_holds(result.model_dump(mode="json"), json.loads(path.read_bytes()))
        for saved in result.objects:
            header = pydicom.dcmread(path.with_name(saved.file), stop_before_pixels=True)
            assert header.SOPInstanceUID == saved.instance_uid


def test_each_stored_object_would_be_sent_as_its_very_bytes(release):
    paths = list(release.glob("sqlite/data/results/*/*/*.dcm"))
    assert paths
    for path in paths:
        with open_uncompressed(path) as file:
            assert file.read() == path.read_bytes()


def test_the_models_plan_and_card_are_parsed_without_loss(release):
    folder = release / "sqlite" / "data" / "models" / "site-pdac"
    plans, card = read_plan(folder, Plans), read_card(folder, "pdac")
    assert_holds(plans.model_dump(mode="json"), json.loads((folder / "plan.json").read_bytes()))
    assert_holds(card.model_dump(mode="json"), yaml.safe_load((folder / "card.yaml").read_bytes()))


@pytest.mark.parametrize("database", DATABASES)
def test_before_the_migration_a_backup_has_the_log_that_the_release_backed_up(site_of, database):
    def log_in(backup):
        tables = {
            path.name: sorted(json.dumps(json.loads(row), sort_keys=True) for row in rows)
            for path in backup.glob("log/*")
            for rows in [path.read_text().splitlines()]
        }
        return json.loads((backup / "backup.json").read_bytes())["log_revision"], tables

    site = site_of(database).copy()
    site.cli("backup", "copy", "--lean")
    site.cli("restore", "copy", "--check")
    assert log_in(Path("copy")) == log_in(site.original / "backup")
    assert digests(Path("copy/files")) == digests(site.original / "data")


def test_before_the_migration_commands_read_a_log_on_sqlite_and_leave_it_alone(site_of):
    site = site_of("sqlite").copy()
    before = site.settings.sqlite_file.read_bytes()
    for name, story in site.recorded["studies"].items():
        assert_holds(site.study(name), story)
    assert site.uids["open"] in site.cli("cases", "list", "--json")
    assert CYST in site.cli("cases", "show", site.uids["signed"])
    assert site.settings.sqlite_file.read_bytes() == before


@pytest.mark.parametrize("database", DATABASES)
def test_the_migration_lists_each_stored_finding_as_this_release_would(site_of, database):
    site, names = site_of(database).copy(), CaseFinding.__table__.columns.keys()[1:]
    with migrated_database(site.settings) as log, log.read() as session:
        for case in session.scalars(select(Case)):
            made = finding_rows(assignment_of(case), progress_of(case).conclusion)
            stored, expected = (
                {row.label: [getattr(row, name) for name in names] for row in rows}
                for rows in (case.findings, made)
            )
            assert stored == expected
        verdicts = text("SELECT study_uid, final_diagnosis FROM v_findings WHERE label = :label")
        verdicts = dict(session.execute(verdicts, {"label": CYST}).all())
    assert verdicts[site.uids["signed"]] and verdicts[site.uids["open"]] is None


def test_before_the_migration_reading_a_log_on_postgresql_says_what_to_run(site_of):
    with pytest.raises(InputError, match="pancreas-node migrate"):
        site_of("postgresql").copy().cli("log")


@pytest.mark.slow
@pytest.mark.parametrize("database", DATABASES)
def test_every_study_case_reading_account_and_file_is_as_the_release_left_it(site_of, database):
    assert_is_whole(site_of(database).copy())


@pytest.mark.slow
@pytest.mark.parametrize("made_on, restored_on", [DATABASES, DATABASES[::-1]])
def test_a_backup_restores_whole_into_the_other_kind_of_database(site_of, made_on, restored_on):
    site = site_of(made_on, restored_on)
    site.cli("restore", site.original / "backup")
    assert_is_whole(site)


@pytest.mark.slow
@pytest.mark.parametrize("database", DATABASES)
def test_a_later_cyst_is_compared_with_the_stored_one(site_of, database):
    site = site_of(database).copy()
    (cyst,) = site.recorded["cases"]["open"]["results"]["pcn"]["concerns"]["lesions"]
    with migrated_database(site.settings) as log, log.read() as session:
        history = history_of(site.settings, session, session.get_one(Study, site.uids["queued"]))
    later = cyst["sighting"] | {"long_axis_mm": 26, "fluid_mm": None}
    (growth,) = compare([Sighting(**later)], history, "cystic")
    assert (growth.prior_study_uid, growth.prior_label) == (site.uids["open"], CYST)
    assert growth.prior_size_mm == pytest.approx(Sighting(**cyst["sighting"]).size_mm, abs=0.5)


@pytest.mark.slow
def test_the_installed_model_outlines_what_it_did_and_can_be_put_to_use(site_of, release):
    site = site_of("sqlite").copy()
    choices = json.loads((site.data_dir / "models" / "choices.json").read_bytes())
    rows = [line.split() for line in site.cli("models", "list").splitlines()]
    assert ["site-pdac", choices[0]["version"]] in [row[:2] for row in rows]
    assert ["admin", "pdac", "site-pdac", choices[0]["version"]] in [row[2:] for row in rows]

    site.cli("models", "check", "site-pdac", release / "head.nii.gz", "--whole", "--out", "check")
    labels, _ = nifti.read_array(Path("check/labels.nii.gz"))
    recorded, _ = nifti.read_array(release / "head-labels.nii.gz")
    assert len(np.unique(recorded)) > 2 and np.mean(labels == recorded) > 0.999

    site.cli("models", "use", "site-pdac")
    site.cli("models", "add", release / "sqlite/data/models/site-pdac", "--name", "again")


@pytest.mark.slow
@pytest.mark.parametrize("database", DATABASES)
def test_the_node_finishes_the_work_that_the_release_left(site_of, database, orthanc):
    site = site_of(database, pacs=orthanc).copy()
    node, uids, before = site.node.start(), site.uids, site.recorded["studies"]

    def reaches(name, *statuses):
        def reached():
            story = ask(admin, f"/api/v1/studies/{uids[name]}")
            assert story["status"] != "failed", story["reason"]
            return story if story["status"] in statuses else None

        return node.wait(reached)

    def deliveries(story):
        return [delivery for run in story["runs"] for delivery in run["deliveries"]]

    def held_by_the_pacs(name):
        return {o.SOPInstanceUID: o for o in orthanc.results() if uids[name] == o.StudyInstanceUID}

    node.wait(lambda: "models ready" in node.output())
    with site.signed_in("admin") as admin:
        # The second reading agrees with the stored one, and so closes the case.
        site.cli("cases", "read", uids["open"], "--reader", "reader2", "--verdict", "SCN")
        site.cli("resend", uids["undelivered"])
        if datetime.now(UTC) < datetime.fromisoformat(deliveries(before["sending"])[0]["due"]):
            site.cli("resend", uids["sending"])  # this clock is behind the one that set the time

        # What today's models find in it is not this test's matter.
        (run,) = reaches("queued", "sent", "not_assessed")["runs"]
        assert (run["state"], run["queued"]) == ("published", before["queued"]["runs"][0]["queued"])
        assert "failed" not in [entry["status"] for entry in run["pipelines"].values()]
        after = {name: reaches(name, "sent") for name in uids if name != "queued"}

    for name in ("sending", "undelivered"):
        paths = site.original.glob(f"data/results/{uids[name]}/*/*.dcm")
        stored = {each.SOPInstanceUID: each for each in map(pydicom.dcmread, paths)}
        assert stored.keys() == {each["instance_uid"] for each in deliveries(before[name])}
        assert held_by_the_pacs(name) == stored

    report, *pictures = held_by_the_pacs("open").values()
    assert {picture.Modality for picture in pictures} == {"OT"}
    observers = [str(each.VerifyingObserverName) for each in report.VerifyingObserverSequence]
    assert report.VerificationFlag == "VERIFIED"
    assert [name.replace("^", " ").strip() for name in observers] == ["Reader One", "Reader Two"]
    assert site.recorded["cases"]["open"]["readings"][0]["comment"] in sr_text(report)
    (folder,) = site.original.glob(f"data/results/{uids['open']}/*")
    (cyst,) = site.recorded["cases"]["open"]["assignment"]["subjects"]
    cited = groups_of(report)[CYST]["Referenced Segment"].ReferencedSOPInstanceUID
    assert cited == pydicom.dcmread(folder / "pcn-seg.dcm").SOPInstanceUID
    assert f"{cyst['measurements']['long_axis_mm']:g} mm lesion in the pancrea" in sr_text(report)

    # Nothing that was finished is analysed or sent again.
    assert [len(story["runs"]) for story in after.values()] == [1] * len(after)
    assert_holds(after["signed"]["runs"], before["signed"]["runs"])
    assert not held_by_the_pacs("signed")
    assert digests(site.data_dir).items() >= digests(site.original / "data").items()

    # Nor is a study for a late series that no pipeline takes.
    first = pydicom.dcmread(next(site.data_dir.glob(f"spool/{uids['signed']}/*.dcm")))
    same = ("StudyInstanceUID", "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
    late = image(0, **{tag: first.get(tag) for tag in (*same, "SpecificCharacterSet")})
    storescu(node.port, save([late], node.folder / "late"))
    node.wait(lambda: f"{uids['signed']}: no new results" in node.output())
    assert [run["state"] for run in site.study("signed")["runs"]] == ["published", "unchanged"]
    assert not held_by_the_pacs("signed")


@pytest.mark.slow
@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("was_running", [False, True], ids=["queued", "running"])
def test_a_run_that_the_release_left_is_analysed_exactly_once(site_of, database, was_running):
    """The release's own job for it is still in the queue's tables."""
    site = site_of(database).copy()
    node, log = site.node, Database(site.settings.connection_url)
    jobs = log if site.settings.database_url else Database(f"sqlite:///{site.data_dir}/jobs.sqlite")
    table = "dbos.workflow_status" if site.settings.database_url else "workflow_status"

    def job_statuses():
        with jobs.read() as session:
            query = text(f"SELECT status FROM {table} WHERE name = 'analyse'")
            return list(session.scalars(query))

    assert set(job_statuses()) - {"SUCCESS"}
    if was_running:  # the rows as a kill during the analysis leaves them
        with log.write() as session:
            for change in (
                "runs SET state = 'running', attempt = 1, worker = 'serve', started = queued"
                " WHERE state = 'queued'",
                "studies SET status = 'analysing' WHERE status = 'queued'",
                "workers SET state = 'ready'",
            ):
                session.execute(text(f"UPDATE {change}"))
    node.start().wait(lambda: "analysing, attempt" in node.output())
    node.wait(lambda: job_statuses() == ["SUCCESS"])
    with log.read() as session:
        its_runs = select(Run.state, Run.attempt, Run.losses).filter_by(
            study_uid=site.uids["queued"]
        )
        assert session.execute(its_runs).all() == [("published", 1 + was_running, was_running)]
    assert node.output().count("analysing, attempt") == 1
    for opened in (log, jobs):
        opened.engine.dispose()

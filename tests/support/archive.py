"""A data_dir and a log with studies of any age, made without analysing anything."""

import os
from datetime import UTC, timedelta

import yaml

from dicom_node.config.loading import load_settings
from dicom_node.housekeeping.retention import RetentionRound
from storage.database import Database
from storage.spool import Spool
from storage.tables.cases import Case
from storage.tables.core import (
    Delivery,
    Image,
    PipelineOutcome,
    ResultObject,
    Run,
    Series,
    Study,
    now,
)
from tests.support import spooling

PACS = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": 1}
NAME, PATIENT_ID, ACCESSION = "Zyxwv^Quirinus", "ID-77431", "ACC-90210"


def dated(path, moment):
    """With nanoseconds, which no copy keeps by chance."""
    ns = int(moment.replace(tzinfo=UTC).timestamp()) * 10**9 + 123_456_789
    os.utime(path, ns=(ns, ns))
    return ns


def case_of(uid, state, at, urgent=False):
    return Case(
        study_uid=uid,
        state=state,
        urgent=urgent,
        opened=at,
        closed=at if state == "closed" else None,
        lane="solid lesion",
        findings_hash="",
        assignment={},
        **dict.fromkeys(("version", "since_version", "readings_needed"), 1),
        **dict.fromkeys(("readings_used", "readings_saved"), 0),
    )


class Archive:
    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        self.config = folder / "config.yaml"
        self.config.write_text(yaml.safe_dump({"peers": [PACS], **settings}))
        self.settings = load_settings(self.config)
        self.spool, self.database = (
            Spool(self.settings.data_dir),
            Database(self.settings.connection_url),
        )

    def begin(self):
        self.spool.prepare()
        self.database.upgrade()
        return self

    def add(self, uid, days=100, delivery="sent", case=None, run="published", **columns):
        """Two images and a report. Its patient is its own, unless `patient_id` is given."""
        at = now() - timedelta(days=days)
        who = {"patient_id": f"{PATIENT_ID}-{uid}", "patient_name": NAME, "accession": ACCESSION}
        who |= {"sender": "PACS"} | {
            key: columns.pop(key) for key in (*who, "sender") if key in columns
        }
        study = Study(uid=uid, images=2, first_received=at, last_received=at, **who)
        study.series = [Series(uid="1", number="1", modality="CT", description=NAME, images=2)]
        for key, value in ({"status": "sent"} | columns).items():
            setattr(study, key, value)
        if run:
            study.runs = [_run(run, delivery, at)]
        with self.database.write() as session:
            session.add(study)
            session.flush()
            for number in "12":
                path = self.spool.image_path(uid, number)
                spooling.put(self.spool, self.spool.stage([f"{uid} {number}".encode()]), path)
                file = {"size": path.stat().st_size, "modified_ns": dated(path, at)}
                labels = {"series_uid": "1", "issuer": "", "birth_date": ""}
                session.add(Image(study_uid=uid, uid=number, **file, **labels, **who))
            study.folder_modified_ns = dated(self.spool.study_folder(uid), at)
            if case:
                session.add(case_of(uid, case, at))
        if run == "published":
            self.write_result(uid, study.runs[0].id, 2, at)
        return study

    def write_result(self, uid, run_id, attempt, at):
        folder = self.spool.result_folder(uid, run_id, attempt)
        folder.mkdir(parents=True)
        (folder / "sr.dcm").write_text(uid)
        dated(folder, at)
        return folder

    def round(self, **options):
        """The reason why each thing stays, by kind and study; empty for what went."""
        verdicts = filter(None, RetentionRound(self.settings, self.database, now(), **options))
        return {(v.what, v.study_uid): v.stays_because for v in verdicts}

    def study(self, uid):
        with self.database.read() as session:
            return session.get(Study, uid)

    def folders(self, name):
        return sorted(path.name for path in (self.spool.root / name).iterdir())

    def files(self):
        """The bytes of all but the log and the locks."""
        root = self.spool.root
        paths = (p for p in root.glob("*/**/*") if p.is_file() and p.suffix != ".lock")
        return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def _run(state, delivery, at):
    if state != "published":
        return Run(state=state, attempt=2, queued=at, finished=at if state == "failed" else None)
    sent = at if delivery == "sent" else None
    deliveries = [Delivery(peer="pacs", state=delivery, due=at, sent=sent)] if delivery else []
    uids = dict.fromkeys(("class_uid", "series_uid", "instance_uid"), "9")
    return Run(
        state=state,
        version=1,
        attempt=2,
        source_hash="hash",
        queued=at,
        finished=at,
        outcomes=[
            PipelineOutcome(pipeline="pdac", status="assessed", reason="", details={"mm": 1.5})
        ],
        objects=[
            ResultObject(pipeline="pdac", kind="sr", file="sr.dcm", deliveries=deliveries, **uids)
        ],
    )

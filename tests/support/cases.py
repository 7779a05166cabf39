"""Made-up findings, pushed through the node's own analysis, log and outbox."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pydicom
import pytest
import yaml

from dicom_node.cases import record, views
from dicom_node.cases.rejection import follow_notes
from dicom_node.cases.release import address_to_new_peers
from dicom_node.cases.signing import drawing_unlocked
from dicom_node.config.loading import load_settings
from dicom_node.network.scp.incoming import InstanceMetadata
from dicom_node.network.scp.storage import StorageScp
from dicom_node.service.analysis_job import AnalysisJob
from dicom_node.service.intake import Intake
from dicom_node.triage.machine import ReadingRole
from dicom_node.triage.verdicts import Reader, Verdict
from pipelines import catalogue
from pipelines.clinical import codes, kyoto
from pipelines.clinical.concerns import Answer, Classification, Concerns, Lesion, Weight
from pipelines.findings import Assessment, Findings, Measurement, ModelId, Segment, Structure
from pipelines.geometry.volume import Mask
from storage import runs, studies
from storage.database import Database
from storage.spool import Spool
from storage.tables.core import Study
from tests.support.callers import encoded
from tests.support.images import series

UID, CYST, SOLID, DUCT = "1.2.3", "Cystic lesion 1", "Solid lesion 1", "Pancreatic duct"
INDETERMINATE, DOUBLE_DUCT = "Indeterminate lesion 1", "There is a double-duct sign."
ANN, BOB, SUE = Reader("Ann"), Reader("Bob"), Reader("Sue", senior=True)
IN_THIS_PROCESS = SimpleNamespace(call=lambda _timeout, work, *given: work(*given))
TYPES = {"non-mucinous": "SCN", "precancerous": "IPMN", "malignant": "IPMN"}


def cyst(cyst_class, validated=True, near=False, diagnosis=None, label=CYST, **signs):
    weight = Weight(feature="wall_mm", title="Wall", value=3.0, unit="mm", log_odds=0.8)
    answer = Answer(
        task=1,
        positive="mucinous",
        negative="non-mucinous",
        probability=0.2 if cyst_class == "non-mucinous" else 0.9,
        threshold=0.5,
        weighed=[weight],
        missing=["Age"],
    )
    classification = cyst_class and Classification(
        cyst_class=cyst_class,
        diagnosis=diagnosis or TYPES[cyst_class],
        answers=[answer],
        near_threshold=near,
        validated=validated,
        model="classifier 1",
    )
    criteria = kyoto.checklist(kyoto.Signs(**{"long_axis_mm": 15, "duct_mm": 2} | signs))
    return Lesion(label=label, kind="cystic", criteria=criteria, classification=classification)


def solid():
    return Lesion(label=SOLID, kind="solid")


def indeterminate():
    return Lesion(label=INDETERMINATE, kind="indeterminate")


def findings(grid, lesions=(), long_axis_mm=15, duct_mm=None, bile_mm=None, **more):
    def mask(index, columns=slice(2, 6)):
        box = (slice(2 * index, 2 * index + 2), slice(3, 8), columns)
        return Mask(grid, box, np.ones((2, 5, 4), bool))

    size, kind = (
        (Measurement(codes.LONG_AXIS, long_axis_mm),),
        (codes.MASS, codes.ABNORMAL_STRUCTURE),
    )
    # The lesions of two pipelines share a SEG, so they must not overlap.
    beside = {"solid": slice(6, 10), "indeterminate": slice(6, 10)}
    structures = [
        Segment(i.label, *kind, size, mask(n, beside.get(i.kind, slice(2, 6))), (255, 0, 0))
        for n, i in enumerate(lesions)
    ]
    is_double = more.get("obstruction") == DOUBLE_DUCT
    sign = Assessment(
        "double_duct_sign", "Double-duct sign", "found" if is_double else "none found"
    )
    for label, code, mm, signs in (
        (DUCT, codes.PANCREATIC_DUCT, duct_mm or 2, (sign,)),
        ("Bile duct", codes.BILE_DUCT, bile_mm, ()),
    ):
        described = (label, code, codes.ANATOMICAL_STRUCTURE, (Measurement(codes.CALIBRE, mm),))
        structures += [Structure(*described, assessments=signs)] if mm else []
    concerns = Concerns(lesions=lesions, dilated_duct="It is dilated." if duct_mm else "", **more)
    return Findings(tuple(structures), (), (ModelId("finder", "1"),), "Made up.", mask(0), concerns)


def verdict(words, **corrections):
    diagnosis, _, grade = words.partition(", ")
    return Verdict(diagnosis=diagnosis, grade=grade or None, **corrections)


@contextmanager
def pipelines_finding(pcn=(), pdac=(), adpkd=(), **sizes):
    """Each gives these lesions or this `NotAssessed`, raises this error, or is this function."""

    def assess(name, scan, others=()):
        given = {"pcn": pcn, "pdac": pdac, "adpkd": adpkd}[name]
        if callable(given):
            return given(scan, others)
        if isinstance(given, Exception):
            raise given
        is_lesions = isinstance(given, list | tuple)
        return findings(scan.volume.grid, given, **sizes) if is_lesions else given

    with (
        patch.object(catalogue, "assess", assess),
        patch.object(catalogue, "drawback", lambda *_: None),
    ):
        yield


class Site:
    """A node's parts in this process, with one study. Several may share a folder."""

    def __init__(self, folder, peers=(), tags=None, images=None, **settings):
        images = images or series(range(0, 24, 2), **(tags or {}))
        self.uid, self.images = images[0].StudyInstanceUID, images
        folder.mkdir(exist_ok=True)
        self.config = folder / "config.yaml"
        peers = list(peers) or [
            {"name": "pacs", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": 1}
        ]
        names = load_settings(None).routing.enabled().keys() | {"pcn"}
        routing = {name: {"enabled": name in ("pcn", "pdac")} for name in names}
        self.config.write_text(yaml.safe_dump({"peers": peers, "routing": routing, **settings}))
        self.settings = load_settings(self.config)
        self.spool = Spool(self.settings.data_dir)
        self.spool.prepare()
        self.database = Database(self.settings.connection_url)
        self.database.upgrade()
        self.receive(images)

    def start_intake(self):
        hooks = (partial(hook, self.settings) for hook in (address_to_new_peers, follow_notes))
        return Intake(self.spool, self.database, 0, None, *hooks)

    def receive(self, images, sender="ORTHANC"):
        """Through the store, which tells a correction from a repeat."""
        intake = self.start_intake()
        store = StorageScp(self.settings, self.spool, intake)
        store._comparer = IN_THIS_PROCESS
        for image in images:
            uids = (image.SOPClassUID, image.SOPInstanceUID, image.file_meta.TransferSyntaxUID)
            instance = store.open(InstanceMetadata(sender, "PANCREAS", *uids))
            instance.write(encoded(image))
            assert store.store(instance).code == 0
        for _ in range(2):  # a study that images have left goes quiet after the one they joined
            intake.catch_up()

    def correct(self, images=None, **tags):
        """Send these images again, or else all of them, with other values."""
        for image in (images := images or self.images):
            image.update(tags)
        self.receive(images)
        return self

    def analyse(self, **found):
        """What is queued, or else a rerun."""
        with self.database.write() as session:
            study = session.get_one(Study, self.uid)
            if study.status != "queued":
                studies.complete(session, study, forced=True)
            session.flush()
            held = runs.claim(session, study.runs[-1].id)
        with pipelines_finding(**found):
            AnalysisJob(self.settings, self.spool, self.database, IN_THIS_PROCESS).attempt(held)
        error = self.study(lambda study: study.runs[-1].error)
        assert not error, error
        return self

    def act(self, action, *arguments):
        """One of `study_actions`."""
        with self.database.write() as session:
            return action(session, session.get_one(Study, self.uid), *arguments, "Al")

    def study(self, look):
        with self.database.read() as session:
            return look(session.get_one(Study, self.uid))

    def ask(self, query, *arguments, **options):
        with self.database.read() as session:
            return query(session, *arguments, **options)

    def view(self, viewer=None):
        return self.ask(views.case_view, self.uid, viewer)

    def read(self, reader, verdicts, role=ReadingRole.READING, version=None, comment="", **more):
        """Returns the case's state. One verdict, or its words, stands for all subjects."""
        view = self.view()
        if not isinstance(verdicts, dict):
            verdicts = {subject.label: verdicts for subject in view.assignment.subjects}
        verdicts = {k: verdict(v) if isinstance(v, str) else v for k, v in verdicts.items()}
        version = version or view.listed.version

        def add(session):
            return record.record(
                session, self.settings, self.uid, version, reader, verdicts, comment, role, **more
            ).state

        return drawing_unlocked(self.database.write, add)

    def files(self, pipeline=None):
        """Of the current version, by name, as the log lists them."""

        def listed(study):
            run = study.published[-1]
            folder = self.spool.result_folder(self.uid, run.id, run.attempt)
            return {o.file: folder / o.file for o in run.objects if pipeline in (None, o.pipeline)}

        return self.study(listed)

    def objects(self, pipeline=None):
        return {name: pydicom.dcmread(path) for name, path in self.files(pipeline).items()}


@contextmanager
def undrawn(blanks=0):
    """Key images are slow to draw, so each report gets this many blank ones instead."""
    pictures = [(np.zeros((8, 8, 3), np.uint8), "axial")] * blanks
    with (
        patch("dicom_node.reports.write.figures_of", return_value=[]),
        patch("dicom_node.reports.key_images.draw", return_value=pictures),
    ):
        yield


@pytest.fixture
def no_key_images():
    with undrawn():
        yield


@pytest.fixture
def blank_key_images():
    with undrawn(blanks=1):
        yield

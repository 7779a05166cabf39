"""A node's parts in this process, with several studies of a patient. The networks are left out."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from sqlalchemy import select

from dicom_node.cases import record
from dicom_node.cases.rejection import follow_notes
from dicom_node.config.settings import Settings
from dicom_node.priors.fetcher import Fetcher
from dicom_node.service.analysis_job import AnalysisJob
from dicom_node.service.intake import Intake
from dicom_node.triage.machine import ReadingRole
from pipelines.clinical.concerns import Concerns
from pipelines.clinical.lesion_history import Sighting
from pipelines.lesions.growth.compare import compare
from storage import runs
from storage.database import Database
from storage.spool import Spool
from storage.tables.cases import Case
from storage.tables.core import Event, Run, Study, now
from storage.tables.priors import Fetch, Review
from tests.support import cases as made_up
from tests.support import spooling
from tests.support.images import COLUMNS, ROWS, series
from tests.support.peers import wait_for

PACS = {"name": "pacs", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": 1}
LESIONS = {
    "cystic": lambda growth: made_up.cyst("precancerous", growth=growth),
    "solid": lambda _: made_up.solid(),
    "indeterminate": lambda _: made_up.indeterminate(),
}


def scan_of(uid, day, cyst_mm, count=12, kind="cystic", **tags):
    """Its pixels' value is the size of the cyst that `_finding` reports; 0 for none.

    Below 0, the cyst's edge is not seen. One pixel says if it is another `kind` of lesion.
    """
    pixels = np.full((ROWS, COLUMNS), cyst_mm, np.int16)
    pixels[1, 1] += list(LESIONS).index(kind)
    tags = {"StudyInstanceUID": uid, "SeriesInstanceUID": f"{uid}.1", "StudyDate": day} | tags
    images = series(range(0, 2 * count, 2), pixels=pixels, **tags)
    for number, image in enumerate(images):
        image.SOPInstanceUID = f"{image.SeriesInstanceUID}.{number}"
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
    return images


def _finding(kinds, scan, _others):
    pixels = scan.volume.read_slice(0)
    mm, kind = float(pixels[0, 0]), list(LESIONS)[int(pixels.max() - pixels.min())]
    if not mm or kind not in kinds:
        return made_up.findings(scan.volume.grid)
    mm, model = abs(mm), "" if mm > 0 else "another"
    sighting = Sighting(offset_mm=(9, 0, 4), long_axis_mm=mm, model=model, slice_step_mm=2)
    (growth,) = compare([sighting], scan.patient.history, kind)
    lesion = LESIONS[kind](growth)
    lesion.sighting, lesion.growth = sighting, growth
    return made_up.findings(scan.volume.grid, [lesion], long_axis_mm=mm)


class Clinic:
    def __init__(self, folder, peers=(PACS,), **settings):
        routing = {name: {"enabled": False} for name in ("subregion", "adpkd")}
        self.settings = Settings(data_dir=folder, peers=list(peers), routing=routing, **settings)
        self.spool, self.database = Spool(folder), Database(self.settings.connection_url)
        self.spool.prepare()
        self.database.upgrade()
        notes = partial(follow_notes, self.settings)
        self.intake = Intake(self.spool, self.database, 0, self.settings.priors, None, notes)
        self.fetcher = Fetcher(self.settings, self.spool, self.database, self.intake)
        self._analyst = AnalysisJob(
            self.settings, self.spool, self.database, made_up.IN_THIS_PROCESS
        )

    def send(self, *scans, sender="ORTHANC"):
        self.spool_images(*scans, sender=sender)
        return self.settle()

    def spool_images(self, *scans, sender="ORTHANC"):
        for image in (image for scan in scans for image in scan):
            image.file_meta.SendingApplicationEntityTitle = sender
            staged = self.spool.stage([])
            image.save_as(staged, enforce_file_format=True)
            uid = image.StudyInstanceUID
            spooling.put(self.spool, staged, self.spool.image_path(uid, image.SOPInstanceUID))
            self.intake.heard_from(uid, changed=True)

    def settle(self):
        """Until nothing is left that is due."""
        wait_for(lambda: not self.step())
        return self

    def step(self):
        self.fetcher.step()
        self.fetcher.threads.join()
        self.analyse()
        due = select(Fetch.id).where(Fetch.finished.is_(None), Fetch.due <= now())
        return self.all(select(Review)) or self.all(due)

    def analyse(self):
        self.intake.catch_up()
        for run_id in self.all(select(Run.id).filter_by(state="queued").order_by(Run.id)):
            with self.database.write() as session:
                held = runs.claim(session, run_id)
            pcn, pdac = partial(_finding, ["cystic"]), partial(_finding, ["solid", "indeterminate"])
            with made_up.pipelines_finding(pcn=pcn, pdac=pdac), made_up.undrawn():
                self._analyst.attempt(held)

    def all(self, query):
        with self.database.read() as session:
            return list(session.scalars(query))

    def study(self, uid):
        """What a test looks at; None if it is not in the log."""
        with self.database.read() as session:
            study, case = session.get(Study, uid), session.get(Case, uid)
            if study is None:
                return None
            details = [o.details for r in study.published[-1:] for o in r.outcomes]
            lesions = [each for d in details for each in Concerns(**d["concerns"]).lesions]
            growth = lesions[0].growth if lesions else None
            return SimpleNamespace(
                status=study.status,
                reason=study.reason,
                runs=len(study.runs),
                versions=[run.version for run in study.published],
                objects=sum(len(run.objects) for run in study.runs),
                case=case,
                growth=growth,
                rate=growth and growth.mm_per_year,
                events="\n".join(session.scalars(select(Event.message).filter_by(study_uid=uid))),
            )

    def read(self, uid, reader, words, role=ReadingRole.READING, label=made_up.CYST, **corrections):
        with self.database.write() as session, made_up.undrawn():
            version = session.get_one(Case, uid).version
            verdicts = {label: made_up.verdict(words, measurements=corrections)}
            record.record(session, self.settings, uid, version, reader, verdicts, "", role)
        return self.settle()

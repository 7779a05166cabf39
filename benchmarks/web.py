"""The pages' speed with 100,000 studies in the log, idle and while a study is being analysed.

    python benchmarks/web.py

The log is invented: a year of studies, each analysed and sent, a tenth of them with a cyst that was
read, 500 waiting, and 10,000 errors. The slices are those of a synthetic CT of 1,000 images of 512
x 512, through its gland, with their outlines. Its prior is another such CT, and the log has ten
more of that patient. Each time is the median of whole requests to a running node, audit included.
The PDF is that of the demo's study, which has a cyst, typeset here from the stored results.
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import pydicom
import yaml
from sqlalchemy import insert, select

from dicom_node.accounts import users
from dicom_node.config.loading import load_settings
from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.demo import pacs, phantom
from dicom_node.demo.study import synthetic_study
from dicom_node.reports.pdf import render_pdf
from dicom_node.results.assignment import Assignment
from dicom_node.results.study_result import FILE_NAME, StudyResult
from dicom_node.runtime.database import migrated_database
from dicom_node.series.convert import derived_uid, write_ct_series
from pipelines.geometry.volume import Array, Grid, Volume
from pipelines.progress import silent
from storage.database import Database
from storage.error_kinds import ErrorKind
from storage.folding import folded_name
from storage.spool import Spool
from storage.tables.accounts import Role
from storage.tables.cases import Case, CaseFinding
from storage.tables.core import (
    Base,
    Delivery,
    Event,
    Image,
    PipelineOutcome,
    ResultObject,
    Run,
    Study,
    now,
)

STUDIES, CORES, REPEATS, TARGET_MS = 100_000, 2, 7, 200
WAITING, SLICES, SLICE_TARGET_MS = 500, 1000, 50
LONG_STUDY, PRIOR_STUDY = derived_uid("long", "study"), derived_uid("prior", "study")
PATIENT, FURTHER_PRIORS = "SYNTHETIC", 10
FAMILIES = ("Abara", "Becker", "Costa", "Dubois", "Eriksen", "Fujita", "Müller", "O'Brien")
GIVEN = ("Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gita")
OLD_MONTH = "examined_since={:%Y-%m-%d}&examined_until={:%Y-%m-%d}".format(
    *(now() - timedelta(days=days) for days in (360, 330))
)

# A search that finds one old study or none must read the whole log, so those are the slowest.
SEARCHES = {
    "newest studies": "/studies",
    "a common name": "/studies?patient=costa",
    "an absent name": "/studies?patient=nobody",
    "the same, beyond ASCII": "/studies?patient=bjørn",
    "patient ID": "/studies?patient=P0000007",
    "accession": "/studies?accession=A0000007",
    "a rare status": "/studies?status=held",
    "an unknown sender": "/studies?sender=OTHER",
    "a common pipeline": "/studies?pipeline=subregion",
    "a rare pipeline": "/studies?pipeline=adpkd",
    "name, pipeline and dates": "/studies?patient=nobody&pipeline=subregion&since=2000-01-01",
    "a common lane": "/studies?lane=no+lesion",
    "a rare lane": "/studies?lane=solid",
    "a common finding": "/studies?finding=any",
    "a rare finding": "/studies?finding=solid",
    "a lane and a finding, apart": "/studies?lane=no+lesion&finding=cyst",
    "examined long ago": "/studies?examined_since=2000-01-01&examined_until=2000-12-31",
    "findings in an old month": f"/api/v1/studies?finding=any&{OLD_MONTH}",
    "newest findings": "/findings",
    "the list of an old month": f"/findings?finding=cyst&{OLD_MONTH}",
    "no findings, by lane": "/findings?lane=no+lesion",
    "no findings, by name": "/api/v1/findings?patient=nobody",
    "errors, grouped": "/errors",
    "the thousandth page": "/studies?offset=50000",
    "the API, by name": "/api/v1/studies?patient=nobody",
    "the worklist": "/worklist",
    "its refresh": "/worklist/rows",
    "all cases, a common name": "/worklist?show=all&search=costa",
    "all cases, an absent name": "/worklist?show=all&search=bjørn",
    "closed cases, by accession": "/worklist?show=closed&search=A0000010",
    "routine cases of one lane": "/worklist?show=routine&lane=solid",
}
OTHERS = {  # with no target
    "one study": "/studies/1.2.7",
    "one case": f"/cases/{LONG_STUDY}",
    "overview": "/console",
    "trends, 30 days": "/trends",
    "metrics": "/metrics",
}


Rows = Iterator[tuple[type[Base], Any]]


def study_rows(number: int, count: int, chance: random.Random) -> Rows:
    uid, at = f"1.2.{number}", now() - timedelta(days=365 * (1 - number / count), hours=1)
    done = at + timedelta(seconds=10 + chance.expovariate(1 / 20))
    name = f"{chance.choice(FAMILIES)}^{chance.choice(GIVEN)}"
    study = {"patient_name": name, "patient_id": f"P{number:07}", "accession": f"A{number:07}"}
    study |= {"description": "CT abdomen", "study_date": f"{at:%Y%m%d}", "sender": pacs.AE_TITLE}
    study["search_name"] = folded_name(name)
    times = {"first_received": at, "last_received": at}
    yield Study, {"uid": uid, "status": "sent", "images": 240} | study | times
    run = {"state": "published", "version": 1, "queued": at, "started": at, "finished": done}
    yield Run, {"id": number, "study_uid": uid} | run
    answer = {"status": "assessed", "reason": ""}
    details = answer | {"summary": "Invented. " * 30, "notes": [], "models": []}
    for pipeline in ("subregion", "pdac"):
        yield PipelineOutcome, {"run_id": number, "pipeline": pipeline, "details": details} | answer
    uids = dict.fromkeys(("class_uid", "series_uid", "instance_uid"), uid)
    report = {"pipeline": "summary", "kind": "sr", "file": "summary-sr.dcm"}
    yield ResultObject, {"id": number, "run_id": number} | report | uids
    sent = {"peer": "pacs", "state": "sent", "attempts": 1, "sent": done}
    yield Delivery, {"object_id": number} | sent
    readers = chance.choice((1, 2)) if number % 10 == 0 else 0
    case = {"version": 1, "since_version": 1, "findings_hash": "", "urgent": False, "opened": done}
    case |= {"assignment": Assignment().model_dump(mode="json")}
    case["lane"] = "non-mucinous" if readers else "no lesion"
    case |= {"state": "closed" if readers else "routine", "closed": done if readers else None}
    case |= {"ai_model": f"invented {number * 24 // count // 23}", "readings_needed": readers}
    case |= {"ai_agreed": chance.random() < 0.85, "readings_used": readers}
    if readers and number > count - 10 * WAITING:
        case |= {"state": "open", "closed": None, "readings_used": 0, "urgent": readers == 2}
    yield Case, {"study_uid": uid, "readings_saved": readers % 2} | case
    if readers:
        cyst = {
            "label": "Cystic lesion 1",
            "kind": "cystic",
            "ai_diagnosis": "SCN",
            "ai_size_mm": 15,
        }
        signed = {"final_diagnosis": "SCN" if case["closed"] else None}
        yield CaseFinding, {"study_uid": uid} | cyst | signed
    if number % 10 == 5:
        error = {"is_error": True, "kind": chance.choice(list(ErrorKind)), "message": "Invented."}
        yield Event, {"study_uid": uid, "at": at} | error


def fill(
    database: Database, count: int, rows_of: Callable[[int, int, random.Random], Rows] = study_rows
) -> None:
    chance = random.Random(0)
    with database.write() as session:
        for first in range(1, count + 1, 5000):
            tables = defaultdict(list)
            for number in range(first, min(first + 5000, count + 1)):
                for table, row in rows_of(number, count, chance):
                    tables[table].append(row)
            for table, rows in tables.items():
                session.connection().execute(insert(table), rows)


@contextmanager
def running_node(folder: Path) -> Iterator[tuple[Settings, int]]:
    """With its process's ID."""
    with pacs.listening(folder / "pacs") as port:
        config = {
            "node": {"port": pacs.free_port(), "quiet_seconds": 1},
            "web": {"port": pacs.free_port()},
            "peers": [{"name": "pacs", "ae_title": pacs.AE_TITLE, "host": pacs.HOST, "port": port}],
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        command = [sys.executable, "-m", "dicom_node", "serve"]
        with (
            (folder / "node.log").open("wb") as log,
            subprocess.Popen(command, cwd=folder, stderr=log) as process,
        ):
            try:
                wait_until(lambda: "models ready" in (folder / "node.log").read_text())
                yield load_settings(folder / "config.yaml"), process.pid
            finally:
                process.terminate()


def wait_until(reached: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not reached():
        if time.monotonic() > deadline:
            sys.exit("timed out waiting for the node")
        time.sleep(0.1)


def milliseconds(browser: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    browser.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def send(settings: Settings, files: list[Path]) -> None:
    node = Peer(name="node", ae_title="PANCREAS", host=pacs.HOST, port=settings.node.port)
    pacs.send(files, node, silent)


def long_study(folder: Path, seed: str, study_date: str) -> list[Path]:
    """The synthetic abdomen on a finer grid; its outermost voxels are repeated."""
    hu, coarse, _ = phantom.abdomen()
    origin, steps_mm = np.array([-184, -184, -200]), np.array([0.72, 0.72, 0.4])
    grid = Grid.regular((SLICES, 512, 512), origin, np.diag(steps_mm)[::-1])

    def nearest(axis: int, count: int) -> Array:
        mm = origin[axis] + steps_mm[axis] * np.arange(count) - coarse.origins[0, axis]
        index = np.rint(mm / coarse.spacing_mm[2 - axis])
        return np.asarray(index.clip(0, hu.shape[2 - axis] - 1), int)

    slices, in_plane = nearest(2, SLICES), np.ix_(nearest(1, 512), nearest(0, 512))
    volume = Volume(grid, lambda index: hu[slices[index]][in_plane])
    return write_ct_series(volume, folder, seed, PATIENT, "Synthetic abdomen", StudyDate=study_date)


def further_prior_rows(number: int, _count: int, _chance: random.Random) -> Rows:
    """Only in the log, where each request for a prior checks whose images they are."""
    uid, patient = f"1.3.{number}", {"patient_id": PATIENT, "patient_name": f"{PATIENT}^"}
    study = {"uid": uid, "status": "prior", "is_prior": True, "study_date": f"{2010 + number}0101"}
    yield Study, study | patient | {"images": SLICES}
    image = {"study_uid": uid, "series_uid": uid, "sender": pacs.AE_TITLE} | patient
    image |= {"issuer": "", "birth_date": ""}
    for index in range(SLICES):
        yield Image, {"uid": f"{uid}.{index}", "size": 0, "modified_ns": 1} | image


def open_images(
    browser: httpx.Client, listed: str, seed: str
) -> tuple[dict[str, Iterator[str]], str]:
    """For each plane, one slice after another through the gland; and what the first ones took."""
    series = f"{listed}/{derived_uid(seed, 'series')}"
    first_ms = [milliseconds(browser, f"{path}?version=1") for path in (listed, series)]
    described = browser.get(f"{series}?version=1").json()
    (stack,) = described["stacks"]
    if not stack["outlines"]:
        sys.exit("the node outlined nothing in the long study")
    centre = stack["outlines"][len(stack["outlines"]) // 2]["centre"]
    paths: dict[str, Iterator[str]] = {}
    for plane, view in stack["views"].items():
        apart_mm = (np.array(view["origins"]) - centre) @ view["normal"]
        near = np.flatnonzero(np.abs(apart_mm) < 8)
        each = [f"{series}/0/{plane}/{n}?version=1&stamp={described['stamp']}" for n in near]
        paths[f"next {plane} slice"] = itertools.cycle(each)
        first_ms.append(milliseconds(browser, each[-1]))
    opening_s, (coronal_s, sagittal_s) = sum(first_ms[:3]) / 1000, np.divide(first_ms[3:], 1000)
    reformats = f"first coronal one {coronal_s:.1f} s, first sagittal one {sagittal_s:.1f} s"
    return paths, f"first slice {opening_s:.1f} s, {reformats}"


def pdf_milliseconds(database: Database, spool: Spool, image: Path) -> list[float]:
    """Of the study that has this image, with all its key images but the summary's."""
    header = pydicom.dcmread(image, stop_before_pixels=True)
    with database.read() as session:
        run = session.get_one(Study, header.StudyInstanceUID).published[-1]
    folder = spool.result_folder(run.study_uid, run.id, run.attempt)
    result = StudyResult.model_validate_json((folder / FILE_NAME).read_bytes())
    _, *files = (folder / saved.file for saved in result.objects if saved.kind == "key_image")
    pictures = [pydicom.dcmread(file).pixel_array for file in files]
    typeset = partial(render_pdf, result.summary, pictures, header)
    return [1000 * seconds for seconds in timeit.repeat(typeset, number=1, repeat=REPEATS)]


def web_peak_mb(node_pid: int) -> float:
    for task in Path(f"/proc/{node_pid}/task").glob("*/children"):
        for child in (Path("/proc", pid) for pid in task.read_text().split()):
            if "dicom_node.web" in (child / "cmdline").read_text():
                return int((child / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    sys.exit("the web process has ended")


def main() -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    for name in [name for name in os.environ if name.startswith("PANCREAS_")]:
        del os.environ[name]  # they could name a site's own database
    with (
        tempfile.TemporaryDirectory() as temporary,
        migrated_database(Settings(data_dir=Path(temporary, "data"))) as database,
    ):

        def is_analysing() -> bool:
            with database.read() as session:
                return bool(session.scalar(select(Run.id).filter_by(state="running")))

        def is_done(uid: str) -> bool:
            with database.read() as session:
                return session.scalar(select(Study.status).filter_by(uid=uid)) == "sent"

        fill(database, STUDIES)
        password = users.make_logins(database, {"both": Role.SENIOR})["both"]
        with database.write() as session:
            (user,) = users.everyone(session)
            user.roles = [Role.SENIOR, Role.ADMINISTRATOR]
        with (
            running_node(Path(temporary)) as (settings, node_pid),
            httpx.Client(base_url=settings.web.address, trust_env=False, timeout=120) as browser,
        ):
            browser.post("/login", data={"name": "both", "password": password})
            for seed, study_date in ("prior", "20250101"), ("long", "20260101"):
                send(settings, long_study(Path(temporary, seed), seed, study_date))
                wait_until(partial(is_done, derived_uid(seed, "study")))
            fill(database, FURTHER_PRIORS, further_prior_rows)
            case = f"/cases/{LONG_STUDY}"
            slices, opening = open_images(browser, f"{case}/series", "long")
            beside, comparing = open_images(browser, f"{case}/priors/{PRIOR_STUDY}/series", "prior")
            slices |= {f"prior: {name}": path for name, path in beside.items()}
            paths = {name: itertools.repeat(path) for name, path in (SEARCHES | OTHERS).items()}
            timed = paths | slices
            idle = {
                name: median(milliseconds(browser, next(path)) for _ in range(REPEATS))
                for name, path in timed.items()
            }
            send(settings, demo := synthetic_study(Path(temporary, "study")))
            wait_until(is_analysing)
            times = defaultdict(list)
            while is_analysing():
                for name, path in timed.items():
                    times[name].append(milliseconds(browser, next(path)))
            busy = {name: median(each) for name, each in times.items()}
            peak_mb = web_peak_mb(node_pid)
            pdf_ms = pdf_milliseconds(database, Spool(settings.data_dir), demo[0])

    print(f"{'ms':28}{'idle':>8}{'analysing':>12}")
    for name in timed:
        print(f"{name:28}{idle[name]:8.0f}{busy[name]:12.0f}")
    print(f"{SLICES:,} slices: {opening}; the web process took at most {peak_mb:.0f} MB")
    print(f"a prior beside it: {comparing}")
    print(f"the PDF: {median(pdf_ms):.0f} ms, and {pdf_ms[0]:.0f} ms for a process's first")
    missed = False
    for what, names, target_ms in (
        ("the next slice", slices, SLICE_TARGET_MS),
        (f"the slowest list or search of {STUDIES:,} studies", SEARCHES, TARGET_MS),
    ):
        idle_ms, busy_ms = (max(each[name] for name in names) for each in (idle, busy))
        print(
            f"{what}: {idle_ms:.0f} ms, and {busy_ms:.0f} ms during an analysis "
            f"(target: {target_ms} ms)"
        )
        missed |= max(idle_ms, busy_ms) > target_ms
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

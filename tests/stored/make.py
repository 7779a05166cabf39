"""Have a release store a site's data, and record what it says of them.

    python tests/stored/make.py CHECKOUT tests/stored/RELEASE

The second folder holds the site's config.yaml, and gets site.tar.xz. Run this once for a release,
and never again: the data are evidence only as long as that release wrote them.
"""

# ruff: noqa: E402, I001  (the imports are the release's)

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

RELEASE, OUT = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path.insert(0, str(RELEASE))
os.environ |= {"PYTHONPATH": str(RELEASE), "SUDO_USER": "admin"}

import httpx
import numpy as np
import yaml
from torch import nn

from benchmarks.postgres import Postgres
from dicom_node.demo import phantom
from dicom_node.demo.pacs import free_port
from dicom_node.series.convert import write_ct_series
from dicom_node.settings import load_settings
from pipelines import nifti
from pipelines.inference.device import CPU
from pipelines.inference.plan import Detection, UNetShape
from pipelines.models.folder import OUTLINER, Plans
from pipelines.models.weights import save_model
from pipelines.pdac.sizes import SIZES
from pipelines.pdac.train import Workshop, train_cascade
from pipelines.progress import silent
from pipelines.training.cases import Recipe, ScanEntry, cases_of
from pipelines.training.samples import read_sample
from pipelines.volume import Volume
from tests.support.peers import Orthanc, call, storescu, wait_for
from tests.support.site import PASSWORD, Browser

# The log names its host and the user's number, so the release runs under neutral ones.
COMMAND = ["unshare", "-Uru", "sh", "-c", 'hostname node && exec "$@"', "-"]
COMMAND += [sys.executable, "-m", "dicom_node"]
USERS = {
    "admin": ("Admin One", "administrator"),
    "reader1": ("Reader One", "radiologist"),
    "reader2": ("Reader Two", "radiologist"),
}
STUDIES = {  # UID, lesion, patient, date, description
    "signed": ("2.25.1", "cyst", "ONE", "20250114", "Pancreas volumetry"),
    "open": ("2.25.2", "cyst", "TWO", "20250203", "Abdomen"),
    "undelivered": ("2.25.3", "mass", "THREE", "20250311", "Abdomen"),
    "sending": ("2.25.4", "mass", "FOUR", "20250422", "Abdomen"),
    "queued": ("2.25.5", "cyst", "TWO", "20260209", "Abdomen"),
}
UIDS = {name: study[0] for name, study in STUDIES.items()}


def write_scans():
    """Cut close, and in steps of 16 HU, to compress well."""
    hu, grid, gland = phantom.abdomen()
    points = np.stack([grid.slice_points(index) for index in range(grid.shape[0])])
    mass = gland & (np.linalg.norm((points - (-27, -29, -26)) / (12, 11, 13), axis=-1) < 1)
    scans = {"mass": hu - 50 * mass, "cyst": phantom.phases_with_cyst()["portal"][0]}
    box = np.s_[12:60, 40:170, 100:271]
    scans = {name: (scan[box] // 16 * 16 + 8).astype(np.int16) for name, scan in scans.items()}
    for name, (uid, lesion, patient, day, description) in STUDIES.items():
        tags = {"StudyInstanceUID": uid, "StudyDate": day, "StudyDescription": description}
        tags |= {"PatientName": f"Phantom^{patient.title()}", "AccessionNumber": f"A{day}"}
        tags |= {"PatientBirthDate": "19570301", "PatientSex": "F"}
        volume = Volume.of(scans[lesion], grid.crop(box))
        write_ct_series(volume, Path(name), name, patient, "portal", **tags)
    head = np.s_[20:44, 66:114, 116:172]
    labels = gland.astype(np.uint8) + mass
    nifti.write_array((hu - 50 * mass)[head].astype(np.int16), grid.crop(head), Path("head.nii.gz"))
    nifti.write_array(labels[head], grid.crop(head), Path("labels.nii.gz"))


def train_model():
    """As `train pdac` trains each network, but narrow: the command's smallest takes 7 MB."""
    stage = SIZES["cpu"].student[0].lasting(150)
    changes = {"network": UNetShape.plain((8, 16), (1, 2)), "tile": (16, 24, 32)}
    changes["detection"] = Detection(margin_mm=9, outline_at=0.2, least_confidence=0.35)
    stage = replace(stage, plan=stage.plan.model_copy(update=changes), batches=((2, (16, 24, 24)),))
    names = {"pancreas": 1, "tumour": 2}
    scan = ScanEntry(image="head.nii.gz", labels="labels.nii.gz", label_names=names)
    recipe = Recipe(name="site-pdac", data="simulated", phases=["portal"], scans=[scan])
    samples = [read_sample(case, 8, None, None) for case in cases_of(recipe, Path(), Path())]
    trained = train_cascade("student", [stage], samples, Workshop(Path(), CPU, 0, silent))
    networks, plans = nn.ModuleDict({OUTLINER: trained.networks[0]}), {OUTLINER: trained.plan}
    save_model(Path("model"), "pdac", networks, Plans(plans), recipe, "150 steps on a phantom.")


class Site:
    def __init__(self, folder, database_url):
        self.folder, self.pacs = folder, Orthanc(Path(f"{folder.name}-pacs").resolve())
        config = yaml.safe_load((OUT / "config.yaml").read_text())
        config["database_url"], config["web"]["port"] = database_url, free_port()
        config["node"]["port"], config["peers"][0]["port"] = self.pacs.node_port, self.pacs.port
        config["data_dir"], self.config = str(folder / "data"), Path(f"{folder.name}.yaml")
        self.config.write_text(yaml.safe_dump(config))
        self.url = load_settings(self.config).web.address

    def cli(self, *arguments):
        command = [*COMMAND, *arguments, "--config", self.config]
        return subprocess.check_output(command, input=PASSWORD, text=True)

    @contextmanager
    def serving(self, **settings):
        environment = os.environ | {f"PANCREAS_{k.upper()}": v for k, v in settings.items()}
        node = subprocess.Popen([*COMMAND, "serve", "--config", self.config], env=environment)
        try:
            wait_for(self._is_up)
            self.browsers = {name: Browser(self.url, timeout=60) for name in USERS}
            for name, browser in self.browsers.items():
                browser.sign_in(name)
            yield
        finally:
            node.terminate()
            node.wait()

    def _is_up(self):
        with Browser(self.url) as browser:
            try:
                return browser.get("/healthz").is_success
            except httpx.TransportError:
                return False

    def ask(self, user, path):
        return self.browsers[user].get(f"/api/v1/{path}").json()

    def send(self, name, status):
        storescu(self.pacs.node_port, sorted(Path(name).iterdir()))
        self.reaches(name, status)

    def reaches(self, name, status):
        def has_reached():
            time.sleep(1)  # each question is a row of the audit trail
            return self.ask("admin", f"studies/{UIDS[name]}").get("status") == status

        wait_for(has_reached)

    def read(self, name, reader, verdict, *more):
        self.cli("cases", "read", UIDS[name], "--reader", reader, "--verdict", verdict, *more)

    def fill(self, not_analysing):
        for name, (full_name, role) in USERS.items():
            self.cli(
                "users", "add", name, "--role", role, "--full-name", full_name, "--password-stdin"
            )
        self.cli("models", "add", "model")
        self.cli("models", "use", "site-pdac")
        self.cli("models", "use", "bundled", "--role", "pdac")
        self.pacs.start()
        with self.serving(results__retry_days="0.00001"):
            try:
                self.send("signed", "sent")
                self.send("open", "sent")
                self.read("signed", "reader1", "IPMN precancerous", "--set", "long_axis_mm=23")
                self.read("signed", "reader2", "IPMN precancerous", "--comment", "Größe stabil")
                self.read("open", "reader1", "SCN", "--comment", "Lobulated")
                self.reaches("signed", "sent")
            finally:
                self.pacs.stop()
            self.send("undelivered", "undelivered")
        with self.serving():
            self.send("sending", "sending")
        with self.serving(**not_analysing):
            self.send("queued", "queued")
            time.sleep(3)  # the job follows the log's row
            audit = self.ask("admin", "audit?limit=1000")["rows"]
            recorded = {
                "password": PASSWORD,
                "uids": UIDS,
                "users": {name: self.ask(name, "me") for name in USERS},
                "cases": {
                    name: self.ask("reader1", f"cases/{uid}")
                    for name, uid in UIDS.items()
                    if name != "queued"
                },
                "audit": audit,
            }
        # Once the node has stopped, since it counts each attempt to send.
        recorded["studies"] = {
            name: json.loads(self.cli("log", "--json", "--study", uid))[0]
            for name, uid in UIDS.items()
        }
        self.cli("backup", self.folder / "backup")
        (self.folder / "recorded.json").write_text(json.dumps(recorded, indent=1))


def make():
    write_scans()
    train_model()
    # On SQLite the job has left the queue, and waits for a GPU that is not there.
    site = Site(Path("site/sqlite"), None)
    site.fill({"analysis__device": "cuda:99"})
    site.cli("models", "check", "site-pdac", "head.nii.gz", "--whole", "--out", "check")
    Path("head.nii.gz").rename("site/head.nii.gz")
    Path("check/labels.nii.gz").rename("site/head-labels.nii.gz")
    settings = load_settings(OUT / "config.yaml").model_dump_json(exclude={"data_dir"}, indent=1)
    Path("site/settings.json").write_text(settings)
    # On PostgreSQL it is still in the queue, for want of a worker.
    server = Postgres()
    try:
        server.control("start")
        url = server.new_database()
        Site(Path("site/postgresql"), url).fill({"analysis__on_serve": "false"})
        options = ("--no-owner", "--inserts", "--file", "site/postgresql/dump.sql")
        call("pg_dump", *options, url.replace("+psycopg", ""))
    finally:
        server.remove()


def pack():
    """The log holds times to the nanosecond, which tar's POSIX format keeps."""
    # Files that are alike must lie together for xz to notice.
    paths = sorted(Path("site").rglob("*"), key=lambda p: (p.is_dir(), p.stat().st_size, p.name))
    options = ["--format=posix", "--pax-option=delete=atime,delete=ctime", "--no-recursion"]
    options += ["--owner=0", "--group=0", "--numeric-owner", "-I", "xz -T1 --lzma2=dict=128MiB"]
    names = "\n".join(str(path.relative_to("site")) for path in paths)
    command = ["tar", *options, "-cf", OUT / "site.tar.xz", "-C", "site", "-T", "-"]
    subprocess.run(command, input=names, text=True, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        make()
        pack()

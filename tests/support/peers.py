"""Real DICOM programs, all on loopback."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pydicom
import pytest

from dicom_node.demo.pacs import free_port
from dicom_node.results.compression import open_uncompressed

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def program(name):
    """pynetdicom installs a `storescu` of its own, so the environment's folder comes last."""
    ours = str(Path(sys.executable).parent)
    folders = [folder for folder in os.get_exec_path() if folder != ours]
    folders += ["/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if name not in ("storescu", "storescp", "echoscu"):
        folders.append(ours)
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(
        f"{name} (`sudo make peers`)"
    )


def call(name, *arguments, check=True):
    command = [program(name), *map(str, arguments)]
    environment = os.environ | {"TCP_NODELAY": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=300, env=environment
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def storescu(port, files, *options, ae_title="ORTHANC", check=True):
    return call(
        "storescu",
        "-aet",
        ae_title,
        "-aec",
        "PANCREAS",
        *options,
        "127.0.0.1",
        port,
        *files,
        check=check,
    )


def dciodvfy_errors(path):
    """Of the object as it is sent, since dciodvfy cannot read a deflated one."""
    with open_uncompressed(Path(path)) as file, tempfile.NamedTemporaryFile() as plain:
        Path(plain.name).write_bytes(file.read())
        report = call("dciodvfy", plain.name, check=False)
    assert report.stderr, "dciodvfy names the kind of object, at least"
    return [line for line in report.stderr.splitlines() if line.startswith("Error")]


def wait_for(condition, seconds=180):
    deadline, before = time.monotonic() + seconds, time.thread_time()
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        # Asking must not take the processor from what is being waited for.
        time.sleep(min(0.02 + 20 * (time.thread_time() - before), 0.3))
        before = time.thread_time()
    return value


class Orthanc:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        self.port, self.http_port, self.node_port = free_port(), free_port(), free_port()

    def as_peer(self):
        return {"name": "pacs", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": self.port}

    def start(self, **more):
        self.folder.mkdir(exist_ok=True)
        config = {
            "StorageDirectory": str(self.folder),
            "IndexDirectory": str(self.folder),
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "DicomAet": "ORTHANC",
            "DicomPort": self.port,
            "OverwriteInstances": True,
            "DicomModalities": {"pancreas": ["PANCREAS", "127.0.0.1", self.node_port]},
            "Plugins": [str(p) for p in Path("/usr/share/orthanc/plugins").glob("*DicomWeb.so")],
        }
        (self.folder / "config.json").write_text(json.dumps(config | more))
        with (self.folder / "output").open("ab") as output:
            command = [program("Orthanc"), self.folder / "config.json"]
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | {"TCP_NODELAY": "1"}
            )
        wait_for(self._is_up, 30)

    def _is_up(self):
        try:
            return self.ask("/system")
        except OSError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def fetch(self, path, body=None):
        with _DIRECT.open(f"http://127.0.0.1:{self.http_port}{path}", body, timeout=300) as answer:
            return answer.read()

    def ask(self, path, body=None):
        return json.loads(self.fetch(path, body))

    def upload(self, files):
        for path in files:
            self.ask("/instances", path.read_bytes())

    def forward(self):
        """Send all that Orthanc holds to the node, as an auto-routing rule would."""
        answer = self.ask("/modalities/pancreas/store", json.dumps(self.ask("/studies")).encode())
        assert answer["FailedInstancesCount"] == 0
        return answer["InstancesCount"]

    def results(self):
        """Everything but the source images, in order of series and instance number."""
        datasets = [
            pydicom.dcmread(io.BytesIO(self.fetch(f"/instances/{instance}/file")))
            for series in self.ask("/series?expand")
            if series["MainDicomTags"]["Modality"] not in ("CT", "MR")
            for instance in series["Instances"]
        ]
        return sorted(datasets, key=lambda dataset: (dataset.SeriesNumber, dataset.InstanceNumber))

"""The OHIF viewer in Chromium, reading from an Orthanc of its own, all on loopback.

A test module imports the `ohif` fixture. OHIF_DIR names another unpacked version of the viewer.
"""

import json
import os
import shutil
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.support.peers import Orthanc, missing

DEFAULT_DIR = Path(__file__).parents[2] / ".venv" / "ohif-3.13.2"
PATIENCE_S = 120
FLAGS = [
    "--use-angle=swiftshader",  # WebGL without a GPU
    "--enable-unsafe-swiftshader",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": False,
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": {
                "qidoRoot": "/dicom-web",
                "wadoRoot": "/dicom-web",
                "imageRendering": "wadors",
                "thumbnailRendering": "wadors",
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
                "bulkDataURI": {"enabled": True},
            },
        }
    ],
}
SCRIPTS = {
    "/app-config.js": f"window.config = {json.dumps(CONFIG)};",
    "/init-service-worker.js": "",  # OHIF's own loads a library from the internet
}


class Graphic(NamedTuple):
    """What OHIF has drawn for one measurement group."""

    tracking_id: str
    source: tuple[str, int]  # the image's SOP instance UID and frame number
    points: np.ndarray  # patient coordinates, in mm: one row for a point, two for a line
    label: list[str]  # the lines of text beside it


class Viewer:
    """Each method opens a result as a reader does, by a double click in the series list.

    A result is a pydicom dataset of something uploaded, with a series number of its own.
    """

    def __init__(self, page, orthanc):
        self.page, self.orthanc = page, orthanc
        self._study_uid, self._errors = None, []
        page.on("pageerror", self._note_error)

    def upload(self, files):
        self.orthanc.upload(files)
        self._study_uid = None  # an open page would not list the new series

    def labels(self, seg):
        """The pixels that OHIF holds for a SEG, in the form of `stored_labels`."""
        self._open(seg)
        rows = json.loads(self._wait_for("labels", seg.SeriesInstanceUID))
        return {(uid, frame, segment): pixels for uid, frame, segment, pixels in rows}

    def text(self, report):
        """The text shown for an SR that is no measurement report."""
        self._open(report)
        return self._wait_for("text", report.SeriesInstanceUID)

    def graphics(self, report):
        """What is drawn for a measurement report's groups, in their order.

        OHIF shows the series of the first group alone, so groups on any other are left out.
        """
        self._open(report)
        uid = report.SeriesInstanceUID
        drawn = [
            self._wait_for("graphic", [uid, number])
            for number in self._wait_for("reachableGroups", uid)
        ]
        return [
            Graphic(d["tracking_id"], tuple(d["source"]), np.array(d["points"]), d["label"])
            for d in drawn
        ]

    def first_image(self, image):
        """The SOP instance UID of the image at which this image's series opens."""
        self._open(image)
        return self._wait_for("image", image.SeriesInstanceUID)[0]

    def screenshot(self, path):
        self.page.screenshot(path=path)

    def _note_error(self, error):
        # OHIF throws this, to no effect, when a series is replaced while its images still load.
        if "viewport has been destroyed" not in error.message:
            self._errors.append(error.stack or error.message)

    def _open(self, result):
        if self._errors or result.StudyInstanceUID != self._study_uid:
            self.page.goto(f"/viewer?StudyInstanceUIDs={result.StudyInstanceUID}")
            self._errors.clear()
            self._wait_for("started")
            self._study_uid = result.StudyInstanceUID
        self.page.locator(f'[data-series="{result.SeriesNumber}"]').first.dblclick()

    def _wait_for(self, probe, argument=None):
        """Asks a function of ohif.js until it answers. An error in OHIF ends the wait at once."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            answer = self.page.evaluate(f"argument => probe.{probe}(argument)", argument)
            assert not self._errors, f"OHIF failed: {self._errors[0]}"
            if answer:
                return answer
            if time.monotonic() > deadline:
                self._study_uid = None
                raise AssertionError(f"OHIF never got as far as {probe}({argument})")
            self.page.wait_for_timeout(100)


def stored_labels(seg):
    """A SEG's pixels as flat indices, by source SOP instance UID, frame and segment number."""
    labels, shared = {}, seg.SharedFunctionalGroupsSequence[0]
    frames = seg.pixel_array.reshape(seg.NumberOfFrames, -1)
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        if pixels.any():
            source = groups.DerivationImageSequence[0].SourceImageSequence[0]
            (segment,) = (
                groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
            )
            image = (
                str(source.ReferencedSOPInstanceUID),
                int(source.get("ReferencedFrameNumber", 1)),
            )
            labels[*image, segment.ReferencedSegmentNumber] = np.flatnonzero(pixels).tolist()
    return labels


class _Handler(SimpleHTTPRequestHandler):
    """OHIF's files, and Orthanc's DICOMweb under the same origin, since Orthanc has no CORS."""

    def __init__(self, *arguments, orthanc, directory):
        self.orthanc = orthanc
        super().__init__(*arguments, directory=directory)

    def do_GET(self):
        path = urlsplit(self.path).path
        if path.startswith("/dicom-web/"):
            with closing(HTTPConnection("127.0.0.1", self.orthanc.http_port)) as connection:
                # Orthanc writes the Host into the addresses of bulk data.
                headers = {name: self.headers[name] for name in ("Host", "Accept")}
                connection.request("GET", self.path, headers=headers)
                answer = connection.getresponse()
                self._send(answer.status, answer.getheader("Content-Type", ""), answer.read())
        elif path in SCRIPTS:
            self._send(200, "text/javascript", SCRIPTS[path].encode())
        else:
            self.path = "/index.html" if path == "/viewer" else path
            super().do_GET()

    def _send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def end_headers(self):
        policy = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"
        self.send_header("Content-Security-Policy", policy)
        super().end_headers()

    def handle(self):
        with suppress(ConnectionError):  # the browser drops its requests when it leaves a study
            super().handle()

    def log_message(self, *arguments):
        pass


@contextmanager
def open_viewer(folder):
    """`folder` takes Orthanc's files."""
    directory = Path(os.environ.get("OHIF_DIR") or DEFAULT_DIR)
    if not (directory / "index.html").is_file():
        missing(f"OHIF in {directory} (`make ohif`)")
    chromium = shutil.which("chromium") or missing("chromium on PATH (`sudo make peers`)")
    with ExitStack() as stack:
        orthanc = Orthanc(folder)
        orthanc.start()
        stack.callback(orthanc.stop)
        if "dicom-web" not in orthanc.ask("/plugins"):
            missing("Orthanc's DICOMweb plug-in (`sudo make peers`)")
        handler = partial(_Handler, orthanc=orthanc, directory=directory)
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        playwright = stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = stack.enter_context(browser).new_page(
            base_url=f"http://127.0.0.1:{server.server_port}",
            viewport={"width": 1400, "height": 900},
            service_workers="block",
        )
        page.set_default_timeout(1000 * PATIENCE_S)
        page.add_init_script(path=Path(__file__).with_suffix(".js"))
        yield Viewer(page, orthanc)


@pytest.fixture(scope="module")
def ohif(tmp_path_factory):
    with open_viewer(tmp_path_factory.mktemp("ohif")) as viewer:
        yield viewer

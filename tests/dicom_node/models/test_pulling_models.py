"""`models pull`, from a server on loopback with archives laid out as the publishers' are."""

import hashlib
import http.server
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from dicom_node.demo.pacs import free_port
from dicom_node.models import download
from pipelines.errors import InputError
from pipelines.models.folder import peek_card
from pipelines.models.published import PUBLISHED
from tests.dicom_node.models.test_adding_models import BUNDLED_IDS, analysed, installed, outliner
from tests.support.commands import invoke
from tests.support.nnunet_folders import edit_json, write_folder, zipped
from tests.support.running import cli

ORGANS = ["spleen", "kidney_right", "kidney_left", "gallbladder", "liver", "stomach", "pancreas"]
FIRST = dict(enumerate([*ORGANS, "adrenal_gland_right", "adrenal_gland_left"], 1))
PORTAL = "portal_vein_and_splenic_vein"
MR = FIRST | {14: "duodenum", 23: "aorta", 25: PORTAL}
PDAC = ["tumor", "veins", "arteries", "pancreas", "pancreatic duct", "common bile duct"]
# By dataset: the trainer, the number of classes, and the names that matter.
LAYOUTS = {
    "291": ("nnUNetTrainerNoMirroring", 25, FIRST | {19: "duodenum"}),
    "293": ("nnUNetTrainerNoMirroring", 19, {2: "aorta", 14: PORTAL}),
    "298": ("nnUNetTrainer_4000epochs_NoMirroring", 118, FIRST),
    "850": ("nnUNetTrainer_2000epochs_NoMirroring", 30, MR),
    "852": ("nnUNetTrainer_2000epochs_NoMirroring", 51, MR),
    "103": ("nnUNetTrainer", 2, {1: "pancreas"}),
    "104": ("nnUNetTrainer_Loss_CE_checkpoints", 7, dict(enumerate(PDAC, 1))),
}
SOURCES = {"background": 0, "pancreas": 1, "veins": 2, PORTAL: 2, "arteries": 3, "aorta": 3}


def _as_mr(plans):
    plans["configurations"]["3d_fullres"]["normalization_schemes"] = ["ZScoreNormalization"]


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    for model in PUBLISHED.values():
        for network, archive in model.archives.items():
            dataset = root / archive.file_name.removesuffix(".zip")
            trainer, count, known = LAYOUTS[dataset.name[7:10]]
            names = ["background", *(known.get(n, f"class_{n}") for n in range(1, count))]
            is_panorama = "PANORAMA" in dataset.name
            folder = write_folder(
                dataset / f"{trainer}__nnUNetPlans__3d_fullres",
                "locator" if network == "locator" else "outliner",
                {name: number for number, name in enumerate(names)},
                [SOURCES.get(name) for name in names],
                range(5 if is_panorama else 1),
                "checkpoint_best_panorama.pth" if "CE" in trainer else "checkpoint_final.pth",
                ras=not is_panorama,
            )
            if "MRI" in dataset.name:
                edit_json(folder / "plans.json", _as_mr)
            zipped(dataset, root / archive.file_name)
            shutil.rmtree(dataset)
    return root


@pytest.fixture
def server(archives, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=archives)

        def do_GET(self):
            if "/moved/" not in self.path:
                self.path = "/" + self.path.split("/")[-1]  # a proxy is given the whole URL
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", f"/{self.path.split('/')[-1]}?signature=SECRET")
            self.end_headers()

        def copyfile(self, source, output):
            running.asked.append(self.path)
            output.write(source.read(running.most_bytes))

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.most_bytes = [], -1
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


def test_totalsegmentator_is_pulled_with_its_licence_and_outlines_for_the_node(server, study):
    before = analysed(study)["measurements"]["Pancreas"]["volume_ml"]
    output = invoke("models", "pull", "TotalSegmentator-CT", "--from", server.url).output
    assert "Licence of the weights: Apache-2.0" in output
    assert "will find the vessels; its licence is CC BY-NC-SA" in output
    assert "gland, organs" in invoke("models", "list").output
    invoke("models", "use", "totalsegmentator-ct")
    entry = analysed(study)
    card = peek_card(Path("data/models/totalsegmentator-ct"))
    assert entry["models"] == [str(card.id), *BUNDLED_IDS]  # the bundled one finds the vessels
    assert entry["measurements"]["Pancreas"]["volume_ml"] == pytest.approx(before, rel=0.25)
    output = invoke("models", "check", card.name, study[0].parent, "--out", "seen").output
    assert "aorta" in output and Path("seen/labels-vessels.nii.gz").is_file()
    assert len(server.asked) == 3


def test_a_model_for_mr_cannot_take_a_role_on_ct(archives, study):
    invoke("models", "pull", "totalsegmentator-mr", "--from", archives)
    with pytest.raises(InputError, match="cannot fill the role gland, only gland-mr"):
        invoke("models", "use", "totalsegmentator-mr", "--role", "gland")
    with pytest.raises(InputError, match="it is CT"):
        invoke("models", "check", "totalsegmentator-mr", study[0].parent)
    assert "has the role gland-mr" in invoke("models", "use", "totalsegmentator-mr").output


def test_panorama_installs_only_with_the_published_checksums(server, archives, monkeypatch):
    with pytest.raises(InputError, match="fails its checksum.*d4c7e9666157e712f90649086ed395a5"):
        invoke("models", "pull", "panorama", "--from", server.url)
    assert installed() == {}
    ours = {
        name: replace(a, md5=hashlib.md5((archives / a.file_name).read_bytes()).hexdigest())
        for name, a in PUBLISHED["panorama"].archives.items()
    }
    monkeypatch.setitem(PUBLISHED, "panorama", replace(PUBLISHED["panorama"], archives=ours))
    assert "CC BY-NC 4.0" in invoke("models", "pull", "panorama", "--from", server.url).output
    assert len(outliner("panorama").folds) == 5
    assert outliner("panorama").structures["tumour"] == (1,)


def test_a_download_that_breaks_off_installs_nothing(server):
    server.most_bytes = 100_000
    with pytest.raises(InputError, match="truncated at 100,000"):
        invoke("models", "pull", "totalsegmentator-ct", "--from", server.url)
    assert installed() == {}


def test_a_download_follows_redirects_and_never_quotes_where_they_lead(server, archives, tmp_path):
    archive = next(iter(PUBLISHED["totalsegmentator-ct"].archives.values()))
    path = download.fetch(archive, f"{server.url}/moved", tmp_path, lambda *_: None)
    assert path.read_bytes() == (archives / archive.file_name).read_bytes()
    missing = replace(archive, url=f"{server.url}/moved/missing.zip")
    with pytest.raises(download.DownloadError, match="HTTP 404") as raised:
        download.fetch(missing, None, tmp_path, lambda *_: None)
    assert "SECRET" not in str(raised.value)


def test_a_download_goes_through_the_proxy_and_stops_at_the_limit(server, tmp_path, monkeypatch):
    archive = next(iter(PUBLISHED["totalsegmentator-ct"].archives.values()))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setattr(download, "MAX_BYTES", 1000)
    # Nothing listens there, so only the proxy can redirect, and it redirects to the same host.
    mirror = f"http://127.0.0.1:{free_port()}/moved"
    with pytest.raises(InputError, match="over the limit"):
        download.fetch(archive, mirror, tmp_path, lambda *_: None)


def test_with_no_network_it_says_how_to_install_offline(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    done = cli("models", "pull", "panorama", "--from", f"http://127.0.0.1:{free_port()}", status=2)
    assert "cannot be fetched" in done.stderr
    assert "models pull panorama --from FOLDER" in done.stdout
    assert "https://zenodo.org/records/11160381/files/Dataset104" in done.stdout

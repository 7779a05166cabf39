"""Results are kept deflated, and leave as they were written unless a peer asks otherwise."""

import io
import random
import tracemalloc
import zlib
from types import SimpleNamespace

import pydicom
import pytest
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from dicom_node.results.compression import compress, open_uncompressed
from tests.support.cases import ANN, Site, blank_key_images, cyst  # noqa: F401
from tests.support.destinations import Archive, peer, send, status
from tests.support.images import image, save
from tests.support.peers import call

pytestmark = pytest.mark.usefixtures("blank_key_images")


def syntaxes(datasets):
    return {dataset.file_meta.TransferSyntaxUID for dataset in datasets}


@pytest.mark.parametrize("seed", range(6))
def test_inflating_gives_back_the_bytes_that_were_written(tmp_path, seed):
    chance, dataset = random.Random(seed), image(0)
    dataset.PixelData = bytes(2 * chance.randrange(300_000)) + chance.randbytes(10**seed * 2)
    (path,) = save([dataset], tmp_path)
    written = path.read_bytes()
    with open_uncompressed(path) as file:
        assert file.read() == written
    for _ in range(2):
        compress(tmp_path, [SimpleNamespace(file=path.name)])
        assert open_uncompressed(path).read() == written and path.stat().st_size % 2 == 0
        assert pydicom.dcmread(path).PixelData == dataset.PixelData
    with open_uncompressed(path) as file:
        assert file.seek(0, io.SEEK_END) == len(written) and file.read() == b""
        for _ in range(20):
            start, count = (chance.randrange(len(written) + 9) for _ in range(2))
            file.seek(start)
            assert file.read(count) == written[start : start + count]
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(zlib.error, match="truncated"):
        open_uncompressed(path).read()


def test_a_large_object_is_read_without_holding_it_in_memory(tmp_path):
    dataset = image(0)
    dataset.PixelData = bytes(20 * 2**20) + b"last"
    (path,) = save([dataset], tmp_path)
    compress(tmp_path, [SimpleNamespace(file=path.name)])
    tracemalloc.start()
    try:
        with open_uncompressed(path) as file:
            assert pydicom.dcmread(file, stop_before_pixels=True).Rows == dataset.Rows
            file.seek(-4, io.SEEK_END)
            assert file.read() == b"last"
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(dataset.PixelData) / 4


@pytest.mark.slow
@pytest.mark.parametrize("by_stow", [False, True], ids=["C-STORE", "STOW-RS"])
@pytest.mark.parametrize("asks", [False, True], ids=["uncompressed", "deflated"])
def test_orthanc_gets_what_is_kept_in_the_syntax_that_was_asked_for(
    tmp_path, orthanc, by_stow, asks
):
    web = {"url": f"http://127.0.0.1:{orthanc.http_port}/dicom-web"} if by_stow else None
    site = Site(tmp_path / "node", [orthanc.as_peer() | {"compress": asks, "dicomweb": web}])
    site.analyse(pcn=[cyst("precancerous")]).read(ANN, "agree")
    kept = {each.SOPInstanceUID: each for each in site.objects().values()}
    assert syntaxes(kept.values()) == {DeflatedExplicitVRLittleEndian}
    assert "Segmentation" in call("dcmdump", site.files()["findings-seg.dcm"]).stdout
    send(site)
    held = {each.SOPInstanceUID: each for each in orthanc.results()}
    assert held == kept and status(site) == ("sent", "")
    expected = DeflatedExplicitVRLittleEndian if asks else ExplicitVRLittleEndian
    assert syntaxes(held.values()) == {expected}


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_a_peer_that_declines_deflated_objects_gets_them_uncompressed(tmp_path, syntax):
    came_in = set()
    with Archive(syntaxes=[syntax]) as archive:
        archive.on_store = lambda event: came_in.add(event.context.transfer_syntax) or 0
        site = Site(tmp_path, [peer(archive.port, compress=True)]).analyse(pcn=[cyst("malignant")])
        send(site)
    assert came_in == {syntax} and status(site) == ("sent", "")

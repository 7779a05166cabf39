"""DICOMweb as a destination."""

import logging

import httpx
import pytest
import yaml

from dicom_node.config.loading import load_settings
from dicom_node.config.peers import DicomWeb
from dicom_node.config.tls import Tls
from dicom_node.network import stow
from dicom_node.network.connectivity import try_peer
from dicom_node.network.errors import AssociationAborted, SendError, SopClassRejected, Unreachable
from dicom_node.network.tls import server_context
from dicom_node.results.compression import open_uncompressed
from pipelines.errors import InputError
from tests.support.cases import Site, cyst
from tests.support.certificates import Authority
from tests.support.destinations import (
    dripping,
    let_time_pass,
    peer,
    send,
    status,
    stow_answer,
    web_service,
)
from tests.support.images import image, save
from tests.support.peers import Orthanc

SECRET, UID = "hunter2-secret", "1.2.3.9"


class LockedOrthanc(Orthanc):
    """It demands a password. Debian's build crashes over HTTPS, so that has a test of its own."""

    def start(self):
        super().start(AuthenticationEnabled=True, RegisteredUsers={"node": SECRET})

    def fetch(self, path, body=None):
        url = f"http://127.0.0.1:{self.http_port}{path}"
        try:
            return httpx.get(url, auth=("node", SECRET), verify=False, trust_env=False).content
        except httpx.TransportError as error:
            raise OSError from error


@pytest.fixture
def file(tmp_path):
    return save([image(0, SOPInstanceUID=UID)], tmp_path / "objects")[0]


def test_results_reach_orthanc_once_the_password_is_right(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    orthanc, password = LockedOrthanc(tmp_path / "orthanc"), tmp_path / "password"
    password.write_text(f"not-{SECRET}\n")
    url = f"http://127.0.0.1:{orthanc.http_port}/dicom-web/"
    vna = {"name": "vna", "dicomweb": {"url": url, "username": "node", "password_file": "password"}}
    site = Site(tmp_path, [peer(results_to="vna"), vna]).analyse(pcn=[cyst("malignant")])
    vna = site.settings.peers[1]
    assert site.settings.destinations({""}) == []  # an image that names no sender is not from it
    try:
        orthanc.start()
        send(site, "vna")
        assert status(site)[1].endswith("401 Unauthorized: it does not accept the credentials")
        assert SECRET not in status(site)[1]
        password.write_text(f"{SECRET}\r\n", encoding="utf-8-sig")
        assert try_peer(site.settings, vna).endswith("answers a DICOMweb search")
        let_time_pass(site)
        send(site, "vna")
        assert status(site) == ("sent", "")
        stored = {orthanc.fetch(f"/instances/{i}/file") for i in orthanc.ask("/instances")}
        assert stored == {open_uncompressed(path).read() for path in site.files().values()}

        for cause, changes in [
            ("not that of a DICOMweb service", {"url": url.replace("dicom-web/", "wrong")}),
            ("cannot read dicomweb.password_file", {"password_file": tmp_path / "absent"}),
        ]:
            with pytest.raises(Unreachable, match=cause):
                stow.probe(vna.dicomweb.model_copy(update=changes), 30)
    finally:
        orthanc.stop()
    assert "401" in caplog.text and SECRET not in caplog.text


def test_https_verifies_the_service_and_shows_our_certificate(file, tmp_path):
    authority = Authority(tmp_path / "ca")
    theirs, ours = authority.issue("vna", names="IP:127.0.0.1"), authority.issue("node")
    with web_service(server_context(Tls(**theirs))) as server:
        server.answer = 200, stow_answer([UID])
        stow.store(DicomWeb(url=server.url, **ours), file, 30)
        for cause, changes in [
            ("its certificate is not accepted", {"trusted": None}),
            ("not valid for 'localhost'", {"url": server.url.replace("127.0.0.1", "localhost")}),
            # The service's alert may be overtaken by its hanging up.
            ("our certificate|broke off", {"certificate": None, "private_key": None}),
        ]:
            with pytest.raises(SendError, match=cause):
                stow.store(DicomWeb(**{"url": server.url} | ours | changes), file, 30)
        assert len(server.heard) == 1


def test_only_an_answer_that_lists_the_object_counts_as_stored(file):
    with web_service() as server:
        for server.answer in [
            (200, stow_answer([UID])),
            (202, b"[%s]" % stow_answer([UID])),
            (409, stow_answer(failed={UID: 0x0111})),
            (409, stow_answer(failed={UID: 0xB00E})),
        ]:
            stow.store(DicomWeb(url=server.url), file, 30)
        for *server.answer, kind, words in [
            (202, stow_answer(failed={UID: 0xA700}), SendError, r"0xA700 \(Refused: Out of Res"),
            (409, stow_answer(failed={UID: 0x0122}), SopClassRejected, "0x0122"),
            (409, stow_answer(failed={UID: None}), SendError, "gives no reason"),
            (200, stow_answer([UID], {UID: 0xC000}), SendError, "0xC000"),
            (200, stow_answer(["1.2.3.8"]), SendError, "did not list the object"),
            (200, b"<html>Please sign in</html>", SendError, "did not list the object"),
            (200, b'{"00081199": {"Value": [[], 1]}}', SendError, "did not list the object"),
            (200, b"[" * 100_000, SendError, "did not list the object"),
            (200, stow_answer([UID]) + b" " * stow.MAX_ANSWER_BYTES, SendError, "with over"),
            (403, b"", SendError, "HTTP 403 Forbidden"),  # it must hold up no other study
            (500, stow_answer([UID]), SendError, "HTTP 500"),
            (503, b"", Unreachable, "busy or down"),
            (307, b"", Unreachable, "redirects are not followed"),
        ]:
            server.heard.clear()
            with pytest.raises(SendError, match=words) as raised:
                stow.store(DicomWeb(url=server.url), file, 30)
            assert raised.type is kind and len(server.heard) == 1
        server.answer = 200, b"<html>Please sign in</html>"
        with pytest.raises(SendError, match="not as DICOMweb does"):
            stow.probe(DicomWeb(url=server.url), 30)


def test_a_token_goes_to_the_service_and_nowhere_else(file, tmp_path, monkeypatch):
    token = tmp_path / "token"
    with web_service() as server, web_service() as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        service = DicomWeb(url=f"{server.url}/studies", token_file=token)
        server.answer = 400, f"bad token {SECRET}".encode()
        for written, cause in ((f"{SECRET}\n", "HTTP 400"), (f"{SECRET}\nmore", "one token")):
            token.write_text(written)
            with pytest.raises(SendError, match=cause) as raised:
                stow.store(service, file, 30)
            assert SECRET not in raised.value.in_full
        assert [headers["Authorization"] for headers in server.heard] == [f"Bearer {SECRET}"]
        assert not proxy.heard


def test_a_token_may_be_renewed_by_turning_a_link(file, tmp_path):
    config, link = tmp_path / "config.yaml", tmp_path / "token"
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
    link.symlink_to("old")
    with web_service() as server:
        vna = {"name": "vna", "dicomweb": {"url": server.url, "token_file": "token"}}
        config.write_text(yaml.safe_dump({"peers": [peer(results_to="vna"), vna]}))
        service, server.answer = load_settings(config).peers[1].dicomweb, (200, stow_answer([UID]))
        link.unlink()
        link.symlink_to("new")
        stow.store(service, file, 30)
        assert server.heard[0]["Authorization"] == "Bearer new"


def test_an_answer_that_trickles_is_cut_off(file):
    with (
        dripping(b"HTTP/1.1 200 OK\r\nX: ") as port,
        pytest.raises(AssociationAborted, match="in 0.4 s"),
    ):
        stow.store(DicomWeb(url=f"http://127.0.0.1:{port}"), file, 0.4)


@pytest.mark.parametrize(
    ("vna", "cause"),
    [
        ({"dicomweb": {"url": "http://vna.example.org/web"}}, "beyond loopback"),
        ({"dicomweb": {"url": f"https://al:{SECRET}@vna.example.org"}}, "no credentials"),
        ({"dicomweb": {"url": f"https://vna.example.org?key={SECRET}"}}, "no credentials"),
        ({"dicomweb": {"url": "vna.example.org:8042"}}, "write it as https://"),
        ({"dicomweb": {"url": "https://vna.example.org:port"}}, "write it as https://"),
        ({"dicomweb": {"url": "https://vna.example.org", "password": SECRET}}, "password_file"),
        ({"dicomweb": {"url": "https://vna.example.org", "username": "al"}}, "needed together"),
        ({"dicomweb": {"url": "https://vna.example.org"}, "commitment": True}, "its DICOM port"),
        ({"dicomweb": {"url": "https://vna.example.org"}}, "would get nothing"),
        ({"port": 104}, "needs ae_title and host"),
    ],
)
def test_a_destination_that_is_unsafe_or_useless_is_refused(tmp_path, vna, cause):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"peers": [peer(), {"name": "vna"} | vna]}))
    with pytest.raises(InputError, match=cause) as raised:
        load_settings(config)
    assert SECRET not in str(raised.value)

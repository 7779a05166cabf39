"""The server's edges: hosts, proxies, TLS, limits, and its life beside the receiver."""

import os
import re
import signal
import socket
import ssl
from pathlib import Path

import httpx
import pytest

from dicom_node.config.web import Web
from dicom_node.demo.pacs import free_port
from dicom_node.web import listening
from pipelines.errors import InputError
from storage import queries
from storage.tables.accounts import CredentialKind
from tests.support.images import save, series
from tests.support.peers import call, storescu, wait_for
from tests.support.running import Node
from tests.support.site import PASSWORD, Browser, Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as running:
        yield running


def test_a_page_under_another_name_or_a_form_from_another_site_is_refused(site):
    browser = site.browser("administrator")
    for host, status in (("localhost:1", 200), ("[::1]:1", 200), ("a.invalid", 421), ("[", 421)):
        assert browser.get("/login", headers={"Host": host}).status_code == status
    token = {"X-CSRF-Token": browser.csrf()}
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        for path in ("/login", "/logout"):
            assert "another site" in browser.post(path, headers=headers | token).text
    assert browser.post("/logout", headers={"Origin": site.url} | token).status_code == 303


def test_a_request_past_the_limits_is_refused(site):
    browser, form = site.browser(), {"Content-Type": "application/x-www-form-urlencoded"}
    assert browser.sign_in("a", "b" * 70_000).status_code == 413
    assert browser.post("/login", content=iter([b"a" * 9000] * 8), headers=form).status_code == 413
    assert browser.get("/login?next=" + "a" * 5000).status_code == 414


def test_an_error_is_logged_without_the_patient(site, monkeypatch, caplog):
    def fail(_session, filters):
        raise ValueError(filters.patient)

    monkeypatch.setattr(queries, "studies", fail)
    answer = site.browser("administrator").get("/studies?patient=Quill")
    assert answer.status_code == 500 and answer.headers["cache-control"] == "no-store"
    assert "/studies failed with ValueError" in caplog.text and "Quill" not in caplog.text


def test_only_a_declared_proxy_is_trusted_and_it_must_speak_https(tmp_path):
    with Site(tmp_path, proxies=["127.0.0.2"], url="https://node.invalid") as site:
        told = {"Host": "node.invalid", "X-Forwarded-For": "192.0.2.9, 192.0.2.7"}
        secure = told | {"X-Forwarded-Proto": "https"}
        proxy = site.browser(transport=httpx.HTTPTransport(local_address="127.0.0.2"))
        token = {"Authorization": f"Bearer {site.issue(CredentialKind.TOKEN, 'senior')}"}
        assert "use HTTPS" in proxy.get("/api/v1/me", headers=told | token).text
        for client, address in ((proxy, "192.0.2.7"), (site.browser(), "127.0.0.1")):
            assert client.get("/api/v1/me", headers=secure | token).is_success
            assert site.audit(1)[0]["address"] == address


def test_with_a_certificate_it_speaks_https_and_its_cookies_stay_there(tmp_path):
    files = {"certificate": tmp_path / "cert.pem", "private_key": tmp_path / "key.pem"}
    with pytest.raises(InputError, match="readable PEM files"):
        listening.bind(Web(port=free_port(), **files))
    options = "-x509 -newkey ed25519 -nodes -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    call("openssl", "req", *options.split(), "-out", "cert.pem", "-keyout", "key.pem")
    with Site(tmp_path, **files) as site:
        browser = site.browser(verify=ssl.create_default_context(cafile="cert.pem"))
        answer = browser.sign_in(
            "", again=PASSWORD, code=site.issue(CredentialKind.INVITATION, "senior")
        )
        assert "strict-transport-security" in answer.headers
        for cookie in answer.headers.get_list("set-cookie"):
            assert cookie.startswith("__Host-") and "Secure" in cookie
        assert browser.get("/account").is_success


def test_without_its_database_it_says_so(tmp_path):
    with Site(tmp_path) as site:
        browser = site.browser("administrator")
        site.database.engine.dispose()
        (tmp_path / "log.sqlite").write_bytes(b"damaged " * 1000)
        assert browser.get("/healthz").status_code == browser.get("/studies").status_code == 503
        assert "pancreas_database_up 0.0" in browser.get("/metrics").text


def web_process(node):
    children = "".join(
        task.read_text() for task in Path(f"/proc/{node.process.pid}/task").glob("*/children")
    )
    (pid,) = [
        p for p in children.split() if "web.process" in Path(f"/proc/{p}/cmdline").read_text()
    ]
    return int(pid)


def test_a_new_node_prints_one_sign_in_link_and_receives_even_if_its_web_process_dies(tmp_path):
    node = Node(tmp_path / "node", free_port(), peers=[])
    node.configure(node={"port": node.port, "quiet_seconds": 600})
    address = ("127.0.0.1", node.settings["web"]["port"])
    with socket.create_server(address):
        assert "port is already in use; change web.host" in node.cli("serve", status=2).stderr
    try:
        node.start()
        code = node.wait(lambda: re.search(rf"{node.url}/login\?code=(\S+)\n", node.output()))[1]
        browser = Browser(node.url, timeout=120)
        assert browser.sign_in("first", again=PASSWORD, code=code).status_code == 303
        assert browser.sign_in("second", again=PASSWORD, code=code).status_code == 400

        hung = web_process(node)
        os.kill(hung, signal.SIGSTOP)
        try:
            storescu(node.port, save(series([0], PatientName="Quill^Ida"), tmp_path / "ct"))
            node.reaches("receiving")
        finally:
            os.kill(hung, signal.SIGKILL)
        node.wait(lambda: "the web process ended" in node.output())
        assert "Quill, Ida" in browser.get("/studies?patient=quill").text
        assert "quill" not in node.output().lower()
    finally:
        node.kill()

    def port_is_free():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    wait_for(port_is_free, 30)

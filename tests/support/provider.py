"""A real OpenID provider, npm's oidc-provider, which `make provider` installs.

node.configure(oidc=provider.register(node.url))
with provider.sign_in_as(node.url, "ada", ["radiologists"], name="Ada Costa") as browser: ...
"""

import json
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from dicom_node.demo.pacs import free_port
from tests.support.paths import ROOT
from tests.support.peers import missing, wait_for

PACKAGE = ROOT / ".venv" / "oidc-provider" / "node_modules" / "oidc-provider"
ROLES = {"radiologist": ["radiologists"], "senior": ["seniors"], "administrator": ["admins"]}


class Provider:
    def __init__(self, folder):
        if not (PACKAGE.is_dir() and shutil.which("node")):
            missing("Node.js and the OpenID provider (`make provider`)")
        self._folder, self._accounts, port = folder, {}, free_port()
        self._file, self.issuer = folder / "accounts.json", f"http://localhost:{port}"
        script = Path(__file__).with_suffix(".mjs")
        self._process = subprocess.Popen(
            ["node", script, PACKAGE, str(port), self._file], stdin=subprocess.PIPE
        )
        wait_for(self._is_up)

    def _is_up(self):
        assert self._process.poll() is None, "the provider has ended"
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.issuer}/jwks", trust_env=False, verify=False).is_success

    def close(self):
        self._process.kill()
        self._process.communicate()

    def register(self, url):
        """Make the node at this address a client. Returns its `oidc` settings."""
        wanted = {"redirect_uris": [f"{url}/login/oidc/callback"]}
        answer = httpx.post(f"{self.issuer}/reg", json=wanted, trust_env=False, verify=False)
        client = answer.raise_for_status().json()
        secret = self._folder / f"secret-{client['client_id']}"
        secret.write_text(client["client_secret"] + "\n")
        return {
            "issuer": self.issuer,
            "client_id": client["client_id"],
            "client_secret_file": str(secret),
            "roles": ROLES,
        }

    def set_account(self, subject, groups, **claims):
        self._accounts[subject] = {"preferred_username": subject, "groups": groups} | claims
        self._file.write_text(json.dumps(self._accounts))

    def authorize(self, browser, subject, next=""):
        """Follow the node's link and fill in the provider's page. Returns the way back, unused."""
        start = browser.get("/login/oidc", params={"next": next})
        assert start.is_redirect, start.text
        with httpx.Client(trust_env=False, verify=False, timeout=60) as there:
            form = there.get(start.headers["location"], follow_redirects=True).raise_for_status()
            resumed = there.post(form.url, data={"subject": subject}).next_request
            return there.send(resumed).headers["location"]

    def sign_in_as(self, url, subject, groups, **claims):
        """A browser that is signed in at the node. The groups are those of `ROLES`."""
        from tests.support.site import Browser  # it imports the whole web server

        self.set_account(subject, groups, **claims)
        browser = Browser(url, timeout=120)
        answer = browser.get(self.authorize(browser, subject))
        assert answer.is_redirect, answer.text
        cookies = browser.cookies
        browser.close()
        return Browser(url, timeout=120, cookies=cookies)  # unopened, so that `with` takes it


@pytest.fixture(scope="session")
def provider(tmp_path_factory):
    with closing(Provider(tmp_path_factory.mktemp("provider"))) as running:
        yield running

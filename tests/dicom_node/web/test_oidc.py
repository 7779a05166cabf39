"""Signing in through a real OpenID provider."""

import base64
import html
import json
import shutil
import socket
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from dicom_node.accounts import oidc, provider_users, users
from dicom_node.accounts.provider_users import ProviderIdentity
from dicom_node.config.loading import load_settings
from dicom_node.config.oidc import Oidc
from dicom_node.demo.pacs import free_port
from dicom_node.service.health import run_checks
from dicom_node.triage.verdicts import Reader
from pipelines.errors import InputError
from storage.database import Database
from tests.support.cases import SOLID, no_key_images, solid  # noqa: F401
from tests.support.peers import missing
from tests.support.provider import ROLES
from tests.support.site import PASSWORD, Site

ANYWHERE = {"issuer": "https://id.example.org", "client_id": "node", "roles": ROLES}
ANYWHERE["client_secret_file"] = "secret"


@pytest.fixture(scope="module")
def site(provider, tmp_path_factory):
    port = free_port()
    settings = provider.register(f"http://127.0.0.1:{port}")
    with Site(tmp_path_factory.mktemp("site") / "data", oidc=settings, port=port) as running:
        yield running


@pytest.fixture
def configure(site, monkeypatch):
    def change(**changes):
        monkeypatch.setitem(vars(site.settings), "oidc", Oidc(**dict(site.settings.oidc) | changes))

    return change


def me(browser):
    return browser.get("/api/v1/me").json()


def refusal(site, answer, status):
    assert answer.status_code == status
    assert not any(name.endswith("session") for name in answer.cookies)
    return html.unescape(answer.text)


def attempt(site, provider, subject):
    browser = site.browser()
    return browser.get(provider.authorize(browser, subject))


def test_groups_give_the_roles_at_each_sign_in(site, provider):
    first = provider.sign_in_as(site.url, "ada", ["staff", "radiologists"], name="Ada Costa")
    assert me(first) == {"name": "ada@sso", "full_name": "Ada Costa", "roles": ["radiologist"]}
    assert site.audit(2)[1]["detail"] == f"ada at {provider.issuer}: radiologist"
    renamed = {"name": "Ada Lind", "preferred_username": "alind"}
    provider.sign_in_as(site.url, "ada", ["admins", "seniors"], **renamed)
    roles = ["senior", "administrator"]
    assert me(first) == {"name": "ada@sso", "full_name": "Ada Lind", "roles": roles}
    assert "Current password" not in first.get("/account").text

    token = site.program("ada@sso")
    provider.set_account("ada", ["staff", "<b>nurses"])
    answer = attempt(site, provider, "ada")
    assert "no group of ada (staff, <b>nurses) has a role" in refusal(site, answer, 403).lower()
    assert "<b>" not in answer.text
    assert (site.audit(1)[0]["user_name"], site.audit(1)[0]["outcome"]) == ("ada@sso", "refused")
    assert first.get("/api/v1/me").status_code == token.get("/api/v1/me").status_code == 401


def test_a_missing_claim_is_named_and_a_nested_one_is_found(site, provider, configure):
    provider.set_account("ben", None, realm={"roles": "seniors"})
    assert "no claim 'groups' for ben" in refusal(site, attempt(site, provider, "ben"), 403)
    with site.database.read() as session:
        assert users.find(session, "ben@sso") is None
    configure(groups_claim="realm.roles")
    assert attempt(site, provider, "ben").is_redirect


def test_no_account_is_taken_over_by_its_name(site, provider):
    site.add_user("root@example.org", "administrator")
    for subject, asked, name in [
        ("1", "administrator", "administrator@sso"),
        ("2", "HOSPITAL\\Administrator", "administrator@sso-2"),
        ("3", "Root@example.org", "root@example.org-2"),
    ]:
        browser = provider.sign_in_as(site.url, subject, ["seniors"], preferred_username=asked)
        assert me(browser) == {"name": name, "full_name": "", "roles": ["senior"]}
    assert me(site.browser("root@example.org"))["roles"] == ["administrator"]


def test_a_providers_user_gets_no_password_or_roles_here_but_can_be_disabled(site, provider):
    browser, admin = provider.sign_in_as(site.url, "cy", ["seniors"]), site.browser("administrator")
    with site.database.read() as session:
        path = f"/users/{users.find(session, 'cy@sso').id}"
    assert f"{path}/reset" not in admin.get("/users").text
    admin.submit(f"{path}/reset")
    admin.submit(f"{path}/roles", roles="administrator")
    assert me(browser)["roles"] == ["senior"]
    assert site.browser().sign_in("cy@sso", "").status_code == 401
    admin.submit(f"{path}/disable")
    assert "cy@sso is disabled" in refusal(site, attempt(site, provider, "cy"), 403)


@pytest.mark.usefixtures("no_key_images")
def test_two_people_sign_with_the_providers_names_and_one_cannot_be_both(site, provider):
    def sign(browser):
        body = {"version": 1, "role": "reading", "verdicts": {SOLID: {"diagnosis": "agree"}}}
        headers = {"x-csrf-token": browser.csrf()}
        return browser.post("/api/v1/cases/1/readings", json=body, headers=headers)

    def reader(subject, name):
        return provider.sign_in_as(site.url, subject, ["radiologists"], name=name)

    made = site.add_case("1", pdac=[solid()])
    site.add_user("dlund", "radiologist")
    site.add_user("dorte.lund", "radiologist")
    sign(reader("dlund", "Dørte Lund")).raise_for_status()
    for same in site.browser("dlund"), site.browser("dorte.lund"), reader("x", "Lund, Dr Dørte"):
        assert "an account with your name has read" in sign(same).json()["detail"]
    sign(reader("elund", "Erik Lund")).raise_for_status()
    report = made.objects()["verified-1-sr.dcm"]
    names = [str(each.VerifyingObserverName) for each in report.VerifyingObserverSequence]
    assert [name.strip("^") for name in names] == ["Dørte Lund", "Erik Lund"]


def test_a_sign_in_belongs_to_its_browser_works_once_and_stays_on_this_site(site, provider):
    provider.set_account("fay", ["seniors"])
    own, other = site.browser(), site.browser()
    back = provider.authorize(own, "fay", next="/cases/1?a=b&c=%20")
    assert "another tab or browser" in refusal(site, other.get(back), 400)
    # With its own state, the other browser still lacks the PKCE verifier.
    theirs = parse_qs(urlsplit(provider.authorize(other, "fay")).query)
    stolen = {"state": theirs["state"], "code": parse_qs(urlsplit(back).query)["code"]}
    assert "invalid_grant" in refusal(site, other.get(oidc.CALLBACK, params=stolen), 502)

    back = provider.authorize(own, "fay", next="/cases/1?a=b&c=%20")
    assert own.get(back).headers["location"] == "/cases/1?a=b&c=%20"
    refusal(site, own.get(back), 400)
    assert own.get(provider.authorize(own, "fay", "//example.org")).headers["location"] == "/"
    assert "access_denied" in refusal(site, attempt(site, provider, ""), 401)


def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")


@pytest.mark.parametrize("fault", ["signature", "unsigned", "nonce", "aud", "iss", "expired"])
def test_an_id_token_that_is_not_right_signs_nobody_in(site, provider, monkeypatch, fault):
    verify = oidc.OidcClient._verified

    def spoiled(client, flow, tokens):
        header, claims, signature = tokens["id_token"].split(".")
        forged = json.loads(base64.urlsafe_b64decode(claims + "==")) | {"sub": "ada"}
        if fault == "signature":
            tokens["id_token"] = f"{header}.{encoded(forged)}.{signature}"
        elif fault == "unsigned":
            tokens["id_token"] = f"{encoded({'alg': 'none'})}.{claims}."
        elif fault == "nonce":
            flow = oidc.AuthorizationFlow()
        elif fault == "aud":
            client._oidc = client._oidc.model_copy(update={"client_id": "another"})
        elif fault == "iss":
            client._issuer = "https://id.example.org"
        else:
            monkeypatch.setattr(oidc, "CLOCK_SKEW_SECONDS", -2 * 3600)
        return verify(client, flow, tokens)

    monkeypatch.setattr(oidc.OidcClient, "_verified", spoiled)
    provider.set_account("gus", ["seniors"])
    page = refusal(site, attempt(site, provider, "gus"), 502)
    assert "provider's ID token" in page and (len(fault) > 5 or f"'{fault}'" in page)


def checked(site):
    return next((ok, said) for name, ok, said in run_checks(site.settings) if name == "oidc")


def test_check_tries_the_client_and_no_secret_is_shown(site, provider, configure, caplog):
    ok, said = checked(site)
    assert ok and f"{site.url}/login/oidc/callback" in said
    Path("wrong").write_text("s3cret")
    provider.set_account("hal", ["seniors"])
    for file, cause in ("wrong", "refuses oidc.client_id"), ("s3cret", "cannot read oidc.client"):
        configure(client_secret_file=Path(file).absolute())
        (ok, said), page = checked(site), refusal(site, attempt(site, provider, "hal"), 502)
        assert not ok and cause in said and cause in page.lower() and cause in caplog.text
        assert "s3cret" not in said + page + caplog.text + str(site.audit())
    configure(issuer=f"{provider.issuer}/realms/none")
    assert "status 404" in checked(site)[1]


def test_local_accounts_work_while_the_provider_is_down_or_silent(site, configure, monkeypatch):
    monkeypatch.setattr(oidc, "TIMEOUT_SECONDS", 0.5)
    site.add_user("emergency", "senior", password_hash=users.hash_password(PASSWORD))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port, cause in (free_port(), "reach"), (silent.getsockname()[1], "did not answer"):
            configure(issuer=f"http://127.0.0.1:{port}")
            page = refusal(site, site.browser().get("/login/oidc"), 502)
            assert cause in page and 'name="password"' in page and cause in checked(site)[1]
            assert site.browser().sign_in("emergency").is_redirect


def test_in_chromium_the_next_user_of_a_workstation_is_asked_who_they_are(site, provider):
    path = shutil.which("chromium") or missing("chromium on PATH (`sudo make peers`)")
    with sync_playwright() as playwright:
        page, blocked = playwright.chromium.launch(executable_path=path).new_page(), []
        page.set_default_timeout(60_000)
        page.on("console", lambda said: "Security Policy" in said.text and blocked.append(said))
        for subject in ("ida", "jon"):
            provider.set_account(subject, ["radiologists"], name=f"{subject.title()} Berg")
            page.goto(f"{site.url}/account")
            page.get_by_role("link", name="Sign in with your hospital account").click()
            page.locator("[name=subject]").fill(subject)
            page.get_by_role("button").click()
            expect(page.get_by_role("heading")).to_have_text(
                f"{subject.title()} Berg", timeout=60_000
            )
            page.get_by_role("button", name="Sign out").click()
            page.wait_for_url("**/login")
    assert blocked == []


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"issuer": "http://id.example.org"}, "oidc.issuer: write it as https://"),
        ({"issuer": "https://node:s3cret@id.example.org"}, "no credentials"),
        ({"client_secret": "s3cret"}, "did you mean 'client_secret_file'"),
        ({"roles": {}}, "name a group"),
        ({"roles": {"admin": "x"}}, "did you mean 'administrator'"),
    ],
)
def test_a_wrong_setting_is_named(change, cause):
    Path("config.yaml").write_text(json.dumps({"oidc": ANYWHERE | change}))
    with pytest.raises(InputError, match=cause) as raised:
        load_settings(None)
    assert "s3cret" not in str(raised.value)


@pytest.mark.slow
def test_any_name_from_a_provider_gives_an_account_that_can_sign():
    database, settings = Database("sqlite://"), Oidc(**ANYWHERE)
    database.upgrade()
    names = st.text(max_size=90) | st.text("İßǰ\u0307 ,^=@.'\\_-", max_size=70)

    @given(st.uuids(), names, names)
    def signs(subject, user_name, full_name):
        identity = ProviderIdentity("issuer", str(subject), user_name, full_name, ["seniors"])
        with database.write() as session:
            user = provider_users.follow_provider(session, settings, identity)
            assert users.find(session, user.name) is user
        assert Reader(user.full_name or user.name).key

    signs()

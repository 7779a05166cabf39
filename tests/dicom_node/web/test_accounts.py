"""Signing in, sessions, tokens and rate limits."""

import re
import stat
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from argon2 import PasswordHasher
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select, update
from typer.testing import CliRunner

from dicom_node.accounts import users
from dicom_node.cli import app
from dicom_node.config.loading import load_settings
from dicom_node.runtime.database import migrated_database
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.core.throttle import Throttle
from dicom_node.web.signin import passwords
from pipelines.errors import InputError
from storage.tables.accounts import Credential, CredentialKind, Role
from storage.tables.core import now
from tests.support.site import PASSWORD, Site

NEW = "a newer passphrase"
QUICK = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture
def site(shared_site):
    Path("config.yaml").write_text(f"data_dir: {shared_site.settings.data_dir}")
    return shared_site


@pytest.fixture
def name(site, request):
    """A new radiologist, whose password is quick to check."""
    return site.add_user(f"u{id(request.node)}", "radiologist", password_hash=QUICK).name


def users_command(*arguments, stdin=None):
    done = CliRunner().invoke(app, ["users", *arguments], input=stdin, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def is_in(client):
    return client.get("/api/v1/me").status_code == 200


def elsewhere(site, number):
    """A browser at another address of this machine."""
    transport = httpx.HTTPTransport(local_address=f"127.0.0.{number}", verify=False)
    return site.browser(transport=transport)


def test_a_link_sets_a_password_once_and_no_secret_is_stored(site):
    code = re.search(r"code=(\S+)", users_command("add", "O'Brien", "--role", "Senior"))[1]
    browser = site.browser()
    assert "o&#39;brien" in browser.get("/login", params={"code": code}).text
    assert "12 to 256" in browser.sign_in("", "short", again="short", code=code).text
    assert "differ" in browser.sign_in("", again=NEW, code=code).text
    assert browser.sign_in("someone-else", again=PASSWORD, code=code).status_code == 303
    assert browser.get("/api/v1/me").json()["name"] == "o'brien"
    assert "was used" in site.browser().sign_in("", NEW, again=NEW, code=code).text

    token = users_command("token", "o'brien").strip()
    stored = b"".join(file.read_bytes() for file in site.settings.data_dir.glob("log.sqlite*"))
    assert b"$argon2id$v=19$m=65536,t=3" in stored
    for secret in (PASSWORD, code, token, *browser.cookies.values()):
        assert secret.encode() not in stored


def test_a_session_cookie_is_hidden_from_scripts_and_ends_at_sign_out(site, name):
    browser = site.browser()
    cookies = browser.sign_in(f" {name.upper()} ").headers.get_list("set-cookie")
    assert all("HttpOnly" in cookie and "SameSite=lax" in cookie for cookie in cookies)
    copy = site.browser()
    copy.cookies.update(browser.cookies)
    assert is_in(copy)
    browser.submit("/logout")
    assert not is_in(copy)


def test_a_wrong_password_and_an_unknown_name_look_alike_and_the_name_is_not_kept(site, name):
    wrong, unknown = site.browser().sign_in(name, NEW), site.browser().sign_in("typed-password")
    assert wrong.status_code == unknown.status_code == 401
    assert wrong.text.replace(name, "typed-password") == unknown.text
    assert [(e["user_name"], e["outcome"]) for e in site.audit(2)] == [
        ("(unknown)", "refused"),
        (name, "refused"),
    ]


def test_signing_in_leads_back_only_to_this_site(site, name):
    wanted = site.browser().get("/studies?patient=a+b%26c").headers["location"]
    back = httpx.URL(wanted).params["next"]
    assert site.browser().sign_in(name, next=back).headers["location"] == "/studies?patient=a+b%26c"
    for away in ("//a.invalid", "/\\a.invalid", "/\t/a.invalid", "https://a.invalid", "/a\r\nX: y"):
        assert site.browser().sign_in(name, next=away).headers["location"] == "/"


@pytest.mark.parametrize(
    "change",
    [{"last_used": now() - timedelta(minutes=31)}, {"expires": now()}],
    ids=["idle", "old"],
)
def test_a_session_ends_when_idle_or_old(site, name, change):
    browser = site.browser(name)
    assert is_in(browser)
    with site.database.write() as session:
        theirs = update(Credential).filter_by(user_id=users.find(session, name).id)
        session.execute(theirs.values(change))
    assert not is_in(browser)


def test_one_kind_of_secret_does_not_pass_for_another(site, name):
    for kind in CredentialKind:
        secret = site.issue(kind, name)
        program = site.browser(headers={"Authorization": f"Bearer {secret}"})
        browser = site.browser()
        browser.cookies.update(dict.fromkeys(site.cookie(name), secret))
        assert (is_in(program), is_in(browser)) == (
            kind == CredentialKind.TOKEN,
            kind == CredentialKind.SESSION,
        )
        assert browser.get(f"/login?code={secret}").is_success == (
            kind == CredentialKind.INVITATION
        )


@pytest.mark.parametrize("command", ["disable", "reset"])
def test_sessions_and_tokens_end_for_good_with_the_account_or_password(site, name, command):
    clients = site.browser(name), site.program(name)
    assert all(map(is_in, clients))
    users_command(command, name)
    assert site.browser().sign_in(name).status_code == 401
    users_command("enable", name)
    assert not any(map(is_in, clients))
    assert site.audit(1)[0]["user_name"] == "(command)"


def test_changing_the_password_keeps_only_the_browser_that_did_it(site, name):
    browser, others = site.browser(), (site.browser(name), site.program(name))
    browser.sign_in(name)
    assert "is wrong" in browser.submit("/account/password", password=NEW, again=NEW).text
    browser.submit("/account/password", current=PASSWORD, password=NEW, again=NEW)
    assert is_in(browser) and not any(map(is_in, others))
    assert site.browser().sign_in(name, NEW).status_code == 303


def test_roles_and_revoked_tokens_hold_from_the_next_request(site, name):
    token = users_command("token", name, "--label", "nightly").strip()
    program = site.browser(headers={"Authorization": f"Bearer {token}"})
    assert program.get("/api/v1/studies").status_code == 403
    users_command("roles", name, "--role", "radiologist,administrator")
    assert program.get("/api/v1/studies").status_code == 200
    assert re.search(rf"{name} +radiologist, administrator +active +nightly", users_command("list"))
    users_command("revoke", name, "--label", "nightly")
    assert not is_in(program)


def test_an_administrator_cannot_shut_themselves_out(site):
    me = site.add_user("careless", "administrator")
    browser = site.browser(me.name)
    for action in ("disable", "reset", "roles"):
        assert browser.submit(f"/users/{me.id}/{action}", roles="senior").status_code == 400
    assert browser.get("/users").is_success


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("add", "Senior", "--role", "senior"), "a user senior already"),
        (("add", "sen\u0131or", "--role", "senior"), "a user senior already"),
        (("add", "a b", "--role", "senior"), "no space"),
        (("add", "ab", "--role", "chief"), "radiologist, senior, administrator"),
        (("full-name", "senior", "A=B"), "not a valid reader's name"),
        (("token", "nobody"), "no user nobody"),
    ],
)
def test_a_bad_command_names_its_cause(site, arguments, message):
    with pytest.raises(InputError, match=message):
        users_command(*arguments)


def test_a_full_name_can_be_given_later(site, name):
    users_command("full-name", name, " Ada  Costa")
    assert site.program(name).get("/api/v1/me").json()["full_name"] == "Ada Costa"


def test_users_can_be_added_before_the_first_start_and_only_its_user_reads_them():
    users_command("add", "ada", "--role", "senior", "--password-stdin", stdin=f"{PASSWORD}\r\n")
    assert stat.S_IMODE(Path("data/log.sqlite").stat().st_mode) == 0o600
    with migrated_database(load_settings(None)) as database:
        logins = {"ada": PASSWORD} | users.make_logins(database, {"bo": Role.RADIOLOGIST})
        with database.read() as session:
            for name, password in logins.items():
                assert users.password_matches(users.find(session, name), password)


def test_guessing_is_stopped_whatever_the_headers_say_and_the_owner_still_gets_in(site, name):
    owner, guesser = site.browser(), site.browser()
    owner.sign_in(name)
    for number in range(passwords.MAX_PER_CLIENT):
        guesser.headers["X-Forwarded-For"] = f"127.0.1.{number}"
        assert guesser.sign_in(name, NEW).status_code == 401
    assert guesser.sign_in(name.upper()).status_code == 429
    assert elsewhere(site, 2).sign_in(name).status_code == 303

    answers = [elsewhere(site, 10 + n).sign_in(name, NEW).status_code for n in range(16)]
    assert answers == [401] * 15 + [429]
    assert owner.sign_in(name).status_code == 303


def test_one_address_cannot_try_every_name_nor_lock_out_a_known_browser(site, name, monkeypatch):
    monkeypatch.setattr(passwords, "MAX_PER_ADDRESS", 3)
    owner, guesser = elsewhere(site, 3), elsewhere(site, 3)
    owner.sign_in(name)
    names = [site.add_user(f"tried{n}", "senior", password_hash=QUICK).name for n in range(4)]
    assert [guesser.sign_in(tried, NEW).status_code for tried in names] == [401, 401, 401, 429]
    assert owner.sign_in(name).status_code == 303
    assert elsewhere(site, 4).sign_in(names[0]).status_code == 303


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from("ab"), st.booleans())))
def test_the_throttle_counts_exactly_the_failures_within_its_window(attempts):
    time, failures = 0, []
    throttle = Throttle(10, lambda: time)
    for wait, key, succeeds in attempts:
        time += wait
        recent = sum(k == key and at > time - 10 for at, k in failures)
        attempt = throttle.admit({key: 2})
        assert (attempt is not None) == (recent < 2)
        if attempt and succeeds:
            throttle.refund(attempt)
        elif attempt:
            failures.append((time, key))


def test_a_page_that_refreshes_itself_does_not_keep_a_session_alive(site, name):
    @site.app.get("/refresh")
    def refresh(auth: Annotated[AuthenticatedRequest, allow(READERS, "refresh", unattended=True)]):
        return auth.user.name

    browser, earlier = site.browser(name), now() - timedelta(minutes=20)
    with site.database.write() as session:
        theirs = {"user_id": users.find(session, name).id}
        session.execute(update(Credential).filter_by(**theirs).values(last_used=earlier))
    for path, keeps_alive in (("/refresh", False), ("/account", True)):
        assert browser.get(path).is_success
        with site.database.read() as session:
            last_used = session.scalar(select(Credential.last_used).filter_by(**theirs))
        assert (last_used > earlier) == keeps_alive

"""Every route, as each role and as nobody."""

import itertools
import re

import pytest
from fastapi import APIRouter
from fastapi.routing import iter_route_contexts

from dicom_node.web.app import require_auth
from tests.support import cases
from tests.support.site import Site

RADIOLOGIST, SENIOR, ADMINISTRATOR = ROLES = ("radiologist", "senior", "administrator")
PUBLIC, ADMINISTRATORS, READERS = None, (ADMINISTRATOR,), (RADIOLOGIST, SENIOR)
SERIES = "/cases/{study_uid}/series/{series_uid}"
PRIOR = "/cases/{case_uid}/priors/{study_uid}/series"

# Who may, and what they get. A new route must be entered here.
ROUTES = {
    "GET /static": (PUBLIC, 200),
    "GET /openapi.json": (PUBLIC, 200),
    "GET /healthz": (PUBLIC, 200),
    "GET /metrics": (PUBLIC, 200),
    "GET /login": (PUBLIC, 200),
    "GET /login/oidc": (PUBLIC, 404),
    "GET /login/oidc/callback": (PUBLIC, 404),
    "POST /login": (PUBLIC, 401),
    "GET /": (ROLES, 303),
    "GET /account": (ROLES, 200),
    "POST /account/password": (ROLES, 400),
    "POST /logout": (ROLES, 303),
    "GET /worklist": (READERS, 200),
    "GET /worklist/rows": (READERS, 200),
    "GET /cases/{study_uid}/status": (READERS, 200),
    "POST /cases/{study_uid}/draft": (READERS, 204),
    "GET /cases/{study_uid}": (READERS, 200),
    "GET /cases/{study_uid}/series": (READERS, 200),
    f"GET {PRIOR}": (READERS, 200),
    f"GET {PRIOR}/{{series_uid}}": (READERS, 200),
    f"GET {PRIOR}/{{series_uid}}/{{stack}}/{{plane}}/{{index}}": (READERS, 200),
    f"GET {SERIES}": (READERS, 200),
    f"GET {SERIES}/{{stack}}/{{plane}}/{{index}}": (READERS, 200),
    "GET /console": (ADMINISTRATORS, 200),
    "POST /console/echo": (ADMINISTRATORS, 303),
    "GET /trends": (ADMINISTRATORS, 200),
    "GET /studies": (ADMINISTRATORS, 200),
    "GET /studies.csv": (ADMINISTRATORS, 200),
    "GET /studies/{study_uid}": (ADMINISTRATORS, 200),
    "POST /studies/{study_uid}/rerun": (ADMINISTRATORS, 303),
    "POST /studies/{study_uid}/resend": (ADMINISTRATORS, 303),
    "POST /studies/{study_uid}/resolve": (ADMINISTRATORS, 400),
    "GET /studies/{study_uid}/routing": (ADMINISTRATORS, 200),
    "POST /studies/{study_uid}/routing": (ADMINISTRATORS, 200),
    "GET /studies.xlsx": (ADMINISTRATORS, 200),
    "GET /findings": (ADMINISTRATORS, 200),
    "GET /findings.csv": (ADMINISTRATORS, 200),
    "GET /findings.xlsx": (ADMINISTRATORS, 200),
    "GET /errors.xlsx": (ADMINISTRATORS, 200),
    "GET /audit.xlsx": (ADMINISTRATORS, 200),
    "GET /errors": (ADMINISTRATORS, 200),
    "GET /errors.csv": (ADMINISTRATORS, 200),
    "GET /audit": (ADMINISTRATORS, 200),
    "GET /audit.csv": (ADMINISTRATORS, 200),
    "GET /users": (ADMINISTRATORS, 200),
    "POST /users": (ADMINISTRATORS, 303),
    "POST /users/{user_id}/roles": (ADMINISTRATORS, 303),
    "POST /users/{user_id}/reset": (ADMINISTRATORS, 303),
    "POST /users/{user_id}/disable": (ADMINISTRATORS, 303),
    "POST /users/{user_id}/enable": (ADMINISTRATORS, 303),
    "GET /api/v1/me": (ROLES, 200),
    "GET /api/v1/cases": (READERS, 200),
    "GET /api/v1/cases/{study_uid}": (READERS, 200),
    "POST /api/v1/cases/{study_uid}/readings": (READERS, 201),
    "POST /api/v1/cases/{study_uid}/preview": (READERS, 200),
    "POST /api/v1/cases/{study_uid}/flag": (READERS, 201),
    "GET /api/v1/studies": (ADMINISTRATORS, 200),
    "GET /api/v1/studies/{study_uid}": (ADMINISTRATORS, 200),
    "POST /api/v1/studies/{study_uid}/rerun": (ADMINISTRATORS, 202),
    "POST /api/v1/studies/{study_uid}/resend": (ADMINISTRATORS, 202),
    "GET /api/v1/findings": (ADMINISTRATORS, 200),
    "GET /api/v1/errors": (ADMINISTRATORS, 200),
    "GET /api/v1/audit": (ADMINISTRATORS, 200),
    "GET /api/v1/overview": (ADMINISTRATORS, 200),
    "GET /api/v1/trends": (ADMINISTRATORS, 200),
}
FORM = {"name": "pacs", "roles": "senior"}  # enough for each form
BODIES = {
    "readings": {
        "version": 1,
        "role": "reading",
        "verdicts": {cases.SOLID: {"diagnosis": "agree"}},
    },
    "preview": {"verdicts": {cases.SOLID: {"diagnosis": "agree"}}},
    "draft": {"number": 1, "comment": "Half a thought"},
    "flag": {"version": 1, "comment": "In the tail"},
}
PATIENT = "Quill^Ottoline"
NUMBERS = itertools.count(1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        yield running


def fresh_path(site, route):
    """With a study and a user of its own, so that no route's action spoils another's."""
    number = next(NUMBERS)
    if "/cases/" in route:
        return case_path(site, route, f"1.2.{number}")
    site.add_study(f"1.2.{number}", patient_name=PATIENT)
    user = site.add_user(f"user{number}", RADIOLOGIST)
    path = route.split()[1].format(study_uid=f"1.2.{number}", user_id=user.id)
    return "/static/site.css" if path == "/static" else path


def case_path(site, route, uid):
    site.add_case(uid, {"PatientName": PATIENT}, pdac=[] if "flag" in route else [cases.solid()])
    place = {"study_uid": uid, "series_uid": "1.2.3.4", "stack": 0, "plane": "axial", "index": 0}
    path = route.split()[1].format(case_uid=uid, **place)
    if "/series" not in route:
        return path
    looker = site.browser(site.add_user(f"looker{uid}", RADIOLOGIST).name)
    stamp = looker.get(SERIES.format(**place), params={"version": 1}).json()["stamp"]
    return f"{path}?version=1&stamp={stamp}"


def test_the_table_knows_every_route(site):
    served = {
        f"{method} {route.path}"
        for route in iter_route_contexts(site.app.routes)
        for method in (route.methods or {"GET"}) - {"HEAD"}
    }
    assert served == set(ROUTES)


def test_the_site_will_not_start_with_a_route_without_auth():
    router = APIRouter()
    router.get("/patients")(lambda: [PATIENT])
    with pytest.raises(TypeError, match="/patients has no auth"):
        require_auth([router])


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_admits_its_roles_and_nobody_else_and_audits_them(site, route):
    (allowed, status), method, path = ROUTES[route], route.split()[0], fresh_path(site, route)
    body = BODIES.get(route.rpartition("/")[2])

    def ask(client, **fields):
        sent = {"data": FORM | fields if method == "POST" else None}
        if body:
            sent = {"json": body, "headers": {"X-CSRF-Token": fields.get("csrf", "")}}
        answer = client.request(method, path, **sent)
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert answer.headers["cache-control"] == "no-store" or path.startswith("/static")
        assert not re.search(r"<script(?![^>]* src=)|<style| style=| on\w+=", answer.text)
        return answer

    def last_entry():
        (entry,) = site.audit(limit=1)
        return entry["user_name"], entry["outcome"]

    nobody = ask(site.browser())
    assert "Quill" not in nobody.text
    if allowed is PUBLIC:
        assert nobody.status_code == status
        return
    if path.startswith("/api/"):
        assert nobody.status_code == 401
    else:
        assert (nobody.status_code, nobody.headers["location"][:6]) == (303, "/login")

    for role in ROLES:
        if body and role == SENIOR:  # a case takes such an entry only once
            path = fresh_path(site, route)
        browser = site.browser(role)
        token = browser.csrf() if method == "POST" else ""
        if method == "POST":
            assert ask(browser, csrf=site.browser(role).csrf()).status_code == 403
        entries = len(site.audit())
        answer = ask(browser, csrf=token)
        assert len(site.audit()) == entries + 1
        if role in allowed:
            assert answer.status_code == status, answer.text
            assert last_entry() == (role, "done" if status < 400 else "failed")
        else:
            assert (answer.status_code, last_entry()) == (403, (role, "refused"))
            assert "Quill" not in answer.text

        if body and role in allowed:
            path = fresh_path(site, route)
        by_token = ask(site.program(role))
        if not path.startswith("/api/"):
            assert by_token.headers["location"].startswith("/login")
        else:
            assert by_token.status_code == (status if role in allowed else 403)

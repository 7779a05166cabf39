"""Actions redirect; a refused form keeps its entries; held studies; trying the routing."""

import html
import re

import pytest

from dicom_node.config.loading import parse_routing
from pipelines.errors import InputError
from storage.spool import Spool
from tests.support import cases
from tests.support.images import series
from tests.support.site import PASSWORD, Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site") / "data") as running:
        yield running


def faults(answer):
    """By the field that each is tied to."""
    assert answer.is_client_error, answer.text
    found = dict(re.findall(r'id="(\w+)-fault" role="alert">([^<]*)', answer.text))
    for name in found:
        assert re.search(f'name="{name}"[^>]* aria-describedby="{name}-fault"', answer.text)
    return {name: html.unescape(message) for name, message in found.items()}


def test_a_link_is_shown_once_after_a_redirect_and_only_to_that_session(site):
    browser, other = site.browser("administrator"), site.browser("administrator")
    assert browser.submit("/users", name="newcomer", roles="senior").status_code == 303
    assert "code=" not in other.get("/users").text + browser.get("/studies").text
    (code,) = re.findall(r"code=([\w-]+)", browser.get("/users").text)
    assert "code=" not in browser.get("/users").text
    assert site.browser().get("/login", params={"code": code}).is_success


@pytest.mark.parametrize(
    ("field", "typed"),
    [("name", "two words"), ("name", "Senior"), ("full_name", "a=b"), ("roles", [])],
)
def test_a_refused_user_keeps_what_was_typed(site, field, typed):
    entered = {"name": "ida", "full_name": 'Ida "<b>"', "roles": ["senior"]} | {field: typed}
    answer = site.browser("administrator").submit("/users", **entered)
    assert list(faults(answer)) == [field]
    form = answer.text.partition("Add a user")[2]
    values = [html.unescape(v) for v in re.findall(r'type="text" name="\w+" value="([^"]*)"', form)]
    assert values == [entered["name"], entered["full_name"]]
    assert re.findall(r'value="(\w+)" checked', form) == entered["roles"]
    assert site.audit(limit=1)[0]["outcome"] == "failed"


def test_each_other_form_says_which_field_is_wrong(site):
    browser, user = site.browser("administrator"), site.add_user("zed", "senior")
    assert list(faults(browser.submit(f"/users/{user.id}/roles"))) == ["roles"]
    assert list(faults(browser.submit("/account/password", current=PASSWORD))) == ["current"]
    refused = site.browser().sign_in("nobody")
    assert list(faults(refused)) == ["password"] and 'value="nobody"' in refused.text
    search = browser.get("/findings?patient=Quill&examined_since=1.3.26")
    assert "YYYY-MM-DD" in faults(search)["examined_since"]
    assert 'value="Quill"' in search.text and 'value="1.3.26"' in search.text
    backwards = browser.get("/studies?examined_since=2026-03-02&examined_until=2026-03-01")
    assert "before the first day" in faults(backwards)["examined_until"]
    assert "it takes any, solid" in faults(browser.get("/studies?finding=lump"))["finding"]
    no_such_field = browser.get("/audit?status=lost")
    assert not faults(no_such_field) and "it takes receiving" in no_such_field.text


def test_a_held_study_shows_its_identities_and_is_resolved_on_its_page(site):
    def of(name, count, number):
        tags = {"StudyInstanceUID": "7.1", "SeriesInstanceUID": f"7.1.{number}"}
        images = series(range(count), PatientName=name, PatientID=name[:3], **tags)
        for n, image in enumerate(images):
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = f"7.1.{number}.{n}"
        return images

    def seen():
        return re.search(r'name="seen" value="(\w+)"', browser.get("/studies/7.1").text)[1]

    node = cases.Site(site.settings.data_dir.parent, images=of("Quill", 5, 1) + of("Wren", 2, 2))
    browser, spool = site.browser("administrator"), Spool(site.settings.data_dir)
    listed = re.findall(
        r'<bdi>(\w+)</bdi></label>.*?"number">(\d+)', browser.get("/studies/7.1").text, re.S
    )
    assert listed == [("Quill", "5"), ("Wren", "2")]

    both = browser.submit("/studies/7.1/resolve", keep=[1, 2], seen=(stale := seen()))
    assert "conflict" in faults(both)["keep"] and both.text.count(" checked") == 2
    assert "Choose" in faults(browser.submit("/studies/7.1/resolve", seen=stale))["keep"]
    node.receive(of("Abel", 1, 3))  # which takes the number 1
    late = browser.submit("/studies/7.1/resolve", keep=1, seen=stale)
    assert "changed meanwhile" in faults(late)["keep"] and " checked" not in late.text
    assert len(spool.images("7.1")) == 8

    shown = browser.submit_and_follow("/studies/7.1/resolve", keep=2, seen=seen()).text
    assert "Released by administrator; 3 image(s) moved" in shown and 'name="keep"' not in shown
    assert sorted(spool.images("7.1")) == [f"7.1.1.{n}" for n in range(5)]
    assert len(list(spool.root.glob("set-aside/7.1-*/*.dcm"))) == 3
    assert [entry["action"] for entry in site.audit(limit=2)] == ["view study", "resolve study"]


@pytest.mark.slow
def test_changed_rules_are_tried_on_a_stored_study_and_change_nothing(site):
    def named(description, number):
        tags = {"StudyInstanceUID": "7.2", "SeriesInstanceUID": f"7.2.{number}"}
        images = series(range(0, 24, 2), SeriesDescription=description, **tags)
        for n, image in enumerate(images):
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = f"7.2.{number}.{n}"
        return images

    def choices(answer):
        rows = re.findall(r"<tr><td[^>]*>series.*?&#34;(\w+)(.*?)</tr>", answer.text, re.S)[:2]
        return {name: re.findall("first choice|not chosen", cells) for name, cells in rows}

    cases.Site(site.settings.data_dir.parent, images=named("portal", 1) + named("arterial", 2))
    browser, in_use = site.browser("administrator"), site.settings.routing
    first = browser.get("/studies/7.2/routing")
    assert choices(first) == {"portal": ["first choice"], "arterial": ["not chosen"]}
    assert "tags, not pixels" in first.text
    rules = html.unescape(re.search(r"<textarea[^>]*>(.*)</textarea>", first.text, re.S)[1])

    tried = browser.submit("/studies/7.2/routing", rules=rules.replace("portal|", "arterial|"))
    assert choices(tried) == {
        "arterial": ["not chosen", "first choice"],
        "portal": ["first choice", "not chosen"],
    }
    assert "These rules change the first choice" in tried.text

    typed = "ct: {require: [{tag: SliceCont, at_least: 3}]}"
    refused = browser.submit("/studies/7.2/routing", rules=typed)
    assert "did you mean 'SliceCount'" in faults(refused)["rules"] and typed in refused.text
    assert site.settings.routing is in_use


def test_rules_are_read_with_or_without_their_heading_and_bad_yaml_names_its_line():
    rule = "{ct: {min_age_years: 3}}"
    assert parse_routing(rule) == parse_routing(f"routing: {rule}") != parse_routing("")
    with pytest.raises(InputError, match="YAML from line 2"):
        parse_routing("ct:\n  require: [a\n")


def test_a_rule_that_has_slipped_out_of_its_section_is_not_ignored():
    whole_file = "data_dir: data\nrouting:\n  ct: {min_age_years: 3}\n"
    assert parse_routing(whole_file).ct.min_age_years == 3
    with pytest.raises(InputError, match="'adpkd' is outside routing"):
        parse_routing(whole_file + "adpkd: {enabled: false}")

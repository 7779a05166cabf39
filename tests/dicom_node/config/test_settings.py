import inspect
import runpy
from pathlib import Path

import pytest
import yaml

from dicom_node.config.loading import load_settings
from dicom_node.config.routing import Routing
from dicom_node.config.settings import Settings
from pipelines.catalogue import TITLES
from pipelines.errors import InputError
from tests.support.paths import ROOT

SHIPPED = ROOT / "config.yaml"
CT_PIPELINES = ["subregion", "pdac", "pcn"]
THIN = "require: [{tag: SliceStepMm, at_most: 3}]"
PACS = "{name: pacs, ae_title: PACS, host: 127.0.0.1, port: 104}"


def load(text, encoding="utf-8"):
    Path("site").mkdir(exist_ok=True)
    Path("site/config.yaml").write_text(text, encoding=encoding)
    return load_settings(Path("site/config.yaml"))


def test_the_shipped_config_lists_every_key_with_its_default():
    defaults = Settings().model_dump(exclude={"data_dir"})
    assert load_settings(SHIPPED).model_dump(exclude={"data_dir"}) == defaults
    written = yaml.safe_load(SHIPPED.read_text())
    assert set(written) == set(Settings.model_fields)
    assert all(
        set(written[key]) == set(value)
        for key, value in defaults.items()
        if isinstance(value, dict)
    )


def test_every_pipeline_has_a_rule_and_those_for_ct_share_one():
    routing = load("routing: {ct: {min_age_years: 12}}").routing
    assert list(routing.enabled()) == list(TITLES)
    assert routing.enabled() == dict.fromkeys(CT_PIPELINES, routing.ct) | {"adpkd": routing.adpkd}
    assert (routing.ct.min_age_years, routing.adpkd.min_age_years) == (12, 18)


@pytest.mark.parametrize(
    ("off", "left"),
    [("pcn", ["subregion", "pdac", "adpkd"]), ("ct", ["adpkd"]), ("adpkd", CT_PIPELINES)],
)
def test_a_pipeline_or_a_whole_rule_can_be_switched_off(off, left):
    assert list(load(f"routing: {{{off}: {{enabled: no}}}}").routing.enabled()) == left


def test_a_further_pipeline_in_the_catalogue_gets_the_ct_rule_and_a_switch(monkeypatch):
    monkeypatch.setitem(TITLES, "fat", "Fat fraction")
    extended = runpy.run_path(inspect.getfile(Routing))["Routing"]
    assert extended(ct={"min_age_years": 12}).enabled()["fat"].min_age_years == 12
    assert "fat" not in extended(fat={"enabled": False}).enabled()


def test_rules_under_each_ct_pipeline_that_agree_become_the_one_rule():
    released = load(
        f"""routing:
        subregion: {{enabled: true, modality: CT, {THIN}}}
        pdac: {{require: [{{at_most: 3.0, tag: slicestepmm}}]}}
        pcn: {{enabled: false, {THIN}}}"""
    )
    assert released == load(f"routing: {{ct: {{{THIN}}}, pcn: {{enabled: false}}}}")


def test_the_rule_of_a_disabled_pipeline_need_not_agree():
    off = "{enabled: false, min_age_years: 50}"
    released = load(f"routing: {{subregion: {off}, pdac: {{{THIN}}}, pcn: {off}}}")
    assert released.routing.enabled()["pdac"] == load(f"routing: {{ct: {{{THIN}}}}}").routing.ct
    assert list(released.routing.enabled()) == ["pdac", "adpkd"]


def test_rules_for_each_ct_pipeline_in_the_environment_must_agree_too(monkeypatch):
    for name in CT_PIPELINES:
        monkeypatch.setenv(f"PANCREAS_ROUTING__{name.upper()}__EXCLUDE", "[]")
    assert load("").routing.ct.exclude == []
    monkeypatch.delenv("PANCREAS_ROUTING__PCN__EXCLUDE")
    with pytest.raises(InputError, match="differ in exclude; .*PANCREAS_ROUTING__CT__"):
        load("")


def test_the_environment_overrides_one_key_and_leaves_its_neighbours(monkeypatch):
    monkeypatch.setenv("PANCREAS_NODE__PORT", "104")
    settings = load("node: {port: 1, ae_title: MINE}")
    assert (settings.node.port, settings.node.ae_title) == (104, "MINE")


@pytest.mark.parametrize("name", ["PANCREAS_NODE__PROT", "PANCREAS_NOED__PORT", "PANCREAS_DATADIR"])
def test_a_mistyped_variable_is_an_error(monkeypatch, name):
    monkeypatch.setenv(name, "104")
    with pytest.raises(InputError, match="did you mean"):
        load("")


def test_paths_start_beside_the_config(tmp_path):
    assert load("data_dir: spool").data_dir == tmp_path / "site" / "spool"
    web = load("web: {certificate: a.pem, private_key: b.pem}").web
    assert web.certificate == tmp_path / "site" / "a.pem"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(encoding):
    assert load("# Zürich\r\nnode:\r\n  port: '104'\r\nresults:\r\n", encoding).node.port == 104


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node: {quiet_secs: 3}", "node: unknown key 'quiet_secs'; did you mean 'quiet_seconds'"),
        ("Peers: []", "did you mean 'peers'"),
        ("_env_file: x", "unknown key '_env_file'"),
        ("node: {host: 127.0..1}", "not an address"),
        ("node: {port: 70000}", "node.port"),
        ("node: {ae_title: SEVENTEEN_LETTERS}", "not an AE title"),
        ("node: {host: 0.0.0.0}", "there are no peers"),
        ("node: {host: ''}", "there are no peers"),
        ("web: {host: 0.0.0.0}", "unencrypted"),
        ("web: {certificate: a.pem}", "needed together"),
        ("web: {host: 0.0.0.0, proxies: 192.0.2.1}", "proxies needs url"),
        ("web: {proxies: 0.0.0.0/0}", "would trust any address"),
        ("web: {proxies: '*'}", "does not appear to be an IPv4 or IPv6 network"),
        ("web: {url: 'http://node.invalid'}", "starts with https://"),
        ("web: {url: 'https://node.invalid/pancreas'}", "write https://NAME"),
        ("node: {port: 1}\nnode: {port: 2}", "'node' appears twice"),
        ("node:\n\tport: 1", "line 2"),
        ("retention: {images_days: 30d}", "a number of days, with no unit or comma, or null to"),
        ("retention: {images_days: 0}", "greater than 0, or null to keep for ever"),
        ("alerts: {low_disk_gb: 10%}", "alerts.low_disk_gb: write a number of GB"),
        ("priors: {most_studies: all}", "write a whole number"),
        ("retention:\nimages_days: 3", "'images_days'; indent it beneath retention"),
        ("commitment: true", "indent it beneath an entry of peers"),
        ("xyz: 1", "retention, alerts, web"),
        ("tls: true", "tls: this is a section"),
        ("peers: {name: pacs}", "begin each entry with '- '"),
        ("analysis: {device: GPU}", "write auto, cpu, cuda or cuda:N"),
        (
            "node: {tls_port: 11112}\ntls: {certificate: a, private_key: b, trusted: c}",
            "node.port and node.tls_port are both 11112",
        ),
        ("- a list", "keys and values"),
        (f"peers: [{PACS}, {PACS}]", "two peers have the name"),
        ("peers: [{name: a, ae_title: A, host: h}]", "needs a port"),
        (
            f"peers: [{PACS}, {{name: b, ae_title: B, host: h, results_to: pcas}}]",
            "did you mean 'pacs'",
        ),
        (
            "routing: {ct: {require: [{tag: BodyPartExamind, present: true}]}}",
            "'BodyPartExamined'",
        ),
        ("routing: {ct: {require: [{tag: KVP, matches: '('}]}}", "not a regular expression"),
        ("routing: {ct: {require: [{tag: KVP}]}}", "needs one of"),
        ("routing: {ct: {modality: MR}}", "should be 'CT'"),
        ("routing: {pcn: {modality: MR}}", "routing.pcn.modality: Input should be 'CT'"),
        ("routing: {pcn: {enabeld: no}}", "routing.pcn: unknown key 'enabeld'; did you mean"),
        ("routing: {pcn: no}", "routing.pcn: this is a section"),
        (
            f"routing: {{subregion: {{{THIN}}}}}",
            "subregion, pdac, pcn differ in require; write the rule that you want under routing.ct",
        ),
        (
            "routing: {ct: {min_age_years: 0}, subregion: &old {min_age_years: 18}, "
            "pdac: *old, pcn: *old}",
            "ct, subregion, pdac, pcn differ in min_age_years",
        ),
    ],
)
def test_a_bad_config_names_its_cause(text, message):
    with pytest.raises(InputError) as error:
        load(text)
    assert message in str(error.value)


def test_text_that_looks_like_a_number_stays_as_typed():
    settings = load(
        "node: {ae_title: 0123}\n"
        "routing: {ct: {require: [{tag: StudyID, one_of: [007, 1.10, NO]}]}}"
    )
    assert settings.node.ae_title == "0123"
    assert settings.routing.ct.require[0].one_of == ["007", "1.10", "NO"]


def test_results_go_to_the_sender_or_where_it_says_and_never_to_everyone():
    settings = load(
        f"""peers:
        - {PACS}
        - {{name: other, ae_title: OTHER, host: h, port: 104}}
        - {{name: ct, ae_title: CT, host: h, results_to: [pacs]}}
        - {{name: mute, ae_title: MUTE, host: h, send_results: no}}"""
    )
    routes = {sender: settings.destinations({sender}) for sender in ("PACS", "OTHER", "CT", "MUTE")}
    assert routes == {"PACS": ["pacs"], "OTHER": ["other"], "CT": ["pacs"], "MUTE": []}

"""What can be checked of `deploy/` without a container engine or a running systemd."""

import json
import re
import shlex
import ssl
import subprocess
import tomllib
import urllib.request

import yaml

from dicom_node.config.settings import Settings
from tests.support.images import image, save
from tests.support.paths import ROOT
from tests.support.peers import call, wait_for
from tests.support.running import COMMAND

TOP = ROOT
DEPLOY = TOP / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
ENDED = ("Success", "Failure")
UNIT = (DEPLOY / "pancreas-node.service").read_text()


def test_the_image_gets_what_the_package_is_built_from_and_nothing_else():
    project = tomllib.loads((TOP / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "constraints.txt", project["project"]["readme"]}
    needed |= {*project["project"]["license-files"]}
    needed |= {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]}
    lines = re.findall(r"^COPY ([^-].*)", DOCKERFILE, re.MULTILINE)
    assert {name for line in lines for name in line.split()[:-1]} == needed
    ignored = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    assert "*" in ignored and {line[1:] for line in ignored if line[0] == "!"} == needed


def test_the_image_runs_as_the_user_that_owns_its_volume():
    last_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    (user,) = re.findall(r"^USER (\d+)", last_stage, re.MULTILINE)
    assert user != "0" and f"--uid {user} " in last_stage


def test_compose_publishes_ports_on_loopback_only_and_mounts_files_that_exist():
    for service in COMPOSE.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        mounted = [volume.split(":")[0] for volume in service["volumes"]]
        assert all((DEPLOY / name).is_file() for name in mounted if name.startswith("."))
    # Options are parsed before --help is answered.
    subprocess.run([*COMMAND, *COMPOSE["worker"]["command"], "--help"], check=True)


def test_the_node_is_given_longer_to_stop_than_it_takes():
    (unit,) = re.findall(r"^TimeoutStopSec=(\d+)", UNIT, re.MULTILINE)
    for seconds in (unit, COMPOSE["node"]["stop_grace_period"].removesuffix("s")):
        assert int(seconds) > Settings().analysis.stop_seconds + 5


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(tmp_path):
    unit = tmp_path / "pancreas-node.service"
    unit.write_text(UNIT.replace("/opt/pancreas-node/bin/pancreas-node", shlex.join(COMMAND)))
    assert unit.name not in call("systemd-analyze", "verify", unit).stderr
    call("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


def test_the_compose_files_work_together_and_orthanc_forwards_again_what_was_refused(
    study, orthanc, node, shared_postgres, tmp_path
):
    """The same programs and settings, with loopback in place of the containers' addresses."""
    data_dir = node.folder / "data"
    data_dir.mkdir()
    certificate = COMPOSE["certificate"]
    subprocess.run(certificate["entrypoint"] + certificate["command"], cwd=data_dir, check=True)
    ours = (DEPLOY / "compose-config.yaml").read_text()
    ours = yaml.safe_load(ours.replace(certificate["working_dir"], str(data_dir)))
    theirs = (DEPLOY / "compose-orthanc.json").read_text()
    theirs = json.loads(theirs.replace("/etc/orthanc", str(DEPLOY)))
    (peer,) = ours["peers"]
    assert theirs.pop("DicomModalities") == {"pancreas": ["PANCREAS", "node", ours["node"]["port"]]}
    assert {peer["host"], "node"} <= set(COMPOSE) and "@postgres:" in ours["database_url"]
    port = node.settings["web"]["port"]
    ours |= {
        "database_url": shared_postgres.new_database(),
        "peers": [peer | {"host": "127.0.0.1", "port": orthanc.port}],
        "node": node.settings["node"] | {"min_free_gb": 10**6},
        "web": ours["web"]
        | {"host": "127.0.0.1", "port": port, "url": f"https://localhost:{port}"},
    }
    node.configure(**ours)
    node.start()
    orthanc.stop()
    orthanc.start(
        **theirs | {"StableAge": 1, "AuthenticationEnabled": False, "ExecuteLuaEnabled": True}
    )

    orthanc.upload(study)
    wait_for(lambda: "will be sent again" in (orthanc.folder / "output").read_text())
    wait_for(lambda: all(job["State"] in ENDED for job in orthanc.ask("/jobs?expand")))
    assert not node.spooled()
    node.kill()
    node.configure(node=node.settings["node"] | {"min_free_gb": 0})
    node.start()
    an_hour_on = "local clock = os.time; os.time = function() return clock() + 3600 end"
    orthanc.fetch("/tools/execute-script", an_hour_on.encode())
    orthanc.upload(save([image(0, Modality="OT")], tmp_path / "other"))
    node.reaches("sent", images=len(study))
    held = [series["MainDicomTags"]["Modality"] for series in orthanc.ask("/series?expand")]
    assert (held.count("SR"), held.count("SEG")) == (2, 1)

    trust = ssl.create_default_context(cafile=ours["web"]["certificate"])
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    assert json.load(urllib.request.build_opener(*handlers).open(f"{node.url}/healthz"))

"""Which build of PyTorch `make setup` takes, with stand-ins for pip and the GPU's driver."""

import os
import shutil
import subprocess

import pytest

from tests.support.paths import ROOT

PIP = """
case "$*" in
  *--no-index*) source=disk ;;
  *"--retries 0 --timeout 10 --index-url "*/whl/cpu) source=cpu ;;
  *--editable*) source=usual ;;
esac
echo $source >> asked
case " $REACHABLE " in *" $source "*) ;; *) exit 1 ;; esac
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    "has_gpu, options, reachable, asked",
    [
        (False, [], "cpu usual", "disk cpu usual"),
        (False, [], "disk usual", "disk usual"),
        (False, [], "usual", "disk cpu usual"),
        (False, ["TORCH=cuda"], "disk cpu usual", "usual"),
        (True, [], "disk cpu usual", "usual"),
    ],
)
def test_without_a_gpu_the_cpu_build_is_tried_first(tmp_path, has_gpu, options, reachable, asked):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    script(tmp_path / ".venv/bin/pip", PIP)
    script(tmp_path / "bin/nvidia-smi", "true" if has_gpu else "false")
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "REACHABLE": reachable}
    command = ["make", "setup", "PYTHON=true", *options]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "asked").read_text().split() == asked.split()

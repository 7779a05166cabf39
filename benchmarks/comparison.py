"""Running the node, its last release and nnU-Net itself, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
RELEASE = "5662762"
DATA = CHECKOUT.parent / "shared" / "data"
NNUNET = CHECKOUT / ".venv" / "nnunet"  # `make reference` fills it


def release_source(folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def python(*arguments: object, environment: Mapping[str, str] | None = None) -> float:
    """Returns the peak memory in GB, which starts from this process's own."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command, env=os.environ | dict(environment or {}), stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{output.read()[-3000:]}")
    return usage.ru_maxrss * 1024 / 1e9


def nnunet(script: str, work: Path, *arguments: object, old: bool = False) -> float:
    if not (NNUNET / ".installed").exists():
        raise RuntimeError("nnU-Net is not installed for comparison; run `make reference`")
    environment = {
        "PYTHONPATH": os.pathsep.join(str(NNUNET / name) for name in ["old"] * old + ["new"]),
        **{f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")},
        "nnUNet_n_proc_DA": "1",
        "nnUNet_def_n_proc": str(len(os.sched_getaffinity(0))),
    }
    if script == "train":  # its augmentation needs a core too
        environment["OMP_NUM_THREADS"] = "1"
    path = CHECKOUT / "benchmarks" / "reference" / f"{script}.py"
    return python(path, *arguments, environment=environment)

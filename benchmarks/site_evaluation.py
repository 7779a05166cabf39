"""How long `evaluate site` takes with 100,000 studies in the log.

    python benchmarks/site_evaluation.py [--studies N] [--outcomes N] [--out FOLDER]

The log is that of `web.py`: invented, and a tenth of it read. Each study that is read or has an
outcome gets a varied copy of the node's own results on a synthetic CT with a cyst, so that they
have their true size. Both commands are timed as whole processes.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import web
from dicom_node.analysis.study_analysis import analyse
from dicom_node.config.settings import Settings
from dicom_node.demo.study import synthetic_study
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.runtime.database import migrated_database
from storage.tables.cases import Case, Reading
from storage.tables.core import PipelineOutcome, Study

TARGET_S = 60
READERS = ("Abara", "Becker", "Costa", "Dubois", "Eriksen", "Fujita")
SCANNERS = ("Maker A 64", "Maker A 256", "Maker B Dual", "Maker C 320")
DIAGNOSES = ("PDAC", "low-grade IPMN", "high-grade IPMN", "low-grade MCN", "SCN", "SPN", "normal")


def _details(real: dict[str, Any], diagnosis: str, chance: random.Random) -> dict[str, Any]:
    """The invented node is right about nine times in ten."""
    has_solid = chance.random() < (0.85 if diagnosis == "PDAC" else 0.07)
    has_cyst = chance.random() < (0.05 if diagnosis in ("PDAC", "normal") else 0.9)
    score = chance.betavariate(*((6, 2) if has_solid else (1.5 + (diagnosis == "PDAC"), 8)))
    cyst = real["pcn"]["concerns"]["lesions"][0]
    features = {k: v and v * chance.lognormvariate(0, 0.3) for k, v in cyst["features"].items()}
    concerns: dict[str, dict[str, Any]] = {
        "pdac": {"score": score, "lesions": [{"label": "Solid lesion 1", "kind": "solid"}]},
        "pcn": {"lesions": [cyst | {"features": features}]},
    }
    acquisition = {
        "scanner": chance.choice(SCANNERS),
        "phase": chance.choice(("portal", "portal", "arterial")),
        "slice_thickness_mm": chance.choice((1, 2.5, 5)),
    }
    details = {name: own | {"acquisition": acquisition} for name, own in real.items()}
    for name, is_found in (("pdac", has_solid), ("pcn", has_cyst)):
        details[name]["concerns"] = concerns[name] | ({} if is_found else {"lesions": []})
    if chance.random() < 0.03:
        return {name: {"status": "not_assessed", "acquisition": acquisition} for name in real}
    return details


def _rows(
    real: dict[str, Any], diagnoses: dict[int, str], number: int, count: int, chance: random.Random
) -> web.Rows:
    rows = list(web.study_rows(number, count, chance))
    case = next(row for table, row in rows if table is Case)
    if number not in diagnoses and case["state"] != "closed":
        yield from rows
        return
    details = _details(real["pipelines"], diagnoses.get(number, "low-grade IPMN"), chance)
    for table, row in rows:
        if table is Study:  # two studies for each patient
            yield table, row | {"patient_id": f"P{number % (count // 2):07}"}
        elif table is Case:
            yield table, row | {"assignment": real["triage"]}
        elif table is not PipelineOutcome:
            yield table, row
    for name, own in details.items():
        answer = {"pipeline": name, "status": own["status"], "reason": "", "details": own}
        yield PipelineOutcome, {"run_id": number} | answer
    said = {"diagnosis": "IPMN", "grade": "precancerous"}
    for position, reader in enumerate(chance.sample(READERS, case["readings_used"]), 1):
        verdict = said if chance.random() < 0.85 else {"diagnosis": "SCN"}
        verdicts = {subject["label"]: verdict for subject in real["triage"]["subjects"]}
        who = {"reader": reader, "reader_key": reader.lower(), "senior": False, "role": "reading"}
        reading = {"number": position, "version": 1, "verdicts": verdicts, "comment": ""}
        yield Reading, {"study_uid": case["study_uid"]} | who | reading


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds by the clock and of CPU."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "dicom_node", *arguments], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{' '.join(arguments)}` failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100_000)
    parser.add_argument("--outcomes", type=int, help="else a fifth of the studies")
    parser.add_argument("--out", type=Path, help="to keep the report in")
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: web.CORES])
    for name in [name for name in os.environ if name.startswith("PANCREAS_")]:
        del os.environ[name]  # they could name a site's own database
    chance = random.Random(1)
    numbers = chance.sample(range(1, given.studies + 1), given.outcomes or given.studies // 5)
    diagnoses = {number: chance.choice(DIAGNOSES) for number in numbers}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        settings = Settings(data_dir=folder / "data")
        result = analyse("1.2.3", synthetic_study(folder / "study"), folder / "results", settings)
        real = result.model_dump(mode="json")
        with migrated_database(settings) as database:
            web.fill(database, given.studies, partial(_rows, real, diagnoses))
        with (folder / "outcomes.csv").open("w") as file:
            rows = (
                (f"A{n:07}", each, "follow-up" if each == "normal" else "pathology")
                for n, each in diagnoses.items()
            )
            write_csv(file, ("accession", "diagnosis", "basis"), rows)
        out = str((given.out or folder).resolve())
        times = {
            "outcomes import": timed(folder, "outcomes", "import", "outcomes.csv"),
            "evaluate site": timed(folder, "evaluate", "site", "--out", out),
        }
    print(f"{'':18}{'seconds':>9}{'of CPU':>9}")
    for name, (seconds, cpu_s) in times.items():
        print(f"{name:18}{seconds:9.1f}{cpu_s:9.1f}")
    seconds = times["evaluate site"][0]
    print(
        f"evaluate site on {given.studies:,} studies, {len(diagnoses):,} with an outcome: "
        f"{seconds:.0f} s (target: {TARGET_S} s)"
    )
    return int(seconds > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())

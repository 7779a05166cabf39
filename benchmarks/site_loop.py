"""A simulated site goes round the whole loop, with the commands alone.

    python benchmarks/site_loop.py [--quick] [--out FOLDER]

The site's scans are public ones with another kernel, noise and contrast. Its earlier patients are
the bundled recipe's validation patients that have outlines. The node analyses them, simulated
readers correct and sign its findings from those outlines, and the pdac model is fine-tuned on the
export. Its later patients are the recipe's test patients, who only score the two models.

`--quick` takes both groups from the validation patients and trains for a few steps, so its figures
mean nothing. The exit status says whether the loop worked, whichever model did better.
"""

import argparse
import csv
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from scipy import ndimage

from benchmarks.comparison import DATA
from dicom_node.demo import pacs
from dicom_node.reports.spreadsheet import write_csv
from dicom_node.series.convert import derived_uid, write_ct_series
from dicom_node.series.returned_segs import shared_voxels
from dicom_node.series.segs import read_seg_file
from pipelines.geometry.diameters import slice_axes
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.models.folder import BUNDLED
from pipelines.training.cases import Tissue, TrainingCase, load_cases
from pipelines.training.samples import Sample, says_where_tumour_is
from tests.support.outlines import drawn
from tests.support.peers import storescu
from tests.support.running import COMMAND, Node

# mypy: allow-untyped-calls

# None of these was chosen by a result on the test patients.
KERNEL_MM = 1.0  # the standard deviation of a blur within the slice
NOISE_HU, NOISE_GRAIN_MM = 12, 0.8
UNENHANCED_HU, ENHANCEMENT = 40, 0.75  # what lies above the first is scaled by the second
STEPS, QUICK_STEPS = 250, 3
CANDIDATE = "site-pdac"
READERS = ("Abara", "Becker")


class LoopBroke(Exception):
    """The message says which step did not do its work."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise LoopBroke(f"expected that {what}")


def patients_of(quick: bool) -> tuple[list[TrainingCase], list[TrainingCase]]:
    """The earlier and the later ones. LiTS has no outlines here, so it is never trained on."""
    cases = load_cases(BUNDLED / "ct.yaml", DATA, of_gland=False)[1]
    cases = [case for case in cases if says_where_tumour_is(case)]
    validation = [case for case in cases if case.split == "validation"]
    outlined = [case for case in validation if case.labels]
    if not quick:
        return outlined, [case for case in cases if case.split == "test"]
    ill, healthy = ([c for c in outlined if c.no_tumour == answer] for answer in (False, True))
    return ill[:2] + healthy[:1], [*ill[-2:], healthy[-1], validation[-1]]


def as_scanned_here(sample: Sample) -> Volume:
    rng = np.random.default_rng(zlib.crc32(sample.case.name.encode()))
    per_mm = np.array([0, 1, 1]) / sample.grid.spacing_mm
    hu = sample.hu - (1 - ENHANCEMENT) * (sample.hu - UNENHANCED_HU).clip(0)
    noise = ndimage.gaussian_filter(rng.normal(size=hu.shape), NOISE_GRAIN_MM * per_mm)
    hu = ndimage.gaussian_filter(hu, KERNEL_MM * per_mm) + NOISE_HU * noise / noise.std()
    return Volume.of(hu, sample.grid)


@dataclass(frozen=True)
class SitePatient:
    id: str  # and the accession of their one study
    images: list[Path]
    tumour: Mask
    gland: Mask | None  # None where the public data has no outline

    @staticmethod
    def scanned(case: TrainingCase, patient_id: str, day: str, folder: Path) -> "SitePatient":
        sample = Sample.of(case)
        tags = {"AccessionNumber": patient_id, "StudyDate": day, "Manufacturer": "Simulated"}
        volume, folder = as_scanned_here(sample), folder / patient_id
        images = write_ct_series(volume, folder, patient_id, patient_id, "Abdomen", **tags)
        gland = sample.gland if Tissue.PARENCHYMA in sample.given else None
        return SitePatient(patient_id, images, Mask.of(sample.tumour, sample.grid), gland)

    @property
    def study_uid(self) -> str:
        return derived_uid(self.id, "study")

    @property
    def has_tumour(self) -> bool:
        return bool(self.tumour.voxels.any())


class SimulatedSite:
    """A running node and its PACS. It acts on them only by DICOM and by commands."""

    def __init__(self, folder: Path, closing: ExitStack) -> None:
        self.folder, self._inbox = folder, folder / "pacs"
        port = closing.enter_context(pacs.listening(self._inbox))
        peer = {"name": "pacs", "ae_title": pacs.AE_TITLE, "host": pacs.HOST, "port": port}
        self._node = Node(folder / "node", pacs.free_port(), [peer])
        self._node.configure(routing={}, results={"send_not_assessed": True})
        closing.callback(self._node.kill)
        self._node.start()

    def command(self, *words: object) -> str:
        typed = [*map(str, words), "--config", str(self._node.config)]
        done = subprocess.run([*COMMAND, *typed], cwd=self.folder, capture_output=True, text=True)
        said = f"$ pancreas-node {' '.join(typed[:-2])}\n{done.stderr}{done.stdout}\n"
        with (self.folder / "commands.txt").open("a") as file:
            file.write(said)
        expect(done.returncode == 0, f"this would succeed:\n{said}")
        return done.stdout

    def log(self, *options: str) -> Any:
        return json.loads(self.command("log", "--json", *options))

    def store(self, files: Sequence[Path]) -> None:
        storescu(self._node.port, files, "--required", ae_title=pacs.AE_TITLE)

    def wait_for(self, patients: Sequence[SitePatient], pattern: str) -> None:
        """Until the node has printed this of each one's study."""

        def count() -> int:
            printed = set(re.findall(rf"study (\S+): {pattern}", self._node.output()))
            return sum(patient.study_uid in printed for patient in patients)

        for wanted in range(len(patients)):  # each has its own time limit
            self._node.wait(lambda wanted=wanted: count() > wanted)

    def receive(self, cases: Sequence[TrainingCase], prefix: str, day: str) -> list[SitePatient]:
        patients = []
        for number, case in enumerate(cases, 1):
            patients.append(SitePatient.scanned(case, f"{prefix}{number}", day, self.folder / "ct"))
            self.store(patients[-1].images)
        self.wait_for(patients, "sent ")
        return patients

    def segments_of(self, patient: SitePatient) -> dict[str, Array]:
        """The node's, as the PACS got them: their voxels' centres, by label."""
        headers = {
            path: pydicom.dcmread(path, specific_tags=["StudyInstanceUID", "Modality"])
            for path in self._inbox.iterdir()
        }
        return {
            segment.label: segment.points
            for path, header in headers.items()
            if (header.StudyInstanceUID, header.Modality) == (patient.study_uid, "SEG")
            for segment in read_seg_file(path).segments
        }

    def send_outlines(self, patient: SitePatient, label: str = "Tumour") -> None:
        """An empty segment says that there is no tumour."""
        segments = {label: patient.tumour.whole()}
        if patient.gland:
            segments["Pancreas"] = patient.gland.whole()
        file = patient.images[0].with_name("outlines.dcm")
        drawn(list(map(pydicom.dcmread, patient.images)), segments).save_as(file)
        self.store([file])

    def read(self, patient: SitePatient, findings: Sequence[dict[str, Any]]) -> None:
        """Readers who are always right correct the outlines, and sign if there is a finding."""
        outlines, verdicts = self.segments_of(patient), {}
        for finding in findings:
            label = finding["label"]
            if not patient.has_tumour:
                verdicts[label] = "no lesion"
            elif finding["kind"] == "duct":
                verdicts[label] = "agree"
            else:
                is_hit = shared_voxels(outlines[label], patient.tumour.points).any()
                verdicts[label] = "solid tumour" if is_hit else "no lesion"
        hits = [label for label, verdict in verdicts.items() if verdict == "solid tumour"]
        self.send_outlines(patient, *hits[:1])
        options = [f"--verdict={label}={verdict}" for label, verdict in verdicts.items()]
        if patient.has_tumour and not hits:
            options.append(f"--add={_missed(patient.tumour)}")
        for reader in READERS if options else ():
            self.command(
                "cases", "read", patient.study_uid, "--reader", reader, "--confirm", *options
            )

    def import_outcomes(self, patients: Sequence[SitePatient]) -> None:
        rows = (
            (each.id, *(("PDAC", "pathology") if each.has_tumour else ("normal", "follow-up")))
            for each in patients
        )
        with (self.folder / "outcomes.csv").open("w", newline="") as file:
            write_csv(file, ("accession", "diagnosis", "basis"), rows)
        self.command("outcomes", "import", "outcomes.csv")

    def export(self, name: str, test_share: int) -> tuple[set[str], set[str]]:
        """The IDs of the patients to train on, and of those to test."""
        shares = "--test-share", test_share, "--validation-share", 0
        self.command("dataset", "export", "--out", name, *shares)
        ids = {row["case"]: row["PatientID"] for row in self.table(f"{name}-key.csv")}
        cases = load_cases(self.folder / name, of_gland=False)[1]
        train, test = ({ids[c.name] for c in cases if c.split == s} for s in ("train", "test"))
        return train, test

    def table(self, name: str) -> list[dict[str, str]]:
        with (self.folder / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def models_for(self, case: TrainingCase, prefix: str) -> str:
        """Those that analyse a study which arrives now."""
        (patient,) = self.receive([case], prefix, "20250901")
        (study,) = self.log("--study", patient.study_uid)
        return " ".join(study["runs"][-1]["pipelines"]["pdac"]["models"])


def _missed(tumour: Mask) -> str:
    indices = tumour.indices
    z, row, column = indices[np.linalg.norm(indices - indices.mean(axis=0), axis=1).argmin()]
    place = f"series=1; image={z + 1}; column={column}; row={row}"
    return f"{place}; mm={slice_axes(tumour).long.length_mm:.0f}; verdict=solid tumour"


@contextmanager
def step(title: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{time.perf_counter() - began:6.0f} s  {title}", flush=True)


def _say_left_out(patients: Sequence[SitePatient], exported: set[str]) -> None:
    if left_out := [patient.id for patient in patients if patient.id not in exported]:
        print(f"`dataset export` left out {', '.join(left_out)}.")


def learn(site: SimulatedSite, cases: Sequence[TrainingCase], steps: int) -> set[str]:
    """Returns the IDs of the patients that the candidate learned from."""
    with step(f"serve: {len(cases)} earlier patients"):
        patients = site.receive(cases, "EARLIER", "20250301")
    with step("corrected SEGs, and cases read"):
        findings = site.log("--lesions")
        for patient in patients:
            site.read(patient, [each for each in findings if each["patient_id"] == patient.id])
        expect(not json.loads(site.command("cases", "list", "--json")), "all cases were signed")
    with step("outcomes import, evaluate site, dataset export"):
        site.import_outcomes(patients)
        site.command("evaluate", "site", "--out", "evaluation-before")
        trained, tested = site.export("earlier", 0)
        expect(not tested, "all were exported for training")
        _say_left_out(patients, trained)
    with step(f"train --from bundled: {steps} steps"):
        site.command("train", "--from", "bundled", "earlier", "--out", CANDIDATE, "--steps", steps)
        site.command("models", "add", CANDIDATE)
    return trained


def score(site: SimulatedSite, cases: Sequence[TrainingCase], trained: set[str]) -> None:
    with step(f"models shadow, serve: {len(cases)} later patients"):
        site.command("models", "shadow", CANDIDATE)
        patients = site.receive(cases, "LATER", "20250601")
    with step("the shadow's analyses, and reference SEGs"):
        for patient in patients:
            site.send_outlines(patient)
        site.wait_for(patients, f"{CANDIDATE} in the shadow: (?!interrupted)")
        expect("failed" not in site.command("models", "shadow"), "the candidate failed on none")
    with step("outcomes import, evaluate site, dataset export"):
        site.import_outcomes(patients)
        site.command("evaluate", "site", "--out", "evaluation-after")
        page = (site.folder / "evaluation-after" / "report.html").read_text()
        expect("the candidate puts" in page, "the report shows the candidate")
        expect("Dice, lesion" in page, "the report shows Dice against the outlines")
        still_trained, tested = site.export("all", 1)
        expect(still_trained == trained, "the earlier patients, and no others, stayed in training")
        _say_left_out(patients, tested)
    with step("models compare"):
        site.command("models", "compare", "bundled", CANDIDATE, "all")


def switch(site: SimulatedSite, case: TrainingCase) -> None:
    with step("models use, and back"):
        site.command("models", "use", CANDIDATE)
        expect(CANDIDATE in site.models_for(case, "SWITCHED"), "the next study got the candidate")
        site.command("models", "use", "bundled", "--role", "pdac")
        expect(CANDIDATE not in site.models_for(case, "BACK"), "the bundled model came back")


def show(site: SimulatedSite, quick: bool) -> None:
    figures = {row["figure"]: row for row in site.table("comparison/figures.csv")}
    print(f"\n{'':30}{'patients':>9}{'before':>8}{'after':>8}{'change':>8}  95 % interval, paired")
    for title, row in figures.items():
        values = "".join(f"{float(row[key]):z8.3f}" for key in ("a", "b", "difference"))
        interval = " to ".join(f"{float(row[end]):z.3f}" for end in ("low", "high") if row[end])
        print(f"{title:30}{row['patients']:>9}{values}  {interval}")
    answers = site.table("comparison/cases.csv")
    before, after = (sum(bool(r["not_assessed"]) for r in answers if r["model"] == m) for m in "AB")
    print(f"Not assessed, which counts as wrong: {before} before and {after} after.")
    if quick:
        print("This quick run shows only that the loop works.")
    a, b = (float(figures["Tumour Dice"][model]) for model in "ab")
    print(f"At a SIMULATED site, tumour Dice was {a:.2f} before fine-tuning and {b:.2f} after.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--out", type=Path, help="a new folder, to keep the site's files in")
    given = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"the public scans in {DATA} are not there")
    if given.out and given.out.exists():
        sys.exit(f"{given.out} exists; name a new folder")
    for name in [name for name in os.environ if name.startswith("PANCREAS_")]:
        del os.environ[name]  # they could name a site's own database
    logging.getLogger("highdicom").setLevel(logging.ERROR)  # it warns of each empty SEG
    earlier, later = patients_of(given.quick)
    with ExitStack() as closing:
        folder = given.out or Path(closing.enter_context(tempfile.TemporaryDirectory()))
        try:
            with step("in all"):
                site = SimulatedSite(folder.resolve(), closing)
                trained = learn(site, earlier, QUICK_STEPS if given.quick else STEPS)
                score(site, later, trained)
                switch(site, earlier[0])
        except LoopBroke as error:
            sys.exit(f"The loop broke: {error}")
        show(site, given.quick)
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Which patients a model and its ancestors learned from, so that none of them tests it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pipelines.checksums import file_digest
from pipelines.models.folder import BUNDLED, Lineage, is_bundled, peek_card
from pipelines.training.cases import TrainingCase

# Those of the bundled gland and lesion models, which share their data.
BUNDLED_PATIENTS = BUNDLED / "ct-patients.txt"


@dataclass(frozen=True)
class CaseIdentity:
    """A dataset may be made again under new names, so a scan is also known by its file."""

    patients: frozenset[str]
    scans: frozenset[str]

    @staticmethod
    def of(cases: Iterable[TrainingCase]) -> "CaseIdentity":
        cases = list(cases)
        return CaseIdentity(
            frozenset(name for case in cases for name in (case.patient, *case.also_known_as)),
            frozenset(file_digest(case.image)[:12] for case in cases if case.image),
        )

    def is_in(self, lineage: Lineage) -> bool:
        return not (
            self.patients.isdisjoint(lineage.patients) and self.scans.isdisjoint(lineage.scans)
        )


def lineage_of(folder: Path) -> Lineage:
    card = peek_card(folder)
    # By the version, since a site may have its own copy of a bundled model.
    if is_bundled(card.role) and card.version == peek_card(BUNDLED / card.role).version:
        listed = BUNDLED_PATIENTS.read_text(encoding="utf-8").split()
        own = card.lineage or Lineage()
        return own.model_copy(update={"patients": sorted({*own.patients, *listed})})
    return card.lineage or Lineage(unrecorded=[str(card.id)])


def with_cases(lineage: Lineage, cases: Iterable[TrainingCase]) -> Lineage:
    """Validation cases count too, since they set the thresholds."""
    added = CaseIdentity.of(case for case in cases if case.split != "test")
    patients, scans = added.patients.union(lineage.patients), added.scans.union(lineage.scans)
    return lineage.model_copy(update={"patients": sorted(patients), "scans": sorted(scans)})


def descended_from(folder: Path | None) -> Lineage:
    if folder is None:
        return Lineage()
    lineage = lineage_of(folder)
    ancestors = [str(peek_card(folder).id), *lineage.started_from]
    return lineage.model_copy(update={"started_from": ancestors})

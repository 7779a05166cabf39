"""Where a training run keeps its checkpoints."""

import hashlib
from pathlib import Path

from pipelines.errors import InputError
from pipelines.training.cases import TrainingCase


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def work_folder(folder: Path, cases: list[TrainingCase], *settings: object) -> Path:
    """Refuses checkpoints of other data or settings: they may have seen today's test cases."""
    data = [
        (
            case.name,
            case.split,
            case.patient,
            case.no_tumour,
            case.tissues,
            [path and _digest(path) for path in (case.image, case.labels)],
        )
        for case in cases
    ]
    digest = hashlib.sha256(repr((data, settings)).encode()).hexdigest()
    stamp = folder / "inputs.sha256"
    is_foreign = stamp.exists() and stamp.read_text(encoding="ascii") != digest
    if is_foreign and any(folder.glob("*.pt")):
        raise InputError(
            f"{folder} holds checkpoints from other data or settings; remove it to start afresh"
        )
    for labels in folder.glob("*/*.npz") if is_foreign else ():
        labels.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    stamp.write_text(digest, encoding="ascii")
    return folder

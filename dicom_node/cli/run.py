from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import (
    progress_bars,
    say,
    say_unused,
    show_classes,
    show_decisions,
    show_summary,
)
from dicom_node.cli.options import Config, settings_from
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError
from pipelines.progress import tracked

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings


def run(
    source: Annotated[
        Path,
        typer.Argument(metavar="INPUT", help="A folder of DICOM or NIfTI, or one file."),
    ],
    out: Annotated[Path | None, typer.Option(help="Results go to OUT/<study UID>/.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the routing decisions only.")
    ] = False,
    t2: Annotated[bool, typer.Option("--t2", help="NIfTI files are T2 MRI, not CT.")] = False,
    config: Config = None,
) -> None:
    """Analyse studies from files, with no network, queue or database."""
    settings = settings_from(config)
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if out is None and not dry_run:
        raise InputError("say where the results go, with --out DIR")
    from dicom_node.series.nifti_input import is_nifti
    from dicom_node.series.study import files_under

    own = set(out.resolve().glob("*/*-labels.nii.gz")) if out else set()  # of an earlier run
    volumes = [path for path in files_under(source) if is_nifti(path) and path.resolve() not in own]
    if t2 and not volumes:
        raise InputError("--t2 is for a NIfTI file; DICOM says by itself which series are T2")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if out is None or dry_run else out
        studies = {} if volumes == [source] else _find(source)
        converted = _convert(volumes, folder, t2, is_alone=volumes == [source])
        studies |= {uid: files for uid, (_, files) in converted.items()}
        if not studies:
            raise InputError(f"{source} holds no usable CT or MR images in DICOM or NIfTI format")
        niftis = {uid: path for uid, (path, _) in converted.items()}
        if out is None or dry_run:
            _show_routing(studies, settings)
        elif not _analyse(studies, out, settings, niftis):
            raise typer.Exit(1)


def _convert(
    volumes: list[Path], folder: Path, is_t2: bool, is_alone: bool
) -> dict[str, tuple[Path, list[Path]]]:
    """Each NIfTI file as a study, by its UID. In a folder, a bad one stops no other."""
    from dicom_node.series import nifti_input

    studies: dict[str, tuple[Path, list[Path]]] = {}
    for path in volumes:
        try:
            for uid, files in nifti_input.as_study(path, folder, is_t2).items():
                if uid in studies:
                    say_unused([(studies[uid][0], f"{path} is the same file")])
                studies[uid] = path, files
        except InputError as error:
            if is_alone:
                raise
            say_unused([(path, str(error).replace(str(path), "it"))])
    return studies


def _find(source: Path) -> dict[str, list[Path]]:
    from dicom_node.series.study import find_studies

    with progress_bars() as progress:
        studies, damaged = find_studies(source, progress)
    say_unused(damaged.items())
    return studies


def find_or_refuse(source: Path) -> dict[str, list[Path]]:
    """For the commands that take only DICOM from a folder."""
    from dicom_node.series.nifti_input import is_nifti
    from dicom_node.series.study import files_under

    say_unused(
        (p, "only `run` takes NIfTI from a folder") for p in files_under(source) if is_nifti(p)
    )
    if not (studies := _find(source)):
        raise InputError(f"{source} holds no usable CT or MR images in DICOM format")
    return studies


def _show_routing(studies: dict[str, list[Path]], settings: Settings) -> None:
    from dicom_node.analysis.decisions import dry_run
    from dicom_node.series.study import read_study
    from storage.identity import conflicting

    for study_uid, files in studies.items():
        study = read_study(files)
        say(f"Study {study_uid}", "bold")
        if conflicting(list(study.identities)):
            say(
                "Its images carry conflicting patient identities, so it would not be analysed.",
                "yellow",
            )
        show_decisions(decision.model_dump() for decision in dry_run(study, settings.routing))
        say_unused(study.unusable.items())
    say("If the chosen stack does not show the whole pancreas, the next best is tried.")


def _analyse(
    studies: dict[str, list[Path]],
    out: Path,
    settings: Settings,
    niftis: dict[str, Path],
) -> bool:
    """True if every pipeline reached an answer."""
    answered = True
    with progress_bars() as progress:
        progress("analysing", 0, len(studies))
        with heavy_imports():
            from dicom_node.analysis.study_analysis import analyse
        from dicom_node.reports.write import remove_report
        from dicom_node.series.nifti_input import write_labels

        results = []
        for study_uid, files in tracked(studies.items(), "analysing", progress):
            folder = out / study_uid
            remove_report(folder)
            for stale in folder.glob("*-labels.nii.gz"):
                stale.unlink()
            nifti = niftis.get(study_uid)
            labels = partial(write_labels, nifti, folder) if nifti else None
            results.append(
                analyse(study_uid, files, folder, settings, plain_pdf=True, on_findings=labels)
            )
    for result in results:
        say(f"Study {result.study_uid}", "bold")
        show_decisions(decision.model_dump() for decision in result.decisions)
        say_unused(result.unusable_images.items())
        show_summary(result.summary)
        show_classes(result.triage)
        for name, entry in result.pipelines.items():
            if entry.status == "failed":
                answered = False
                say(f"{name}: failed: {entry.reason}", "red")
        say(f"{result.disclaimer} Saved in {out / result.study_uid}")
    return answered

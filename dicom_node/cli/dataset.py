"""`dataset import` and `dataset export`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError

dataset = typer.Typer(help="Make training data.", no_args_is_help=True)
Out = Annotated[Path, typer.Option(help="The dataset folder to make.")]


@dataset.command("import")
def import_dataset(
    source: Annotated[Path, typer.Argument(help="A folder of DICOM CT, and of any SEG files.")],
    out: Out,
    labels: Annotated[
        Path | None, typer.Option(help="A further folder with SEG or NIfTI label files.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(help="Such as tumour=1 for NIfTI, tumour=GTV for SEG, or ignore=Stent."),
    ] = None,
    test_share: Annotated[
        float, typer.Option(min=0, max=1, help="Of the labelled patients, kept for testing.")
    ] = 0.2,
    seed: Annotated[int, typer.Option(help="Of that split.")] = 0,
    config: Config = None,
) -> None:
    """Make a pseudonymised dataset in nnU-Net's layout, grouped by patient."""
    from dicom_node.datasets.gather import attach_labels, find_stacks
    from dicom_node.datasets.segmentations import LabelNames
    from dicom_node.datasets.write import UNLABELLED, choose, write_dataset

    rule, names = settings_from(config).routing.ct, LabelNames(label or [])
    out, folders = out.resolve(), [source, *([labels] if labels else [])]
    for folder in folders:
        if not folder.exists():
            raise InputError(f"{folder} does not exist")
    key = _key_of(out)
    with progress_bars() as progress:
        found = find_stacks(source, rule, _leave_out, progress)
        attach_labels(folders, found, names, progress)
        chosen = choose(found, test_share, seed, _leave_out)
        if not chosen:
            raise InputError(f"{source} holds no CT that the rule routing.ct would take")
        write_dataset(chosen, out, key, progress)
    if names.used:
        say("Segments: " + ", ".join(f"'{label}' as {name}" for label, name in names.used.items()))
    counts = Counter(chosen.values())
    say(
        f"Saved {counts['imagesTr']} training, {counts['imagesTs']} test and "
        f"{counts[UNLABELLED]} unlabelled cases in {out}",
        "bold",
    )
    say(f"{key} says who each is. Keep it apart from the dataset.")


@dataset.command("export")
def export_dataset(
    out: Out,
    label: Annotated[
        list[str] | None,
        typer.Option(help="What a reference's segment is, such as tumour=GTV or ignore=Stent."),
    ] = None,
    test_share: Annotated[
        float, typer.Option(min=0, max=1, help="Of the patients; none exported before is moved.")
    ] = 0.2,
    validation_share: Annotated[
        float, typer.Option(min=0, max=1, help="Likewise, for fitting thresholds.")
    ] = 0.2,
    config: Config = None,
) -> None:
    """Make a dataset from signed cases and reference outlines."""
    from dicom_node.datasets.export import Exporter
    from dicom_node.datasets.segmentations import LabelNames
    from dicom_node.datasets.splits import SPLITS
    from dicom_node.runtime.database import writable_database

    if test_share + validation_share > 1:
        raise InputError("--test-share and --validation-share add up to more than 1")
    shares = 1 - validation_share - test_share, validation_share, test_share
    settings, names, out = settings_from(config), LabelNames(label or []), out.resolve()
    key = _key_of(out)
    with writable_database(settings) as database, progress_bars() as progress:
        if database is None:
            raise InputError(f"there is no log in {settings.database_location}")
        exporter = Exporter(settings, database, names, _leave_out)
        counts = exporter.export(out, key, dict(zip(SPLITS, shares, strict=True)), progress)
    shown = sorted({stratum for _, stratum in counts}, reverse=True)
    show_table(["cases", *SPLITS], ([s, *(counts[split, s] for split in SPLITS)] for s in shown))
    say(f"Saved {counts.total()} cases in {out}", "bold")
    say(f"{key} says who each is. Keep it apart from the dataset.")


def _key_of(out: Path) -> Path:
    key = out.with_name(f"{out.name}-key.csv")
    if key.exists() or out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{key if key.exists() else out} is there already; give another --out")
    return key


def _leave_out(what: str) -> None:
    say(f"Left out {what}", "yellow", error=True)

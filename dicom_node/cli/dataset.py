"""`dataset import`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from dicom_node.cli.display import progress_bars, say
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError

dataset = typer.Typer(help="Make training data.", no_args_is_help=True)


@dataset.command("import")
def import_dataset(
    source: Annotated[Path, typer.Argument(help="A folder of DICOM CT, and of any SEG files.")],
    out: Annotated[Path, typer.Option(help="The dataset folder to make.")],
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
    out = out.resolve()
    key, folders = out.with_name(f"{out.name}-key.csv"), [source, *([labels] if labels else [])]
    for folder in folders:
        if not folder.exists():
            raise InputError(f"{folder} does not exist")
    if key.exists() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{key if key.exists() else out} is there already; give another --out")

    def leave_out(what: str) -> None:
        say(f"Left out {what}", "yellow", error=True)

    with progress_bars() as progress:
        found = find_stacks(source, rule, leave_out, progress)
        attach_labels(folders, found, names, progress)
        chosen = choose(found, test_share, seed, leave_out)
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

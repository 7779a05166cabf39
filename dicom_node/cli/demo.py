import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from dicom_node.cli.display import (
    progress_bars,
    say,
    show_decisions,
    show_summary,
    show_table,
)
from dicom_node.cli.run import find_or_refuse
from dicom_node.runtime.child_process import stop_signals
from pipelines.errors import InputError


def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="DICOM images of your own; else a synthetic CT.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Each demo gets a new folder in here.")] = Path(
        "demo-output"
    ),
    stay: Annotated[
        bool | None,
        typer.Option(help="Keep the reading room open until Ctrl-C. In a terminal, it does."),
    ] = None,
) -> None:
    """Send one study from a stand-in PACS through the node and back, all on loopback."""
    from dicom_node.demo.round_trip import running
    from dicom_node.demo.study import synthetic_study

    files = (
        [path for paths in find_or_refuse(folder).values() for path in paths] if folder else None
    )
    out.mkdir(parents=True, exist_ok=True)
    out /= Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out)).name
    kind = "images" if folder else "synthetic CT images"
    files = files or synthetic_study(out / "study")
    say(f"Sending {len(files)} {kind} from a stand-in PACS to the node.")
    say(
        "The demo treats unvalidated cyst classes as validated, to show every lane. By default "
        "they stay out of the PACS, and their cases get two readers."
    )
    if stay is None:
        stay = sys.stdin.isatty() and sys.stdout.isatty()
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)  # so that the node ends with it
    with running(out) as node:
        with progress_bars() as progress:
            studies, refused = node.round_trip(files, progress)
        _show(studies, refused, out)
        show_table(["name", "password"], node.passwords.items(), "Logins")
        say(f"The reading room and the console: {node.address}", "bold")
        for study in studies:
            if study["summary"]:
                say(f"The case: {node.address}/cases/{study['study_uid']}")
        if stay and studies:
            try:
                say(f"Signed reports arrive in {out / 'pacs'}. Ctrl-C ends the demo.")
                node.process.wait()
                raise InputError(f"the node has stopped; see {out / 'node.log'}")
            except KeyboardInterrupt:
                pass
    say(f"The demo has ended. For its pages: pancreas-node serve --config {out / 'config.yaml'}")
    if not studies or any(study["status"] not in ("sent", "not_assessed") for study in studies):
        raise typer.Exit(1)


def _show(studies: list[dict[str, Any]], refused: dict[Path, str], out: Path) -> None:
    from dicom_node.demo.round_trip import returned_objects
    from dicom_node.results.summary import DISCLAIMER

    for path, why in refused.items():
        say(f"{path} was refused: {why}", "yellow", error=True)
    for study in studies:
        say(f"Study {study['study_uid']}: {study['status']} {study['reason']}", "bold")
        for run in study["runs"][-1:]:
            show_decisions(run["decisions"])
        if summary := study["summary"]:
            show_summary(summary)
    if objects := returned_objects(out):
        show_table(["modality", "series", "file"], objects, "The PACS received")
        say(DISCLAIMER)
    say(f"The node's log: pancreas-node log --config {out / 'config.yaml'}")

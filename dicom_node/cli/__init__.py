"""The `pancreas-node` command. Heavy libraries are imported by the commands that need them."""

import sys

import typer

from dicom_node import NAME, __version__
from dicom_node.cli import (
    admin,
    backup,
    cases,
    check,
    comparison,
    dataset,
    demo,
    evaluation,
    features,
    fetch,
    log,
    models,
    outcomes,
    run,
    serve,
    training,
    users,
)
from dicom_node.cli.audit import audit_commands
from dicom_node.runtime.logs import report_fatal, set_up_logging
from dicom_node.runtime.startup import tune_libraries
from pipelines.errors import InputError

app = typer.Typer(
    name=NAME,
    help="A DICOM node that measures the pancreas. For research use; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, patient data among them
)
for command in (
    serve.serve,
    serve.worker,
    serve.migrate,
    demo.demo,
    run.run,
    check.check,
    log.log,
    admin.rerun,
    admin.resend,
    admin.cancel,
    admin.resolve,
    admin.withdraw,
    admin.merge,
    fetch.fetch,
    backup.backup,
    backup.restore,
    backup.retention,
    features.features,
):
    app.command()(command)
cases.register(app)
app.add_typer(users.users, name="users")
models.models.command()(comparison.compare)
app.add_typer(models.models, name="models")
app.add_typer(outcomes.outcomes, name="outcomes")
app.add_typer(dataset.dataset, name="dataset")
app.add_typer(training.train, name="train")
app.add_typer(evaluation.evaluate, name="evaluate")

audit_commands(app)  # after every command is registered


def _print_version(requested: bool) -> None:
    if requested:
        print(NAME, __version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    set_up_logging()


def main() -> None:
    tune_libraries()
    try:
        app()
    except (InputError, OSError) as error:
        report_fatal(error)
        sys.exit(2)

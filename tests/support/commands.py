"""Running the commands."""

from typer.testing import CliRunner

from dicom_node.cli import app


def invoke(*arguments, status=0):
    """In this process, which has the models loaded already."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done

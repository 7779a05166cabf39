"""A number that the database or the calendar cannot hold is refused by its option's name."""

import pytest

from tests.support.cases import Site
from tests.support.commands import invoke

HUGE = "9" * 20


@pytest.mark.parametrize("command", ["log --limit", "cases list --limit", "retention --in-days"])
def test_a_number_that_is_too_large_or_none_is_refused(tmp_path, command):
    site = Site(tmp_path)
    for number in (HUGE, "nan", "inf", "-1"):
        done = invoke(*command.split(), number, "--config", site.config, status=2)
        assert "Invalid value" in done.stderr
    invoke(*command.split(), 36_500, "--config", site.config)

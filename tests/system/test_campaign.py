"""The short form of `benchmarks/faults.py`: real processes under kills and outages."""

import pytest

from benchmarks.campaign.kills import Stage
from benchmarks.campaign.run import Plan, campaign
from tests.support.peers import program


@pytest.mark.parametrize("on_postgresql", [False, True], ids=["sqlite", "two workers"])
def test_the_short_campaign_breaks_no_promise(on_postgresql, tmp_path):
    kills = {Stage.RECEIVING: 2, Stage.ANALYSING: 1, Stage.PUBLISHING: 1, Stage.SENDING: 2}
    if on_postgresql:
        program("initdb")
    plan = Plan(kills, rounds=1, poisons=() if on_postgresql else (False,))
    report = campaign(tmp_path, on_postgresql, plan)
    print(report, *(file.read_text() for file in tmp_path.glob("*.log")), sep="\n")
    assert report.broken == []
    assert all(report.kills[stage] >= count for stage, count in kills.items())
    assert len(report.episodes) == (7 if on_postgresql else 5)

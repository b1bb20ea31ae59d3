"""All fifteen drills. They need two idle cores for minutes, so pytest runs this file only if it is named."""

import json

import pytest


@pytest.mark.timeout(600)
def test_seawall_passes_every_drill_and_the_usual_recipe_passes_none(user):
    run = user.run("drill", "--json", check=False, timeout=570)
    assert run.returncode == 0, run.stdout + run.stderr
    drills = json.loads(run.stdout)["drills"]
    assert len(drills) == 15
    for drill in drills:  # A drill that the usual site also passes would prove nothing.
        assert not all(it["at_least"] <= it["usual"] <= it["at_most"] for it in drill["counts"]), drill
    assert list(user.scratch.iterdir()) == []

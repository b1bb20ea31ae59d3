import json
import re
import signal

import pytest
from django.core.management import CommandError, call_command

from project.drill import drills
from tests.support.servers import CHECKOUT

WITHOUT_SEAWALL = """
from dataclasses import replace
from project import cli
from project.drill import recipes

recipes.SEAWALL = replace(recipes.USUAL, name="seawall")
cli.main()
"""


def connections_to(redis):
    return redis.info("stats")["total_connections_received"]


def test_drills_count_both_sides_and_touch_nothing_of_the_users(user):
    redis = user.redis.client()
    before = connections_to(redis)
    output = json.loads(user.run("drill", "private-page", "repeated-payment", "--json").stdout)

    assert output["passed"]
    pages, payments = (drill["counts"][0] for drill in output["drills"])
    assert (pages["usual"], pages["seawall"]) == (38, 0)
    assert payments["usual"] > payments["seawall"] == 10
    assert connections_to(redis) == before
    assert [path.name for path in user.folder.iterdir()] == ["seawall.toml"]
    assert list(user.scratch.iterdir()) == []


def test_a_seawall_side_that_fails_is_named_and_gives_status_1(user):
    drill = user.start("drill", "-c", WITHOUT_SEAWALL, "drill", "private-page")
    assert drill.wait(90) == 1
    assert re.search(r"private-page .* 38 +38  FAILED: must be 0\n", drill.log)
    assert "Not passed: private-page." in drill.log


def test_ctrl_c_leaves_no_process_and_no_file(user):
    drill = user.start("drill", CHECKOUT / "manage.py", "drill")
    drill.wait_until(lambda: list(user.scratch.glob("*/seawall/disk/db.sqlite3")))
    assert len(drill.children()) >= 3
    assert drill.stop(signal.SIGINT) == 130
    assert drill.survivors() == []
    assert list(user.scratch.iterdir()) == []
    assert "Traceback" not in drill.log


def listed(capsys, *names):
    call_command("drill", *names, "--list", "--json")
    return [drill["name"] for drill in json.loads(capsys.readouterr().out)]


def test_every_drill_has_a_file_and_a_row_in_the_manual(capsys):
    files = {path.stem.replace("_", "-") for path in (CHECKOUT / "project/drill/drills").glob("[a-z]*.py")}
    assert sorted(listed(capsys)) == sorted(files)
    assert re.findall(r"^\| `([a-z-]+)` \|", (CHECKOUT / "docs/reference/drills.md").read_text(), re.M) == [
        *drills.NAMES
    ]


@pytest.mark.parametrize(
    "typed", [["Two_Beats"], [" two beats"], ["two", "beats"], ["two-beats,", "two-beats"]]
)
def test_a_name_is_read_as_people_type_it(capsys, typed):
    assert listed(capsys, *typed) == ["two-beats"]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [("stampeed", "Did you mean stampede?"), ("redis", "Did you mean wiped-redis?"), ("", "Choose from")],
)
def test_an_unknown_name_starts_nothing_and_gets_advice(typed, advice):
    with pytest.raises(CommandError, match=advice) as raised:
        call_command("drill", typed)
    assert raised.value.returncode == 2

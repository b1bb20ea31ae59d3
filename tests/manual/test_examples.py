import json
import re
import shlex
import tomllib

import pytest
from django.core.management import get_commands, load_command_class

from outbound.testing import Reply, Upstream
from seawall.config import schema
from seawall.config.validation import validate
from tests.manual.reader import runnable
from tests.support.docs import PAGES, examples

TOML = [(page, it) for page in PAGES for it in examples(page, "toml") if not it.startswith("# ruff.toml")]
COMMANDS = [
    (page, line)
    for page in PAGES
    for example in examples(page, "sh")
    for line in re.findall(
        r"(?:^|\$\(|scripts/)seawall ([^)|\n]+)", example.replace("\\\n", ""), re.MULTILINE
    )
]


def test_the_python_examples_run(site):
    with Upstream() as upstream:
        upstream.script("*", Reply(json={"sky": "clear"}))
        site.configure(f"""
            upstreams.weather = {{ url = "{upstream.url}" }}
            upstreams.shop = {{ url = "{upstream.url}", relay = {{}} }}
            webhooks.endpoints.allow_networks = ["127.0.0.1/32"]
        """)
        env = {"DJANGO_SETTINGS_MODULE": "project.settings"}
        assert site.start("reader", "-m", "tests.manual.reader", upstream.url, env=env).wait(100) == 0
    outcomes = json.loads((site.folder / "outcomes.json").read_text())
    assert outcomes == {page: "ran" for page in PAGES if runnable(page)}, "\n".join(outcomes.values())


@pytest.mark.parametrize(("page", "example"), TOML, ids=[page for page, _ in TOML])
def test_a_toml_example_is_a_valid_configuration(page, example, monkeypatch):
    for name in re.findall(r'env = "(\w+)"', example):
        monkeypatch.setenv(name, "whsec_" + "A" * 32)
    assert validate(schema(), tomllib.loads(example), source=page)


@pytest.mark.parametrize(("page", "line"), COMMANDS, ids=[f"{page}: {line[:30]}" for page, line in COMMANDS])
def test_a_command_example_parses(page, line):
    line = line.replace(" ID", f" {'0' * 32}").replace("--demo", "").partition(" > ")[0]
    name, *arguments = shlex.split(line, comments=True)
    assert load_command_class(get_commands()[name], name).create_parser("seawall", name).parse_args(arguments)

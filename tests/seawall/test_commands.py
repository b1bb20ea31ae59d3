import argparse
import json
from io import StringIO

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command, get_commands, load_command_class

OURS = {
    app.name for app in apps.get_app_configs() if app.label.startswith("seawall") or app.name == "project"
}
COMMANDS = sorted(name for name, app in get_commands().items() if app in OURS)


def config(*arguments):
    output = StringIO()
    call_command("config", *arguments, stdout=output)
    return output.getvalue()


def leaves(parser):
    verbs = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return [leaf for each in verbs[0].choices.values() for leaf in leaves(each)] if verbs else [parser]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_and_argument_has_help_and_each_that_reports_has_json(name):
    parser = load_command_class(get_commands()[name], name).create_parser("seawall", name)
    assert parser.description
    for leaf in leaves(parser):
        assert leaf.description, leaf.prog
        assert [action.dest for action in leaf._actions if not action.help] == [], leaf.prog
        assert "--json" in leaf.format_help() or name in ("up", "reload"), leaf.prog


def test_config_shows_defaults_and_what_was_set(settings):
    settings.SEAWALL = {"upstreams": {"Weather": {"url": "http://w.example", "retry": {"delay": "1m"}}}}
    assert "server.threads = 28\n" in config()
    assert config(" upstreams.weather.Retry.delay") == "upstreams.Weather.retry.delay = 60\n"
    assert json.loads(config("--json"))["upstreams"]["Weather"]["retry"]["methods"] == [
        "GET",
        "HEAD",
        "OPTIONS",
    ]
    with pytest.raises(CommandError, match="no setting server.thread. Did you mean threads?"):
        config("server.thread")


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@cache:6379/0",
        "redis://hunter2@cache",
        "rediss://u:hunter2@x/hunter2@cache",
        "redis://u:hunter2?hunter2@cache",
        "redis://u:hunter2,hunter2;hunter2@cache",
        "unix:///run/redis.sock?password=hunter2@hunter2",
        "sentinel://:hunter2@a:26379;sentinel://:hunter2@b:26379",
    ],
)
def test_config_hides_every_secret(settings, monkeypatch, url):
    monkeypatch.setenv("KEY", "hunter2")
    upstream = {"url": "http://w.example", "headers": {"A": "hunter2", "B": {"env": "KEY"}}}
    settings.SEAWALL = {"upstreams": {"weather": upstream}}
    settings.SECRET_KEY, settings.CELERY_BROKER_URL = "hunter2", url
    settings.CACHES = {"default": settings.CACHES["default"] | {"LOCATION": url}}
    shown = config() + config("--json")
    assert 'upstreams.weather.headers.B = "(hidden)"' in shown
    assert "hunter2" not in shown

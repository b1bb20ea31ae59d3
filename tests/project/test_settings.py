import os
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from kombu import Connection
from redis import Redis

from project.data_folder import DataFolder
from project.launcher.redis_server import private_redis
from seawall.errors import ConfigError
from tests.support.servers import CHECKOUT
from tests.support.site import clean_environment
from tests.support.waiting import eventually


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The settings that these variables give, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(**variables):
        with mock.patch.dict(os.environ, variables, clear=True):
            return runpy.run_path(str(CHECKOUT / "project/settings.py"))

    return load


def test_the_defaults_are_private_and_the_same_on_every_start(load, tmp_path):
    first, second = load(), load(DEBUG="", SECRET_KEY=" ", REDIS_URL="")
    assert second["DEBUG"] is False
    assert first["SECRET_KEY"] == second["SECRET_KEY"]
    assert first["CACHES"] == second["CACHES"]
    assert (tmp_path / ".seawall").stat().st_mode & 0o777 == 0o700
    assert (tmp_path / ".seawall/secret-key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("folder", [".seawall", "data", "."])
def test_git_takes_the_users_files_and_none_of_the_data(load, tmp_path, folder):
    (tmp_path / "mine.py").touch()
    (tmp_path / ".gitignore").write_text("*.log")
    (tmp_path / "mine.log").touch()

    load(SEAWALL_DATA_DIR=folder)["DATA_FOLDER"].secret("flower-password", size=10)

    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "."], check=True)
    assert subprocess.check_output(["git", "ls-files"], text=True).split() == [".gitignore", "mine.py"]


@pytest.mark.parametrize("present", [[], ["secret-key", "db.sqlite3", "db.sqlite3-wal"]])
def test_files_in_an_existing_folder_are_private(load, tmp_path, present):
    (folder := tmp_path / "data").mkdir(mode=0o755)
    for name in [*present, "mine"]:
        (folder / name).write_text("x")
        (folder / name).chmod(0o644)

    load(SEAWALL_DATA_DIR="data")

    modes = {name: (folder / name).stat().st_mode & 0o777 for name in [*present, "db.sqlite3", "mine"]}
    assert modes == dict.fromkeys(modes, 0o600) | {"mine": 0o644}


def test_a_site_set_up_by_variables_writes_nothing(load, tmp_path):
    settings = load(
        SECRET_KEY="key",
        DATABASE_URL="postgresql://user:p%40ss@db/name?connect_timeout=9&pgbouncer=true",
        REDIS_URL="redis://cache/1",
        BROKER_URL="rediss://broker/2",
        ALLOWED_HOSTS="a.example, b.example",
        DEBUG="True\r",
    )
    assert list(tmp_path.iterdir()) == []
    assert settings["DATABASES"]["default"]["PASSWORD"] == "p@ss"
    assert settings["DATABASES"]["default"]["OPTIONS"] == {"connect_timeout": 9}
    assert settings["DATABASES"]["default"]["DISABLE_SERVER_SIDE_CURSORS"] is True
    assert settings["CACHES"]["default"]["LOCATION"] == "redis://cache/1"
    assert settings["CELERY_BROKER_URL"] == "rediss://broker/2?ssl_cert_reqs=required"
    assert settings["ALLOWED_HOSTS"] == ["a.example", "b.example"]
    assert settings["DEBUG"] is True


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATABASE_URL", "postgres://user:hunter2#@db/name", "DATABASE_URL must look like"),
        ("DATABASE_URL", "mysql://user:hunter2@db/name", "DATABASE_URL must look like"),
        ("DATABASE_URL", "db.sqlite3", "DATABASE_URL must look like"),
        ("REDIS_URL", "localhost:6379", "REDIS_URL must look like"),
        ("REDIS_URL", "redis://:hunter2/@cache", "REDIS_URL must look like"),
        ("DEBUG", "maybe", "DEBUG must be true or false"),
        ("SEAWALL_DRAIN_DELAY", "-1", "SEAWALL_DRAIN_DELAY must be a number"),
        ("SEAWALL_CONFIG", "missing.toml", "missing.toml: No such file"),
        ("SEAWALL_DATA_DIR", "/dev/null/data", "Cannot use the data folder /dev/null/data"),
    ],
)
def test_a_bad_variable_is_named_and_its_password_is_not(load, name, value, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(**{name: value})
    assert "hunter2" not in str(caught.value)


def test_the_files_drain_delay_wins_over_the_deployments(load, tmp_path):
    assert load(SEAWALL_DRAIN_DELAY="5")["SEAWALL"] == {"server": {"drain_delay": 5}}
    (tmp_path / "seawall.toml").write_text("server.drain_delay = 1")
    assert load(SEAWALL_DRAIN_DELAY="5")["SEAWALL"] == {"server": {"drain_delay": 1}}


def test_an_app_is_found_beside_the_configuration_file(load, tmp_path):
    (tmp_path / "conf/ledger").mkdir(parents=True)
    (tmp_path / "conf/site.toml").write_text('apps = ["ledger"]')
    assert load(SEAWALL_CONFIG="conf/site.toml")["INSTALLED_APPS"][-1] == "ledger"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere", "cannot find"),
        ("no.where", "cannot find"),
        ("./billing", "import name"),
        ("jobs", "already uses"),
    ],
)
def test_an_app_that_cannot_be_used_is_named(load, tmp_path, name, message):
    (tmp_path / "seawall.toml").write_text(f'apps = ["{name}"]')
    with pytest.raises(ConfigError, match=f"{name}.*{message}"):
        load()


@pytest.mark.parametrize("folder", ["data", "a b#c?%20é", "deep/" * 30], ids=["plain", "punctuated", "long"])
def test_the_cache_and_the_broker_reach_the_private_redis_wherever_the_data_is(
    load, folder, monkeypatch, request
):
    monkeypatch.setenv("PATH", clean_environment()["PATH"])
    monkeypatch.delenv("REDIS_URL", raising=False)
    settings = load(SEAWALL_DATA_DIR=folder)
    data = settings["DATA_FOLDER"]
    request.addfinalizer(lambda: shutil.rmtree(data.redis_socket().parent))
    server = private_redis(data)
    server.start()
    request.addfinalizer(server.finish)
    eventually(server.is_ready)

    assert data.redis_socket().parent.stat().st_mode & 0o777 == 0o700
    with Connection(settings["CELERY_BROKER_URL"]) as broker:
        broker.SimpleQueue("greetings").put("hello")
    assert Redis.from_url(settings["CACHES"]["default"]["LOCATION"]).llen("greetings") == 1

    private_redis(data)  # As the next launcher would, if this one and its reaper had been killed.
    eventually(server.has_exited)


def test_starting_together_gives_one_secret_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        keys = set(pool.map(lambda _: DataFolder(tmp_path / "data").secret("key", size=32), range(32)))
    assert len(keys) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[jobs]\r\nlease =\u00a030", "line 2.*no-break space"),
        ("[upstreams.a]\nurl = \u201chttp://a\u201d", "line 2.*left double quotation mark"),
        ("```toml\n[jobs]\n```", "line 1.*Remove the lines with ```"),
        ("[upstreams.a]\nheaders = { Key = hunter2 }", "line 2.*Put text in double quotes"),
    ],
)
def test_a_file_pasted_from_elsewhere_is_refused_with_its_cause(load, tmp_path, text, message):
    (tmp_path / "seawall.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=message) as caught:
        load()
    assert "hunter2" not in str(caught.value)

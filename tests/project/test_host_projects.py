import os
import sys

import pytest

from project.host_projects import choose_settings
from seawall import __version__
from seawall.errors import ConfigError
from tests.support.servers import CHECKOUT
from tests.support.site import Site


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "manage.py").write_text("from django.core.management import execute_from_command_line")
    (tmp_path / "shop_app").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_beside_another_manage_py_a_command_says_to_use_it_and_creates_nothing(tmp_path):
    (tmp_path / "manage.py").touch()

    result = Site(tmp_path, redis=False).run("jobs", "list", check=False)

    assert (result.returncode, os.listdir(tmp_path)) == (1, ["manage.py"])
    assert "python manage.py jobs" in result.stderr


def test_the_version_is_seawalls_and_needs_no_site(tmp_path):
    (tmp_path / "manage.py").touch()

    assert Site(tmp_path, redis=False).run("--version").stdout == f"{__version__}\n"


def test_a_subfolder_with_a_stray_data_folder_is_part_of_the_project(project, monkeypatch):
    (project / "shop_app/.seawall").mkdir()
    monkeypatch.chdir("shop_app")

    with pytest.raises(ConfigError, match="manage.py jobs"):
        choose_settings("jobs")


@pytest.mark.parametrize(
    "prepare",
    [
        lambda folder: (folder / "seawall.toml").touch(),
        lambda folder: os.environ.update(SEAWALL_DATA_DIR="data"),
        lambda folder: (folder / "manage.py").write_text((CHECKOUT / "manage.py").read_text()),
    ],
)
def test_a_site_that_is_meant_to_stand_alone_runs(project, prepare):
    prepare(project)

    choose_settings("jobs")

    assert os.environ["DJANGO_SETTINGS_MODULE"] == "project.settings"


def test_named_settings_are_found_beside_manage_py(project):
    os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"

    choose_settings("jobs")

    assert (os.environ["DJANGO_SETTINGS_MODULE"], sys.path[-1]) == ("mysite.settings", str(project))

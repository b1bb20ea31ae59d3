import sys
import tomllib
from importlib.util import spec_from_file_location
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from seawall import packages
from tests.support.servers import CHECKOUT


def clashes():
    return [(it.id, it.msg) for it in packages.names_do_not_clash()]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Creates files in a folder that comes after Seawall's on the path."""

    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    return write


@pytest.mark.parametrize("file", ["jobs/__init__.py", "jobs.py", "jobs/models.py"])
def test_a_module_that_seawalls_hides_is_named(write, tmp_path, file):
    write(file)
    [(id, message)] = clashes()
    assert id == "seawall.W004"
    assert f"`jobs` hides {tmp_path / 'jobs'}" in message


def test_so_is_one_that_an_editable_install_provides(tmp_path, monkeypatch):
    specs = {"health": spec_from_file_location("health", tmp_path / "health/__init__.py")}
    finder = SimpleNamespace(find_spec=lambda name, *_: specs.get(name))
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finder])
    assert [id for id, _ in clashes()] == ["seawall.W004"]


def test_a_folder_of_data_and_another_copy_of_seawall_are_no_clash(write):
    write("inbound/orders.csv", "jobs/__init__.py", "jobs/apps.py", "seawall/__init__.py", "seawall/apps.py")
    assert clashes() == []


@pytest.mark.parametrize(
    ("name", "needed"), [("dashboard", "knox"), ("relay", "jobs"), ("relay", "outbound")]
)
def test_an_app_that_cannot_start_says_what_it_needs_and_what_it_hides(
    write, tmp_path, monkeypatch, name, needed
):
    app = apps.get_app_config(f"seawall_{name}")
    others = {label: it for label, it in apps.app_configs.items() if it.name != needed}
    monkeypatch.setattr(apps, "app_configs", others)
    with pytest.raises(ImproperlyConfigured, match=rf'Add "{needed}" to INSTALLED_APPS\.$'):
        app.import_models()
    write(f"{name}/__init__.py")
    with pytest.raises(ImproperlyConfigured) as raised:
        app.import_models()
    assert f"If you meant {tmp_path / name}, Seawall's package `{name}` hides it." in str(raised.value)


def test_the_names_are_those_that_the_wheel_installs():
    build = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    assert build["targets"]["wheel"]["packages"] == list(packages.NAMES)

import subprocess
import sys
import tomllib

from tests.support.servers import CHECKOUT


def test_decorators_keep_their_functions_signatures():
    # Strict mode reports an ignore that is not needed, which is what a lost signature would leave.
    # With any option of its own, it could not use the cache that the project's check has just filled.
    command = [sys.executable, "-m", "mypy", "tests/contract/typed_use.py"]
    checked = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_every_package_says_that_it_is_typed():
    wheel = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]
    assert [name for name in wheel["packages"] if not (CHECKOUT / name / "py.typed").exists()] == []

import os
import subprocess
import sys
from pathlib import Path

import pytest

CONFIG = """
[tool.importlinter]
root_packages = ["sample"]
contract_types = ["no_cycles: tests.support.import_cycles.NoCycles"]
contracts = [{ name = "No cycles", type = "no_cycles" }]
"""


@pytest.mark.parametrize(
    ("last_module", "has_cycle"),
    [
        ("import os", False),
        ("import sample.a", True),
        ("def late():\n    import sample.a", True),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import sample.a", True),
    ],
)
def test_the_import_contract_fails_on_a_cycle_and_names_it(tmp_path, last_module, has_cycle):
    (tmp_path / "pyproject.toml").write_text(CONFIG)
    (tmp_path / "sample").mkdir()
    for name, source in {
        "__init__": "",
        "a": "import sample.b",
        "b": "import sample.c",
        "c": last_module,
    }.items():
        (tmp_path / "sample" / f"{name}.py").write_text(source)

    command = [sys.executable, Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert done.returncode == has_cycle, done.stdout + done.stderr
    assert ("sample.a -> sample.b -> sample.c -> sample.a" in done.stdout) == has_cycle

"""The copies of `seawall.toml` that the processes of `seawall up` read, so that an edit cannot break them."""

import os
import shutil
import tempfile
from pathlib import Path

from project.data_folder import CONFIG_COPIES, DataFolder
from seawall.config.file import read

VARIABLE = "SEAWALL_CONFIG_COPY"


def take(data: DataFolder, file: Path) -> Path:
    """Copy the file, and raise `ConfigError` if the copy is invalid, as it may be after a recent edit."""
    data.file(CONFIG_COPIES).mkdir(exist_ok=True)
    descriptor, name = tempfile.mkstemp(".toml", dir=data.file(CONFIG_COPIES))  # Only its owner can read it.
    with open(descriptor, "wb") as copy:
        copy.write(file.read_bytes() if file.exists() else b"")
    read(Path(name))
    return Path(name)


def in_use(data: DataFolder) -> Path:
    """A link to the copy that `up` runs with. It exists only while `up` does."""
    return data.path / CONFIG_COPIES / "current"


def adopt(data: DataFolder, copy: Path) -> None:
    link = copy.with_suffix(".link")
    link.symlink_to(copy.name)
    os.replace(link, in_use(data))


def discard_all(data: DataFolder) -> None:
    shutil.rmtree(data.path / CONFIG_COPIES, ignore_errors=True)

"""The folder where a site on one machine keeps its database, its secret key and its Redis."""

import hashlib
import os
import secrets
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seawall.errors import ConfigError

MAX_SOCKET_PATH_LENGTH = 100  # macOS allows 104 bytes and Linux 108.
DATABASE = "db.sqlite3"
CONFIG_COPIES = "config-copies"  # It is deleted whole, so no folder of the user's may have its name.
_PRIVATE = [
    "secret-key",
    "flower-password",
    *(DATABASE + end for end in ("", "-wal", "-shm", "-journal", "-writers", "-tokens")),
]
_GIT_HEADING = "# Seawall's secrets and data must not be committed."


@dataclass(frozen=True)
class DataFolder:
    """Files are created on first use, so a site that is configured by environment variables needs none."""

    path: Path

    def file(self, name: str) -> Path:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from None
        # A folder that is read-only, or another user's, may still be usable.
        with suppress(OSError):
            self._hide_from_git()
        for private in _PRIVATE:
            with suppress(OSError):
                _restrict(self.path / private)
        return self.path / name

    def database(self) -> Path:
        """The SQLite file. SQLite would create it readable by all, and it copies the mode to its journals."""
        file = self.file(DATABASE)
        # Never open a file that exists, because closing it would release this process's SQLite locks.
        with suppress(OSError):
            file.touch(mode=0o600, exist_ok=False)
        return file

    def secret(self, name: str, size: int) -> str:
        """`size` random bytes in hexadecimal, generated once and kept."""
        file = self.file(name)
        try:
            if not file.exists():
                self._publish(file, secrets.token_hex(size))
            value = file.read_text().strip()
        except OSError as error:
            raise self._unusable(error) from None
        if not value:
            raise ConfigError(f"{file} is empty. Delete it, and a new one is generated.")
        return value

    def redis_socket(self) -> Path:
        """Where the private Redis listens, whether or not it is running.

        Cached values are pickles, so whoever can write to Redis, or pose as it, can run code here. A
        socket in a folder that only this user can enter rules out both, as a port would not.
        """
        folder = self.file("redis")
        if len(os.fsencode(folder / "socket")) > MAX_SOCKET_PATH_LENGTH:
            digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
            folder = Path("/tmp", f"seawall-{os.getuid()}-{digest}")
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            status = folder.lstat()
        except OSError as error:
            raise self._unusable(error) from None
        if status.st_uid != os.getuid():
            raise ConfigError(
                f"{folder} belongs to another user. Run as that user, or set REDIS_URL or SEAWALL_DATA_DIR."
            )
        if status.st_mode & 0o077:  # A copied or restored folder may have lost its mode.
            folder.chmod(0o700)
        return folder / "socket"

    def _hide_from_git(self) -> None:
        file = self.path / ".gitignore"
        present = file.read_text(errors="replace") if file.exists() else ""
        if _GIT_HEADING in present:
            return
        # SEAWALL_DATA_DIR may name a folder that also has files of the user's, which git must still see.
        is_shared = self.path.name != ".seawall" and (self.path == Path.cwd() or any(self.path.iterdir()))
        patterns = [f"/{name}" for name in [*_PRIVATE, CONFIG_COPIES]] if is_shared else ["*"]
        with file.open("a") as rules:
            rules.write("\n".join([*([""] if present else []), _GIT_HEADING, *patterns, ""]))

    def _publish(self, file: Path, value: str) -> None:
        # Link a finished file into place, so that concurrent processes all read one complete value.
        with tempfile.NamedTemporaryFile("w", dir=self.path) as draft:
            draft.write(value + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, file)

    def _unusable(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"Cannot use the data folder {self.path}: {error.strerror}. "
            "Set SEAWALL_DATA_DIR to a folder that you can write to."
        )


def _restrict(file: Path) -> None:
    """A file that was copied, restored or made under a loose umask may be readable by other users."""
    mode = file.lstat().st_mode
    if stat.S_ISREG(mode) and mode & 0o077:
        file.chmod(mode & 0o700)

"""The folder where a site on one machine keeps its database, its secret key and its Redis."""

import hashlib
import os
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

from seawall.errors import ConfigError

MAX_SOCKET_PATH_LENGTH = 100  # macOS allows 104 bytes and Linux 108.


@dataclass(frozen=True)
class DataFolder:
    """Files are created on first use, so a site that is configured by environment variables needs none."""

    path: Path

    def file(self, name: str) -> Path:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from None
        return self.path / name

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

    def _publish(self, file: Path, value: str) -> None:
        # Link a finished file into place, so that concurrent processes all read one complete value.
        with tempfile.NamedTemporaryFile("w", dir=self.path) as draft:
            draft.write(value + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, file)
            except FileExistsError:
                return

    def _unusable(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"Cannot use the data folder {self.path}: {error.strerror}. "
            "Set SEAWALL_DATA_DIR to a folder that you can write to."
        )

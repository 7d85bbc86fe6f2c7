"""S3 keys from a mounted Secret, so that a running pod follows a corrected or rotated one."""

from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from botocore.credentials import CredentialProvider, RefreshableCredentials

KEYS_VARIABLE = "SEEDSWEEP_STORE_KEYS"
# botocore renews credentials from 15 minutes before they expire.
_READ_EVERY_FEW_SECONDS = timedelta(minutes=15, seconds=2)


class MountedKeys(CredentialProvider):
    METHOD = "mounted-secret"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self) -> Any:
        keys = self._read()
        if not (keys["access_key"] and keys["secret_key"]):
            return None
        return RefreshableCredentials.create_from_metadata(keys, self._read, self.METHOD)

    def _read(self) -> dict[str, Any]:
        def value(name: str) -> str | None:
            file = self._folder / name
            # A Secret made with `echo` or --from-file ends in a newline.
            return file.read_text().strip() if file.exists() else None

        return {
            "access_key": value("AWS_ACCESS_KEY_ID"),
            "secret_key": value("AWS_SECRET_ACCESS_KEY"),
            "token": value("AWS_SESSION_TOKEN"),
            "expiry_time": (datetime.now(timezone.utc) + _READ_EVERY_FEW_SECONDS).isoformat(),
        }

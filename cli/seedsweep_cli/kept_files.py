"""Copies the weights and predictions that a sweep kept from its store to its outputs' folder."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from seedsweep_cli.terminal import say
from seedsweep_core.errors import StoreError
from seedsweep_core.store import FolderStore, Store

_FILE = re.compile(
    r"weights/(\w[\w=.-]*/seed-\d+\.safetensors|scaling-\w+\.npz)"
    r"|predictions/\w[\w=.-]*/(seed|split|scaling)-\w+\.(npz|csv)"
)


def copy_weights(store: Store, kept: Iterable[Mapping[str, Any]], out: Path) -> None:
    """`kept` are the `weights` of summary.json."""
    keys = {}
    for each in kept:
        keys[each["file"]] = each["key"]
        if each["key"] and each["scaling_file"]:
            keys[each["scaling_file"]] = each["scaling_key"]
    copy_files(store, keys, out)


def copy_files(store: Store, keys: Mapping[str, str | None], out: Path) -> None:
    """`keys` are by paths below `out`. A file that exists already is not copied again."""
    folder = FolderStore(out)
    for file, key in keys.items():
        if not _FILE.fullmatch(file):
            raise StoreError(
                f"summary.json names {file!r:.100} as a file of weights or predictions"
            )
        if not key or folder.exists(file):
            continue
        if not store.exists(key):  # A later revision may have found other extremes.
            say(f"{store.url}/{key} is gone; `seedsweep replay` makes it again", stderr=True)
            continue
        with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
            store.download(key, Path(scratch, "kept"))
            folder.upload(file, Path(scratch, "kept"))

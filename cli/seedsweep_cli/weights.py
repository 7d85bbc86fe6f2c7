"""Copies the weights that a sweep kept from its store to the folder of its outputs."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from seedsweep_cli.terminal import say
from seedsweep_core.errors import StoreError
from seedsweep_core.store import FolderStore, Store

_FILE = re.compile(r"weights/(\w[\w=.-]*/seed-\d+\.safetensors|scaling-\w+\.npz)")


def copy_weights(store: Store, kept: Iterable[Mapping[str, Any]], out: Path) -> None:
    """`kept` are the `weights` of summary.json. A file that exists already is not copied again."""
    folder, keys = FolderStore(out), {}
    for each in kept:
        keys[each["file"]] = each["key"]
        if each["key"] and each["scaling_file"]:
            keys[each["scaling_file"]] = each["scaling_key"]
    for file, key in keys.items():
        if not _FILE.fullmatch(file):
            raise StoreError(f"summary.json names {file!r:.100} as a file of weights")
        if not key or folder.exists(file):
            continue
        if not store.exists(key):  # A later revision may have found other extremes.
            say(f"{store.url}/{key} is gone; `seedsweep replay` makes it again", stderr=True)
            continue
        with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
            store.download(key, Path(scratch, "weights"))
            folder.upload(file, Path(scratch, "weights"))

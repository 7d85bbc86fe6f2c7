"""Copies the weights, predictions and files that a sweep kept from its store to a folder."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seedsweep_cli.terminal import say
from seedsweep_core.errors import StoreError
from seedsweep_core.records import RunRecord
from seedsweep_core.run_files import KeptFiles, is_safe_name
from seedsweep_core.store import FolderStore, Store
from seedsweep_core.values import file_name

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
    for file, key in keys.items():
        if not _FILE.fullmatch(file):
            raise StoreError(
                f"summary.json names {file!r:.100} as a file of weights or predictions"
            )
        if not key or (out / file).is_file():
            continue
        if store.exists(key):
            _download(store, key, out / file)
        else:  # A later revision may have found other extremes.
            say(f"{store.url}/{key} is gone; `seedsweep replay` makes it again", stderr=True)


@dataclass(frozen=True)
class CopiedRun:
    experiment: str
    record: RunRecord
    files: KeptFiles
    folder: Path
    present: list[str]
    gone: list[str]
    """What the record names and the store no longer has."""


def copy_run(store: Store, experiment: str, record: RunRecord, top: Path) -> CopiedRun:
    """Brings a run's files to a folder below `top`, which never holds those of two tries."""
    files = record.files
    assert files
    in_files = files.prefix.startswith("files/")
    for name in (files.prefix.removesuffix("/"), *files.kept):
        if not (in_files and is_safe_name(name)):
            raise StoreError(
                f"the record of {experiment}, seed {record.seed} names {name!r:.100}, which is "
                "not a safe path"
            )
    parent = top / f"{file_name(experiment)}-{file_name(record.fingerprint)[:8]}"
    folder = parent / f"seed-{record.seed}"
    stored = set(store.keys(files.prefix)) if files.kept else set()
    if stored:
        if not (top / ".gitignore").exists():  # Neither git nor `submit` should take these.
            FolderStore(top).put(".gitignore", b"*\n")
        _start_try(files, folder)
    for name in files.kept:
        if files.prefix + name in stored and not (folder / name).is_file():
            _download(store, files.prefix + name, folder / name)
    fetched = _fetched_to(folder)
    is_here = fetched and fetched.prefix == files.prefix
    present = [name for name in files.kept if is_here and (folder / name).is_file()]
    return CopiedRun(experiment, record, files, folder, present, sorted({*files.kept} - {*present}))


def _fetched_to(folder: Path) -> KeptFiles | None:
    with suppress(OSError, ValueError):
        return KeptFiles.model_validate_json(folder.with_suffix(".json").read_bytes())
    return None


def _start_try(files: KeptFiles, folder: Path) -> None:
    """Notes beside the folder whose files it gets. Those of another try are moved aside."""
    if (earlier := _fetched_to(folder)) and earlier.prefix == files.prefix:
        return
    if folder.exists():
        aside = tempfile.mkdtemp(prefix=f"{folder.name}-earlier-", dir=folder.parent)
        folder.replace(aside)
        say(f"{folder} held the files of another try, which are now in {aside}", stderr=True)
    FolderStore(folder.parent).put(f"{folder.name}.json", files.model_dump_json(indent=2).encode())


def _download(store: Store, key: str, file: Path) -> None:
    """The file appears whole or not at all. It does not pass through /tmp, which may be small."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".seedsweep-", dir=file.parent) as scratch:
            store.download(key, Path(scratch, "draft"))
            Path(scratch, "draft").replace(file)
    except OSError as error:
        raise StoreError(f"cannot write {file}: {error.strerror}") from error

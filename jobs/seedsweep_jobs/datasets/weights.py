"""Finds pretrained weights in a folder or on the Hugging Face hub, and caches them as arrays."""

import re
from pathlib import Path

from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.values import digest
from seedsweep_jobs.datasets.array_cache import PENDING, ArrayCache, CachedArrays, arrays_digest
from seedsweep_jobs.datasets.finder import file_digest

READER_REVISION = 1  # Increase this when the same file would give other arrays.
_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")


class PreparedWeights(CachedArrays):
    arguments: dict[str, int]
    """The model arguments that these weights require, such as `width`."""


def prepare_weights(location: str, cache: ArrayCache) -> PreparedWeights:
    """A name on the hub is looked up once per store, so a new upload there changes no sweep."""
    own, on_the_hub = cache.finder.find(location), _ON_THE_HUB.fullmatch(location)
    if own:
        files = _in_folder(own, location)
        content: object = [file and file_digest(file) for file in files]
    elif on_the_hub:
        content = location
    else:
        raise InputError(f"cannot find {location}; give a folder or a Hugging Face OWNER/NAME")
    key = layout.source_key(digest(["weights", content, READER_REVISION]))
    if prepared := cache.find(PreparedWeights, key):
        return prepared
    if on_the_hub and not own:
        if not cache.write:
            return PreparedWeights(digest=f"{PENDING}{key}", arguments={})
        files = _download(on_the_hub[1], on_the_hub[2])
    from seedsweep_jobs.datasets.readers.vit_weights import read_vit

    arrays, arguments = read_vit(*files, location)
    prepared = PreparedWeights(digest=arrays_digest(arrays, arrays.keys()), arguments=arguments)
    cache.save(prepared, arrays, key)
    return prepared


def _in_folder(path: Path, location: str) -> tuple[Path, Path | None]:
    file = path / _WEIGHTS if path.is_dir() else path
    if file.suffix != ".safetensors" or not file.is_file():
        raise InputError(
            f"{location} has no {_WEIGHTS}. Pickled weights (.bin, .pth) can run code, so save "
            "them again as safetensors"
        )
    config = file.with_name(_CONFIG)
    return file, config if config.is_file() else None


def _download(repository: str, revision: str | None) -> tuple[Path, Path]:
    from huggingface_hub import hf_hub_download

    try:
        config, file = (
            Path(hf_hub_download(repository, name, revision=revision))
            for name in (_CONFIG, _WEIGHTS)
        )
    except Exception as error:  # The hub's client also raises its HTTP library's errors.
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"there is no folder {repository}, and its download from the Hugging Face hub failed "
            f"({cause}); set `weights` to a folder that holds its {_WEIGHTS} and {_CONFIG}"
        ) from None
    return file, config

"""Reads a folder of images per class, perhaps below train/, val/ and test/."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.splits import (
    SPLIT_NAMES,
    Array,
    ParsedData,
    Samples,
    split_and_scale,
)

MAX_BYTES = 16 * 2**30
_NOT_IMAGES = {".txt", ".md", ".csv", ".json", ".xml", ".ini", ".db"}
_LIKE_A_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?)(set|data)?(?![a-z])", re.IGNORECASE)
_MIN_CONTRAST = 32  # Out of 255. 12-bit images saved with 16 bits stay below it.
_USE_NPZ = "save the original pixel values as floats in an .npz"


def read_images(folder: Path, name: str, size: int) -> ParsedData:
    by_name = {path.name.lower(): path for path in _visible(folder) if path.is_dir()}
    train, validation, test = (
        next((by_name[each] for each in names if each in by_name), None) for names in SPLIT_NAMES
    )
    if not train or not any(path.is_dir() for path in _visible(train)):
        train, validation, test = folder, None, None  # "train" is then a class: the vehicle.
    classes = [path.name for path in _visible(train) if path.is_dir()]
    if len(classes) < 2:
        raise InputError(f"{name} needs a folder of images for each class, and at least two")
    for each in filter(_LIKE_A_SPLIT.search, classes):
        if sum(path.is_dir() for path in _visible(train / each)) > 1:
            raise InputError(
                f"{name}: '{each}' looks like a split and not a class; name the splits train, val "
                "and test, or else give the class another name"
            )

    shown_files: list[str] = []

    def samples(split: Path) -> Samples:
        files, labels = [], []
        for place in filter(Path.is_dir, _visible(split)):
            shown = f"{name}/{place.relative_to(folder)}"
            if place.name not in classes:
                raise InputError(f"{shown} is a class that the training images do not have")
            images = [file for file in files_below(place) if file.suffix.lower() not in _NOT_IMAGES]
            if not images:
                raise InputError(f"{shown} holds no images")
            files += images
            labels += [classes.index(place.name)] * len(images)
        check_memory(name, len(files), size)
        by_path = {f"{name}/{file.relative_to(folder)}": file for file in files}
        shown_files.extend(str(file.relative_to(folder)) for file in files)
        return decode_all(by_path, size, Image.Resampling.BILINEAR), np.array(labels, np.int64)

    held_out = (samples(split) if split else None for split in (validation, test))
    parsed = split_and_scale(name, samples(train), *held_out)
    parsed.split.names, parsed.split.classes = np.array(shown_files), np.array(classes)
    if np.ptp(parsed.arrays["inputs"]) < _MIN_CONTRAST:
        raise InputError(f"{name}: all images are nearly blank at 8 bits a channel; {_USE_NPZ}")
    unused = set(by_name.values()) - {train, validation, test} if train != folder else ()
    parsed.notes += [
        f"{name}/{path.name} is not a split, so it is ignored" for path in sorted(unused)
    ]
    return parsed


def check_memory(name: str, images: int, size: int) -> None:
    if images * 3 * size**2 > MAX_BYTES:
        raise InputError(f"{name} needs over {MAX_BYTES >> 30} GiB; lower `params: image_size`")


def decode_all(files: Mapping[str, Path | IO[bytes]], size: int, how: Image.Resampling) -> Array:
    """Returns an array of shape [files, 3, size, size]. The keys name the files in errors."""
    inputs = np.empty((len(files), 3, size, size), np.uint8)
    with ThreadPoolExecutor() as pool:
        for row, pixels in enumerate(pool.map(partial(_pixels, size, how), files, files.values())):
            inputs[row] = pixels
    return inputs


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def files_below(folder: Path) -> list[Path]:
    return [
        file
        for path in _visible(folder)
        for file in (files_below(path) if path.is_dir() else [path])
    ]


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def _pixels(size: int, how: Image.Resampling, place: str, file: Path | IO[bytes]) -> Array:
    try:
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image) or image
            if upright.mode.startswith("I;16"):  # Converting would clip nearly all to white.
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            elif upright.mode in ("I", "F"):
                raise InputError(f"{place} has 32 bits a pixel, on an unknown scale; {_USE_NPZ}")
            elif upright.has_transparency_data:  # On grey, both black and white strokes show.
                background = Image.new("RGBA", upright.size, "grey")
                upright = Image.alpha_composite(background, upright.convert("RGBA"))
            square = upright.convert("RGB").resize((size, size), how)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = str(error).replace(f" '{file}'", "").replace(f" {file!r}", "")
        raise InputError(f"{place} is not a readable image ({cause}); remove it") from None
    return np.asarray(square).transpose(2, 0, 1)

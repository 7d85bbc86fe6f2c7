"""Chooses a requirements file's wheels once, and keeps them and that choice in the store."""

import tempfile
from pathlib import Path

from packaging.utils import parse_wheel_filename

from seedsweep_cli.cluster.requirements import Requirements
from seedsweep_cli.terminal import say
from seedsweep_core import layout
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.packages.environment import Environment, ImageContents, Wheel


def pinned(
    store: Store,
    requirements: Requirements,
    image: ImageContents,
    earlier: Environment | None,
    upgrade: bool,
) -> Environment:
    """`earlier` is what the sweep had. Its versions stay where they fit, unless `upgrade`."""
    source = digest([requirements.digest, image.digest])
    if upgrade:
        earlier = None
    elif not (earlier and earlier.source == source):
        earlier = Environment.find(store, layout.pins_key(source)) or earlier
    current = earlier and earlier.source == source and not requirements.names_local_files
    if earlier and current and all(each.is_stored(store) for each in earlier.wheels):
        return earlier
    say(f"Fetching the packages of {requirements.file.name} for the training image.", stderr=True)
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
        paths = requirements.fetch(image, versions(earlier), Path(scratch))
        wheels = {path: Wheel.of(path) for path in paths}
        for path, wheel in wheels.items():
            if upgrade or not wheel.is_stored(store):
                wheel.upload(store, path)
    environment = Environment(source=source, image=image.digest, wheels=[*wheels.values()])
    environment.save(store, layout.pins_key(source))
    return environment


def versions(environment: Environment | None) -> dict[str, str]:
    parsed = (
        parse_wheel_filename(each.file) for each in (environment.wheels if environment else ())
    )
    return {name: str(version) for name, version, _, _ in parsed}

"""Generates learnable data that needs no download, for testing and timing a machine."""

from pathlib import Path

import numpy as np

_CHANNELS, _CLASSES = 7, 10


def write_series(file: Path, rows: int) -> None:
    """Hourly, with as many channels as ETTh1: daily and weekly waves under noise."""
    generator, hours = np.random.default_rng(0), np.arange(rows)
    phases = generator.random((2, _CHANNELS))
    daily, weekly = np.sin(2 * np.pi * (hours[:, None] / [[[24]], [[168]]] + phases[:, None]))
    values = daily + weekly / 2 + generator.normal(0, 0.5, (rows, _CHANNELS))
    times = np.datetime64("2020-01-01T00:00:00") + hours * np.timedelta64(1, "h")
    lines = (
        ",".join([str(time).replace("T", " "), *(f"{value:.4f}" for value in row)])
        for time, row in zip(times, values, strict=True)
    )
    header = ",".join(["date", *(f"channel{number}" for number in range(_CHANNELS))])
    file.write_text("\n".join([header, *lines, ""]))


def write_images(file: Path, count: int, side: int = 32) -> None:
    """Noise in ten classes, each with a tint of its own."""
    generator, labels = np.random.default_rng(0), np.arange(count) % _CLASSES
    tints = generator.integers(0, 64, (_CLASSES, 1, 1, 3), np.uint8)
    noise = generator.integers(0, 192, (count, side, side, 3), np.uint8)
    np.savez(file, x=noise + tints[labels], y=labels)

"""Keeps track of random generators, so that each run gets its own unless something seeded them."""

from __future__ import annotations

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SHARED: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.getstate()[1],
    "numpy.random": lambda module: _numpy_state(module.get_state(legacy=False)["state"]),
    "torch": lambda module: tuple(module.default_generator.get_state().tolist()),
}
"""How to read the state of each module's global generator."""


def _numpy_state(state: dict[str, Any]) -> object:
    return tuple(tuple(each.tolist()) if hasattr(each, "flat") else each for each in state.values())


def states(modules: dict[str, Any], names: Any = SHARED) -> dict[str, int]:
    """Hashes of integers are the same in every process."""
    found = {}
    for name in names:
        try:
            found[name] = hash(SHARED[name](modules[name]))
        except Exception:  # It has not been imported, or not fully.
            continue
    return found


class Unseeded:
    """Finds the generators that imports create without a seed, by watching what they ask for."""

    def __init__(self) -> None:
        __import__("random")
        self._random: Any = sys.modules["random"]
        self._seed, self._urandom = self._random.Random.seed, self._random._urandom
        self._python: dict[int, Any] = {}
        self._numpy: list[Any] = []
        self._entropy: set[int] = set()

        def seed(generator: Any, a: Any = None, *rest: Any, **options: Any) -> None:
            self._python.pop(id(generator), None)
            if a is None:
                self._python[id(generator)] = generator
            self._seed(generator, a, *rest, **options)

        def urandom(size: int) -> bytes:  # NumPy takes its entropy from here.
            drawn: bytes = self._urandom(size)
            self._entropy.add(int.from_bytes(drawn, "big"))
            return drawn

        self._random.Random.seed, self._random._urandom = seed, urandom  # type: ignore[attr-defined]

    def stop_watching(self) -> None:
        self._random.Random.seed, self._random._urandom = self._seed, self._urandom
        self._torch = getattr(sys.modules.get("torch"), "default_generator", None)
        base = getattr(sys.modules.get("numpy.random"), "BitGenerator", None)
        for each in gc.get_objects() if base else ():
            if base in type(each).__mro__:
                entropy = getattr(each._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy in self._entropy:
                    self._numpy.append(each)

    def reseed(self) -> None:
        """Python itself reseeds the generator of `random` after a fork."""
        for generator in self._python.values():
            generator.seed()
        for generator in self._numpy:
            generator.state = type(generator)().state
        if self._torch:
            self._torch.seed()

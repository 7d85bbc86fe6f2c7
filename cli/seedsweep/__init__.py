"""Measure a model's score as a distribution over random seeds. This is the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seedsweep._sweep import sweep
    from seedsweep_analysis import Analysis, InputError, analyze, analyze_files

__all__ = ["Analysis", "InputError", "analyze", "analyze_files", "sweep"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import seedsweep` costs a training script nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'seedsweep' has no attribute '{name}'")
    return getattr(
        import_module("seedsweep._sweep" if name == "sweep" else "seedsweep_analysis"), name
    )


def __dir__() -> list[str]:
    return __all__

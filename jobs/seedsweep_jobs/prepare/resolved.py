"""What a cell comes to, whether it names a model or a command."""

from dataclasses import dataclass, field
from typing import Any

from seedsweep_core.plan import CommandTask, EngineTask
from seedsweep_core.spec import Metric


@dataclass
class Resolved:
    task: EngineTask | CommandTask
    metrics: list[Metric]
    values: dict[str, Any]
    """Every setting that applies, defaults included."""
    ingredients: dict[str, str]
    own_code: list[str] | None
    """The words that name the user's code and files; None if all code is ours."""
    notes: list[str] = field(default_factory=list)

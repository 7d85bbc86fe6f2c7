"""Keeps a LightningModule from silently relying on the Trainer that the engine does not use."""

import warnings
from typing import Any

from torch import nn

from seedsweep_core.errors import InputError

_PACKAGES = ("lightning", "pytorch_lightning")
# The hooks that can change the weights, the batches or a coefficient of the loss.
_TRAINING_HOOKS = (
    *("on_fit_start", "on_train_start", "on_train_epoch_start", "on_train_epoch_end"),
    *("on_train_batch_start", "on_train_batch_end", "on_before_zero_grad"),
    *("on_before_batch_transfer", "on_after_batch_transfer"),
    *("on_before_backward", "backward", "on_after_backward"),
    *("on_before_optimizer_step", "optimizer_step", "configure_gradient_clipping"),
)


class _NoTrainer:
    """Answers what is true on the engine too. Without it, `current_epoch` would always be 0."""

    global_rank = local_rank = 0
    world_size, is_global_zero, sanity_checking = 1, True, False
    logger = progress_bar_callback = None
    loggers = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(
            f"the module reads `{name}` from Lightning's Trainer, which the engine does not use. "
            "For a schedule, count the steps in a buffer: call "
            '`self.register_buffer("steps", torch.zeros(()))` in `__init__`, and '
            "`if self.training: self.steps += 1` in `loss`. If you need the Trainer, sweep your "
            "training script as a `command`"
        )


def _log(*_: object, **__: object) -> None:
    text = "`self.log` has no effect on the engine; return those figures from `loss`, in a dict"
    warnings.warn(text, stacklevel=1)


def is_lightnings(definition: object) -> bool:
    return definition.__module__.partition(".")[0] in _PACKAGES


def _lightning_parts(module: nn.Module) -> list[nn.Module]:
    parts = (each for each in module.modules() if "_trainer" in vars(each))
    return [each for each in parts if any(map(is_lightnings, type(each).__mro__))]


def guard_trainer(module: nn.Module) -> None:
    for part in _lightning_parts(module):
        vars(part).update(_trainer=_NoTrainer(), log=_log)


def refuse_training_hooks(module: nn.Module) -> None:
    for part in _lightning_parts(module):
        hooks = {name: getattr(part, name, None) for name in _TRAINING_HOOKS}
        if own := [name for name, hook in hooks.items() if hook and not is_lightnings(hook)]:
            raise InputError(
                f"the module defines Lightning's `{'`, `'.join(own)}`, which the engine does not "
                "call. Move whatever changes the training into `loss`, and then add the line "
                f"`{' = '.join(own)} = None` to the class. Or sweep your script as a `command`"
            )

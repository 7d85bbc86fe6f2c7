"""The parameters `pretrained` and `weights` of a catalogue model."""

from typing import Any

from seedsweep_core.catalogue import Model, catalogue
from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.preprocessing import PreparedData, Preprocessor
from seedsweep_jobs.datasets.weights import PreparedWeights
from seedsweep_jobs.prepare.matrix import Configuration

PRETRAINING_PARAMETERS = ("pretrained", "weights")


def weights_location(cell: Configuration, model: Model) -> str | None:
    """Naming weights is asking for them, unless `pretrained` is false."""
    wanted = cell.settings.get("pretrained", "weights" in cell.settings)
    if not isinstance(wanted, bool):
        raise InputError(
            f"{cell.place_of('pretrained')}: should be true or false, found {wanted!r}; "
            "name a folder or a model on the hub as `weights`"
        )
    if not wanted:
        return None
    if not model.pretrained:
        able = ", ".join(name for name, each in catalogue().models.items() if each.pretrained)
        raise InputError(
            f"{_place(cell)}: {cell.settings['model']} takes no pretrained weights; {able} do"
        )
    location = cell.settings.get("weights", model.pretrained.weights)
    if not isinstance(location, str) or not location:
        raise InputError(f"{_place(cell)}: should be a folder or OWNER/NAME, found {location!r}")
    return location


def fitting_weights(
    cell: Configuration,
    location: str,
    arguments: dict[str, Any],
    data: PreparedData,
    preprocessor: Preprocessor,
) -> PreparedWeights:
    if data.input_shape and data.input_shape[0] not in (1, 3):
        raise InputError(
            f"{_place(cell)}: the weights are for colour or grey images, and those of "
            f"{cell.settings['dataset']} have {data.input_shape[0]} channels"
        )
    try:
        weights = preprocessor.weights(location)
    except InputError as error:
        raise InputError(f"{_place(cell)}: {error}") from None
    for name, theirs in weights.arguments.items():
        if arguments[name] != theirs:
            raise InputError(
                f"{_place(cell)}: {location} has {name} {theirs}, and {cell.settings['model']} "
                f"has {arguments[name]}; choose the model that fits, or set `{name}: {theirs}`"
            )
    return weights


def _place(cell: Configuration) -> str:
    return cell.place_of("weights" if "weights" in cell.settings else "pretrained")

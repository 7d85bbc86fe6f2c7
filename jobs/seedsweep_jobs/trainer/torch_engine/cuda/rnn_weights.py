"""Keeps a recurrent layer's weights in one block of memory, so that cuDNN need not copy them."""

from torch import Tensor, nn


def flat_recurrent_weights(module: nn.Module) -> dict[nn.Parameter, nn.Module]:
    """Parameters that cuDNN has laid out in one block for their layer, each with that layer."""
    found: dict[nn.Parameter, nn.Module] = {}
    for layer in module.modules():
        own = list(layer.parameters(recurse=False)) if isinstance(layer, nn.RNNBase) else []
        blocks = {each.untyped_storage().data_ptr() for each in own}
        if len(blocks) == 1 and all(each.requires_grad and each.is_contiguous() for each in own):
            found |= dict.fromkeys(own, layer)
    return found


def with_storage_from(block: Tensor, row: Tensor) -> Tensor:
    """A view of the same memory as `row`, in a storage that starts where `block` does.

    cuDNN uses weights without copying them only if they fill their storage from its start.
    """
    start = block.storage_offset() * block.element_size()
    storage = block.untyped_storage()[start : start + block.nbytes]
    offset = row.storage_offset() - block.storage_offset()
    return row.new_empty(0).set_(storage, offset, row.shape, row.stride())

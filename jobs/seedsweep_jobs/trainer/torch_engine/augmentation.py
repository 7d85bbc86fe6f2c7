"""Shifts and mirrors images on the device.

A sample's crop is encoded in the upper bits of its id. A step therefore takes one tensor of
integers and draws no random numbers, so it can be stacked and replayed like any other step.
"""

import torch
from torch import Tensor
from torch.nn import functional

from seedsweep_jobs.trainer.common.streams import Array

_TOP, _LEFT, _MIRROR = 32, 47, 62  # The lowest bit of each.
_OFFSET_MASK = 2**15 - 1


def with_crops(order: Array, crops: Array) -> Array:
    top, left, mirror = crops.T
    sample_ids: Array = order | top << _TOP | left << _LEFT | mirror << _MIRROR
    return sample_ids


def samples(sample_ids: Tensor) -> Tensor:
    return sample_ids & ((1 << _TOP) - 1)


def cropped(sample_ids: Tensor, margins: list[int], images: Tensor) -> Tensor:
    """`images` is [*sample_ids.shape, channels, height, width]."""
    sample_ids, (height, width), (rows, columns) = sample_ids.flatten(), images.shape[-2:], margins
    padded = functional.pad(images.flatten(0, -4), (columns, columns, rows, rows))
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    top, left = ((sample_ids >> bit) & _OFFSET_MASK for bit in (_TOP, _LEFT))
    crops = windows[torch.arange(len(sample_ids), device=images.device), :, top, left]
    mirrored = (sample_ids >> _MIRROR).bool().view(-1, 1, 1, 1)
    return torch.where(mirrored, crops.flip(-1), crops).reshape(images.shape)

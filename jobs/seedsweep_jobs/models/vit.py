"""The vision transformer, from Dosovitskiy et al., "An Image Is Worth 16x16 Words" (2021)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class ViT(nn.Module):
    def __init__(
        self,
        input_shape: tuple[int, ...],
        classes: int,
        patch: int,
        width: int,
        heads: int,
        layers: int,
        weights: Mapping[str, Any] | None = None,
    ) -> None:
        """Pretrained `weights` cover all layers but the head, and set the size of the images."""
        super().__init__()
        if width % heads:
            raise ValueError(f"width {width} must be a multiple of the {heads} heads")
        given = {name: torch.as_tensor(array) for name, array in (weights or {}).items()}
        channels, grid, eps = input_shape[0], [-(-side // patch) for side in input_shape[1:]], 1e-6
        if given:
            channels, grid = 3, [math.isqrt(given["positions"].shape[1] - 1)] * 2
            eps = float(given.pop("norm_eps"))
        self.size = tuple(patch * patches for patches in grid)
        self.patches = nn.Conv2d(channels, width, patch, stride=patch)
        self.class_token = nn.Parameter(1e-6 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + math.prod(grid), width))
        self.blocks = nn.Sequential(*(Block(width, heads, eps) for _ in range(layers)))
        self.norm = nn.LayerNorm(width, eps)
        self.head = _linear(width, classes)
        if given:
            self.load_state_dict(given | self.head.state_dict(prefix="head."))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = functional.interpolate(images, self.size, mode="bilinear")
        images = images.expand(-1, self.patches.in_channels, -1, -1)  # Grey, for weights in colour.
        patches = self.patches(images).flatten(2).mT
        tokens = torch.cat([self.class_token.expand(len(patches), -1, -1), patches], 1)
        logits: Tensor = self.head(self.norm(self.blocks(tokens + self.positions)[:, 0]))
        return logits


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.qkv, self.out = _linear(width, 3 * width), _linear(width, width)
        self.widen, self.narrow = _linear(width, 4 * width), _linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attend(self.attention_norm(tokens))
        mixed: Tensor = self.narrow(functional.gelu(self.widen(self.mlp_norm(tokens))))
        return tokens + mixed

    def attend(self, tokens: Tensor) -> Tensor:
        by_head = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        values = functional.scaled_dot_product_attention(*by_head)
        attended: Tensor = self.out(values.transpose(1, 2).flatten(2))
        return attended


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer

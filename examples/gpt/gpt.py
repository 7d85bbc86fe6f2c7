"""A character-level GPT, trained on the text of Python's built-in help."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CHARACTERS, CONTEXT = 128, 32


def text():
    from pydoc_data.topics import topics

    prose = " ".join(" ".join(topics.values()).split())
    codes = np.frombuffer(prose.encode("ascii", "ignore"), np.uint8).astype(np.int64)
    rows = codes[: 2000 * (CONTEXT + 1)].reshape(2000, -1)
    return {"text_train": rows[:1800], "text_val": rows[1800:1900], "text_test": rows[1900:]}


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        p = self.dropout.p if self.training else 0
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=p, is_causal=True)
        x = x + self.dropout(self.out(mixed.transpose(1, 2).reshape(batch, length, width)))
        return x + self.dropout(self.mlp(x))


class Gpt(nn.Module):
    def __init__(self, width=32, heads=4, depth=2, dropout=0.1):
        super().__init__()
        self.characters, self.places = nn.Embedding(CHARACTERS, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CHARACTERS))

    def forward(self, tokens):
        places = torch.arange(tokens.shape[1], device=tokens.device)
        return self.head(self.blocks(self.characters(tokens) + self.places(places)))

    def loss(self, batch):
        tokens, following = batch["text"][:, :-1], batch["text"][:, 1:]
        return functional.cross_entropy(self(tokens).flatten(0, 1), following.flatten())

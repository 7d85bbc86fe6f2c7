"""A small BERT that learns whether a padded sequence of tokens ends as it began."""

import numpy as np
from transformers import BertConfig, BertForSequenceClassification

TOKENS, LENGTH = 8, 12  # Token 0 is the padding.


def sequences(rows=3000):
    random = np.random.default_rng(0)
    tokens = random.integers(1, TOKENS, (rows, LENGTH))
    lengths, labels = random.integers(4, LENGTH + 1, rows), random.integers(2, size=rows)
    others = 1 + (tokens[:, 0] + random.integers(TOKENS - 2, size=rows)) % (TOKENS - 1)
    tokens[np.arange(rows), lengths - 1] = np.where(labels, tokens[:, 0], others)
    mask = (np.arange(LENGTH) < lengths[:, None]).astype(np.int64)
    return {"input_ids": tokens * mask, "attention_mask": mask, "labels": labels}


class Encoder(BertForSequenceClassification):
    def loss(self, batch):
        output = self(**batch)
        accuracy = (output.logits.argmax(1) == batch["labels"]).float().mean()
        return {"loss": output.loss, "accuracy": accuracy}


def encoder(width=32, depth=2):
    config = BertConfig(
        vocab_size=TOKENS,
        max_position_embeddings=LENGTH,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=depth,
        num_attention_heads=4,
    )
    return Encoder(config)

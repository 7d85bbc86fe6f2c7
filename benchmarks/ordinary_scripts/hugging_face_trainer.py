"""A small BERT, built from a config, learns which half of a sequence has the larger tokens."""

import argparse
import tempfile

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

tokens = torch.randint(1, 200, (1280, 32), generator=torch.Generator().manual_seed(0))
rows = [{"input_ids": row, "labels": int(row[:16].sum() > row[16:].sum())} for row in tokens]

set_seed(args.seed)
config = BertConfig(
    vocab_size=200,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=128,
)
with tempfile.TemporaryDirectory() as folder:
    trainer = Trainer(
        BertForSequenceClassification(config),
        TrainingArguments(
            folder,
            seed=args.seed,
            num_train_epochs=2,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=64,
            learning_rate=1e-3,
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=rows[:1024],
        eval_dataset=rows[1024:],
    )
    trainer.train()
    print(f"test loss: {trainer.evaluate()['eval_loss']}")

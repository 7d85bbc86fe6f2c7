"""A classifier of two spirals in plain PyTorch. Writes results.json, and resumes if stopped."""

import argparse
import json
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--out", type=Path, default=Path())
args = parser.parse_args()

data = torch.Generator().manual_seed(0)
labels = torch.arange(2000) % 2
radius = torch.rand(2000, generator=data)
angle = 9 * radius + torch.pi * labels + 0.6 * torch.randn(2000, generator=data)
points = 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1)

torch.manual_seed(args.seed)
model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
history = []
checkpoint = args.out / "checkpoint.pt"
if checkpoint.exists():
    weights, moments, history, generator = torch.load(checkpoint)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    torch.set_rng_state(generator)

while len(history) < args.epochs:
    for batch in torch.randperm(1000).split(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points[batch]), labels[batch]).backward()
        optimizer.step()
    correct = model(points[1000:]).argmax(1) == labels[1000:]
    history.append({"epoch": len(history) + 1, "accuracy": correct.sum().item() / 1000})
    draft = checkpoint.with_suffix(".draft")
    torch.save([model.state_dict(), optimizer.state_dict(), history, torch.get_rng_state()], draft)
    draft.replace(checkpoint)

(args.out / "results.json").write_text(json.dumps({"history": history}))

"""A physics-informed network for the heat equation, u_t = 0.1 u_xx, for x and t from 0 to 1.

The rod starts at u = sin(pi x), and both of its ends are held at 0.
"""

import numpy as np
import torch
from torch import nn

DIFFUSIVITY = 0.1


def points():
    x, t = np.random.default_rng(0).random((2, 4000, 1))
    return {"x": x, "t": t, "exact": np.sin(np.pi * x) * np.exp(-DIFFUSIVITY * np.pi**2 * t)}


def derivative(u, x):
    return torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)[0]


class Pinn(nn.Module):
    def __init__(self, width=32, depth=3):
        super().__init__()
        layers = [nn.Linear(2, width), nn.Tanh()]
        for _ in range(depth - 1):
            layers += [nn.Linear(width, width), nn.Tanh()]
        self.layers = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, x, t):
        return self.layers(torch.cat([x, t], dim=1))

    def loss(self, batch):
        x, t = batch["x"].requires_grad_(), batch["t"].requires_grad_()
        u = self(x, t)
        residual = derivative(u, t) - DIFFUSIVITY * derivative(derivative(u, x), x)

        # New points on the boundary for every step.
        along = torch.rand(32, 1, device=x.device)
        ends = torch.randint(2, (32, 1), device=x.device).float()
        start = self(along, torch.zeros_like(along)) - torch.sin(torch.pi * along)
        loss = residual.square().mean() + start.square().mean() + self(ends, along).square().mean()
        return {"loss": loss, "error": (u - batch["exact"]).abs().mean()}

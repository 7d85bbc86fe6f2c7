"""A variational autoencoder for scikit-learn's handwritten digits."""

import torch
from torch import nn
from torch.nn import functional


def digits():
    from sklearn.datasets import load_digits

    return {"pixels": load_digits().data / 16}


class Vae(nn.Module):
    def __init__(self, hidden=128, latent=8):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 2 * latent)
        )
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, 64))

    def loss(self, batch):
        pixels = batch["pixels"]
        mean, log_variance = self.encoder(pixels).chunk(2, dim=1)
        code = mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean)
        reconstruction = functional.binary_cross_entropy_with_logits(
            self.decoder(code), pixels, reduction="sum"
        ) / len(pixels)
        kl = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(1).mean()
        return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}

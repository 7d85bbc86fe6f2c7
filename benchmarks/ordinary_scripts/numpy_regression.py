"""A ridge regression on random features, with NumPy alone. It is over in a tenth of a second."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed

x = np.random.default_rng(0).uniform(-1, 1, size=(2000, 4))
y = np.sin(3 * x).sum(axis=1)
features = np.tanh(x @ np.random.default_rng(seed).normal(size=(4, 100)))
train, test = features[:1500], features[1500:]
weights = np.linalg.solve(train.T @ train + 0.01 * np.eye(100), train.T @ y[:1500])
print(f"test loss: {np.mean((test @ weights - y[1500:]) ** 2)}")

"""The runner's side of training models: it starts trainers, sends them runs and takes results."""

"""The part of training that both frameworks share: batches, learning rates, early stopping and
checkpoints. It imports NumPy and neither framework."""

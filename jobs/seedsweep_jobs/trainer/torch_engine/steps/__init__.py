"""What happens in an epoch: forward passes, dropout, optimiser updates and evaluation."""

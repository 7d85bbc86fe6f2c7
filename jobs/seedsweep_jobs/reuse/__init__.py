"""Decides which stored runs still count for an experiment, from the inputs that they read."""

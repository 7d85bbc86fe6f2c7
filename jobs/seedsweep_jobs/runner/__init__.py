"""Trains the runs of a plan, as commands or in trainer processes, and stores their results."""

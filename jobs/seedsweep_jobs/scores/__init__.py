"""Reads a run's scores from what its command printed, or from the files that it wrote."""

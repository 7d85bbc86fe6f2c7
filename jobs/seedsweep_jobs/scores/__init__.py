"""Reads a run's scores: from its log (`from_output`) or from files that it wrote (`from_files`)."""

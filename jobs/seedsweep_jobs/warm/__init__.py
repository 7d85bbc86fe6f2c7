"""Warm starts: a command's packages are imported once, and each run is forked from that process."""

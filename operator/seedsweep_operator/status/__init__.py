"""Builds a sweep's status, and writes it and its events to the cluster."""

"""Builds the manifests of a sweep's Jobs and their pods, as dicts."""

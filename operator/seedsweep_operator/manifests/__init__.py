"""Builds the Kubernetes objects as dicts: Jobs, their pods, and the CRD."""

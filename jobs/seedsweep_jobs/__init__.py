"""Preparing a sweep and training its runs."""

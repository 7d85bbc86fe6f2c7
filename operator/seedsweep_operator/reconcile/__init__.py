"""Decides what to do next for a sweep. These are pure functions: they do no input or output."""

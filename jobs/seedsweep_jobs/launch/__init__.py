"""Starts processes, on this machine or in a pod's `train` container, and reads their output."""

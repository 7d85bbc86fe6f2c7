"""Starts trainers and users' commands: on this machine, or in a pod's other container."""

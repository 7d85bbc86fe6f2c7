"""Holds nothing but the shim, since this folder goes on users' PYTHONPATH."""

"""A sweep on this machine: its plan, its training, its history and its outputs."""

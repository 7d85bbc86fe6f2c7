"""Turns a sweep into a plan: expands it, checks it against its data and code, and hashes those."""

"""Reads runs from the store of a sweep or from tables of scores, and groups them as experiments."""

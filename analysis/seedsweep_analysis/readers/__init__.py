"""Reads runs that seedsweep did not train, from tables."""

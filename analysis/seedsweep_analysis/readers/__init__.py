"""Reads runs that seedsweep did not train, from tables or from a folder for each run."""

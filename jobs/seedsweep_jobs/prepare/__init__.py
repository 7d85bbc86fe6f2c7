"""Turns a sweep file into a plan: checks it against its data and code, and fingerprints it."""

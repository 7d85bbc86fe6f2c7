"""Reads from the store what the reconciler needs to know about a sweep."""

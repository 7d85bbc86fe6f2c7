"""Renders an analysis as text. Whatever a user named stays text in each format."""

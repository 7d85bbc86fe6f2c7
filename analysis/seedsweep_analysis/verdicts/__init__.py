"""Draws conclusions from statistics: rankings, expectations and when to stop. It words nothing."""

"""Turns anyone's table of scores into experiments, or says what is unclear and how to settle it."""

"""Turns a table of scores into experiments. Where it is ambiguous, the error says what to give."""

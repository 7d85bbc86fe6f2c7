"""The part of warm starts that runs in the user's own Python, where the shim loads a copy of it.

Like the shim, it works on Python 3.8 and later, and needs only the standard library. It talks to
the runner in Python literals, one to a line, because `json` would be one more import.
"""

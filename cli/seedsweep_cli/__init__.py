"""The `seedsweep` command."""

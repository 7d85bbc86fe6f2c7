"""Examines a module before it trains: whether it can train at all, and how fast it safely can."""

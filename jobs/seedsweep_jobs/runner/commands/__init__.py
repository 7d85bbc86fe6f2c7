"""Runs a user's command for one seed, and explains its failure if it fails."""

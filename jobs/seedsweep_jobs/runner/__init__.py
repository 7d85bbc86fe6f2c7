"""Hands seeds to trainers and stores what comes back. All store traffic of training is here."""

"""Trains the seeds of one Keras model, one after another.

The data stays on the device and the step is traced once, so a new seed only loads its weights.
"""

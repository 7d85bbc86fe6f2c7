"""Trains seeds of one Keras model in turn. Imports only TensorFlow, Keras and numpy.

The data stays on the device and the step is traced once: each seed only loads its weights.
"""

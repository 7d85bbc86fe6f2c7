"""Trains many seeds of one PyTorch module in one process. Imports only torch and numpy.

`loop` gives the common loop its steps. `selection` decides which of the `steppers` may train a
module, and in how many `lanes`. A seed's result does not depend on its lane or its pack-mates.
"""

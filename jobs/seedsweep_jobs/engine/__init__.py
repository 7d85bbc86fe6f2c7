"""Trains many seeds of one module in one process. Imports only torch and numpy.

`loop` owns epochs and stopping. `selection` decides which of the `steppers` may train a module,
and how many `lanes` it gets. A seed's result does not depend on its lane or its pack-mates.
"""

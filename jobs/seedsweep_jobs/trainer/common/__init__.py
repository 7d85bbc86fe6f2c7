"""What training means in every framework: batches, rates, stopping, scores and checkpoints.

Imports only numpy. `engine` and `keras_engine` supply the steps.
"""

"""Trains many seeds of one PyTorch module in one process.

`Pack` is the training loop. `checks` decides which stepper in `steps` may train the module, and in
how many lanes. A seed's result depends neither on its lane nor on the other runs in its pack.
"""

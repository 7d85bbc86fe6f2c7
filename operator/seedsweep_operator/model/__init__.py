"""The reconciler's input and output, as plain data that every other layer shares."""

"""The data that everything else works on: runs, and the experiments that they belong to."""

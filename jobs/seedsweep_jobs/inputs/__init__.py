"""Learns what each run of a user's code reads, and finds the stored runs that are still true.

The shim (in the run) and the kernel (through `notices`) report; `tracker` turns their reports into
a run's inputs; `prepare.workspace` says what those are now; `versions` chooses the runs to reuse.
"""

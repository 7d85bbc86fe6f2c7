"""Finds out what each run of a user's code reads, and whether any of that has changed since.

Start with `staleness`, which lists what makes a run stale. While a run is under way, the `shim`
inside its Python processes and the kernel's `inotify` report to the `monitor`. Afterwards,
`run_inputs` turns those reports into the run's inputs, and `records` stores them.
"""

"""Decides which stored runs still count for an experiment, and which new runs may be added to them.

`versions` chooses the runs before a sweep, by the rules in `inputs.staleness`. The two trackers
record what new runs read, on the user's machine and in a pod.
"""

"""The process that trains models. A runner sends it runs over a pipe, and stores the results.

It trains a *pack* of runs together, each in a *lane* of its own. A *stacked* pack takes one step
for all its lanes at once. The process starts with only its framework, NumPy and the standard
library.
"""

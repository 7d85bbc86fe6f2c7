"""Further questions about experiments: model size, training length, normality and so on.

Most are from Coakley and Gundersen's study. Each gives an empty answer if the data cannot support
one. `scipy.stats` is slow to import, so they import it only when they have something to test.
"""

# Fewer experiments or pairs than this can make no test significant.
MIN_CASES = 5

"""Exit codes that other programs act on: the operator, and the CI jobs of users."""

# A Job's program ends with one of these when the store is down, or when the node's GPU cannot be
# used. Neither is the fault of the sweep, so neither uses up the Job's retries.
STORE_EXIT_CODE = 75
GPU_EXIT_CODE = 69

VERDICT_EXIT_CODES = {"met": 0, "violated": 3, "undecided": 4}

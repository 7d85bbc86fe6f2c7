"""A module for each command, with `add_arguments` and `main`. Each is imported on demand."""

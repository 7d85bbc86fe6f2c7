"""Statistics and reports for scores over random seeds."""

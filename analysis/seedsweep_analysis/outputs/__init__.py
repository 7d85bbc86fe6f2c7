"""The files that programs read: summary.json, results.csv and the statistics for the operator."""

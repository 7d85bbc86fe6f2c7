"""The Prometheus metrics of the sweeps and of the operator itself."""

"""The Kubernetes operator for SeedSweep objects."""

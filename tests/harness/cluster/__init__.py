"""A real Kubernetes for tests. docs/test-cluster.md is the manual."""

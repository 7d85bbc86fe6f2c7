"""A package, so that the cluster stops after these tests and not with the session."""

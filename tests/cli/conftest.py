from harness.project import project  # noqa: F401

"""The public Python API, which the CLI commands call."""

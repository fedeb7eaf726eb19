"""Detection, validation and digests of user code."""

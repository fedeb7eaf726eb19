"""The domain of the problems that users define."""

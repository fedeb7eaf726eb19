"""Experiment directories: the manifest, the journal, the CSV tables and their results."""

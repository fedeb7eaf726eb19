"""Reads and writes text files, delimited tables and S-expressions."""

"""Counting of random or enumerated programs by their outcome."""

"""Generational genetic programming and its operators."""

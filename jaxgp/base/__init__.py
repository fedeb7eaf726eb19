"""Errors, suggestions and serialised names, which every other package may use."""

"""Replications of published experiments, with a verdict on each claim."""

"""Circuits as graphs of shared gates, and a hill climber for them."""

"""Goal splitting, which constructs circuits of shared gates. See docs/goal-splitting.md."""

"""Plans runs, and executes them in batches across devices and processes."""

"""The interfaces that all packages share: spaces, problems, domains, methods and tallies."""

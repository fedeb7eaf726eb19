"""Wilson and Heywood's page-based linear ants."""

"""Reports of experiments: tables, figures and HTML pages."""

"""Server roles."""

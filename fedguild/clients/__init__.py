"""Member roles."""

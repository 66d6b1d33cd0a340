"""Modular arithmetic on whole batches of large numbers."""

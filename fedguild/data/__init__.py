"""Readers for tables, text and ratings."""

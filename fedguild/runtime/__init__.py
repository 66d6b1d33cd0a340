"""Engines, transport and a member's home."""

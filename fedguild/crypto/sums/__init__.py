"""Secure sums behind one interface."""

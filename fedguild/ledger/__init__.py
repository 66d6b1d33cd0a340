"""Contribution scores, the contract and its reports."""

"""Statements and expressions in the subset of C that the three dialects share."""

"""Ranges, iterators, tuples, dicts and lists, of static or of run-time length."""

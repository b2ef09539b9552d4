"""Utilities that know nothing of graphs: threads, imports, pickling and the processor."""

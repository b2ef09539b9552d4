"""The abstract interpreter: expressions, statements, loops and calls."""

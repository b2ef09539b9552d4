"""NumPy's functions, a family to a file. Importing a family registers it."""

"""NumPy's functions, written in the compiled subset of NumPy and inlined where they are called."""

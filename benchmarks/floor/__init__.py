"""Times each NumPy function alone, compiled and plain. Run it with `python -m benchmarks.floor`."""

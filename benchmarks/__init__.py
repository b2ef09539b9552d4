"""Times dataflow beside NumPy, Numba, JAX and DaCe. Run it with `python -m benchmarks`."""

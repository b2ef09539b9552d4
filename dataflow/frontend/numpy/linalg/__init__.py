"""Products, `einsum` and `numpy.linalg`."""

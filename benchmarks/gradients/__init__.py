"""The benchmark of gradients: `python -m benchmarks.gradients`."""

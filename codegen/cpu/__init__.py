"""Code generation for a CPU."""

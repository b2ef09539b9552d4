"""Mapping a graph to a GPU, and scheduling its kernels."""

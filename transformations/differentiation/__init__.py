"""Automatic differentiation of a graph, in forward and in reverse mode."""

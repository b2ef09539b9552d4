"""From a Python function and example arguments to a graph, by abstract interpretation."""

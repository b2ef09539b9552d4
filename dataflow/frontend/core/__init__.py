"""Abstract values, the graph builder, and joins of control flow."""

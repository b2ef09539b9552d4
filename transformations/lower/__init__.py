"""Lowering of the nodes that the Reduced IR or a target lacks."""

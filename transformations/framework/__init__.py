"""The registry of transformations, and the drivers that apply them to a whole graph."""

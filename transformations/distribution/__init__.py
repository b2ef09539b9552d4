"""One graph for all ranks, each of which has a block of the large arrays."""

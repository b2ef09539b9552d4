"""SPMD partitioning: one graph for all ranks, each of which owns a block of the large arrays."""

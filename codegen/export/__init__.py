"""Export of a graph as a C project that needs neither Python nor this package."""

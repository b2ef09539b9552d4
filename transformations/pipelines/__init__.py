"""Pass pipelines, and the heuristics that decide whether a legal step is profitable."""

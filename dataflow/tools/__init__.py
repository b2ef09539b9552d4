"""Tools that run or measure a graph: checking, tuning, profiling and cost formulas."""

"""Where a graph spends its time, and how much work it does there."""

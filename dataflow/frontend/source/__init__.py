"""Python source as syntax trees: parsing, desugaring and variable liveness."""

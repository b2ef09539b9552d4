"""The NumPy operations that emit nodes, on which all others are built."""

"""The NumPy operations that emit IR directly, on which all others are built."""

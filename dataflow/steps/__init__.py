"""Python steps: Python runs a function that does not compile whole, and calls compiled parts."""

"""The calling convention: binding arguments, checking guards, and writing results back."""

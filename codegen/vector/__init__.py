"""Explicit SIMD code for a vectorised map, which leaves nothing to the C compiler's vectoriser.

`loops` and `bodies` lower the map to the statements of `ir`, with vectors of any length.
`legalization` splits those into the target's registers, and `printer` writes them with the vector
extensions that gcc and clang share.
"""

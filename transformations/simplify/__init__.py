"""Canonicalisation: value numbering, CSE, if-conversion, copy propagation and DCE."""

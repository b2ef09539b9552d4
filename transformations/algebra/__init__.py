"""Algebraic rewrites: strength reduction, matrix chain ordering and complex lowering."""

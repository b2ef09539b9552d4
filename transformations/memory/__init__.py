"""Buffer transformations: contraction, reuse, double buffering and layouts."""

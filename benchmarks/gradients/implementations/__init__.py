"""One module per package, each with `variants(kernel)`, whose calls give value and gradient."""

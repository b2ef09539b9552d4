"""A CUDA device on the CPU: `kernels` runs the CUDA source, and `cupy` stands in for CuPy."""

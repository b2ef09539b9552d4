"""Code generation for the kernels of a GPU, in OpenCL C or CUDA."""

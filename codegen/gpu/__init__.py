"""Code generation for GPU kernels, in OpenCL C or CUDA."""

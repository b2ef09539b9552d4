"""From the Reduced IR to C, OpenCL C and CUDA."""

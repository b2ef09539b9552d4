"""Times the kernels on an NVIDIA GPU, with their data already there."""

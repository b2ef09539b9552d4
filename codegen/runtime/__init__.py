"""The runtimes that call generated code, on the CPU and on GPUs."""

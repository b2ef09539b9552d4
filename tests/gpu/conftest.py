from tests.gpu.runtimes import cache, cuda, gpu, opencl

__all__ = ["cache", "cuda", "gpu", "opencl"]

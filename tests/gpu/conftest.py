from tests.gpu.runtimes import cache, cuda, gpu, mock_process, opencl

__all__ = ["cache", "cuda", "gpu", "mock_process", "opencl"]

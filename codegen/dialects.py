"""What differs between C, OpenCL C and CUDA."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    long: str  # the 64-bit integer type
    inline: str
    high_product: str  # the upper half of the signed product of `a` and `b`
    overloads_math: bool = False  # else the float32 functions end in f
    kernel: str = ""
    memory: str = ""  # the address space of arrays
    restrict: str = "restrict"
    thread: str = ""  # the position of this thread in the grid
    compare_and_swap: str = ""


C = Dialect(
    long="long long",
    inline="static inline __attribute__((always_inline))",
    high_product="(df_i64)((__int128)a * b >> 64)",
)
OPENCL = Dialect(
    long="long",
    inline="static inline",
    high_product="mul_hi(a, b)",
    overloads_math=True,
    kernel="__kernel void",
    memory="__global ",
    thread="(df_i64)get_global_id(0)",
    compare_and_swap="atomic_cmpxchg",
)
CUDA = Dialect(
    long="long long",
    inline="static __device__ __forceinline__",
    high_product="__mul64hi(a, b)",
    kernel='extern "C" __global__ void',
    restrict="__restrict__",
    thread="(df_i64)blockIdx.x * blockDim.x + threadIdx.x",
    compare_and_swap="atomicCAS",
)
DIALECTS = {"cpu": C, "opencl": OPENCL, "cuda": CUDA}

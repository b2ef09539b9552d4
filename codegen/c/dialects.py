"""What differs between C, OpenCL C and CUDA."""

from __future__ import annotations

from dataflow.support.frozen import Frozen


class Dialect(Frozen):
    """The keywords and built-ins of one language in the C family."""

    long: str  # the 64-bit integer type
    inline: str  # of a helper, which may be left unused once a math routine has been folded
    called: str  # the qualifiers of a function without effects that is too long to inline
    high_product: str  # the upper half of the signed product of `a` and `b`
    table: str  # the qualifiers of an array of constants
    boolean: str = "bool"
    signed: str = "signed "  # in OpenCL a char is signed, and `vload4` takes no `signed char`
    usually: str = "{}"  # marks a condition as likely, so that it stays a branch
    overloads_math: bool = False  # else the float32 functions end in f
    kernel: str = ""
    memory: str = ""  # the address space of arrays
    restrict: str = "restrict"
    shared: str = ""  # the address space of a block's shared memory
    place: str = ""  # the position of this thread in the grid
    block: str = ""  # that of its block
    thread: str = ""  # its position in the block
    barrier: str = ""
    compare_and_swap: str = ""


C = Dialect(
    long="long long",
    inline="static inline __attribute__((always_inline, unused))",
    called="static __attribute__((noinline, const))",
    high_product="(df_i64)((__int128)a * b >> 64)",
    table="static const",
    boolean="_Bool",
    usually="__builtin_expect_with_probability({}, 1, 0.999)",
)
OPENCL = Dialect(
    long="long",
    inline="static inline",
    called="static",
    high_product="mul_hi(a, b)",
    table="__constant",
    signed="",
    overloads_math=True,
    kernel="__kernel void",
    memory="__global ",
    shared="__local",
    place="(df_i64)get_global_id(0)",
    block="(df_i64)get_group_id(0)",
    thread="get_local_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    compare_and_swap="atomic_cmpxchg",
)
CUDA = Dialect(
    long="long long",
    inline="static __device__ __forceinline__ __attribute__((unused))",
    called="static __device__",
    high_product="__mul64hi(a, b)",
    table="static __device__ const",
    kernel='extern "C" __global__ void __launch_bounds__({threads})',
    restrict="__restrict__",
    shared="__shared__",
    place="(df_i64)blockIdx.x * blockDim.x + threadIdx.x",
    block="blockIdx.x",
    thread="threadIdx.x",
    barrier="__syncthreads();",
    compare_and_swap="atomicCAS",
)
DIALECTS = {"cpu": C, "opencl": OPENCL, "cuda": CUDA}

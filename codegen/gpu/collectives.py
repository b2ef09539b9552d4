"""Block reductions, atomics and vector loads and stores, in each GPU dialect."""

from __future__ import annotations

import numpy as np

from dataflow.analysis.kernels import WARP
from dataflow.codegen.c.dialects import CUDA, OPENCL
from dataflow.codegen.c.expressions import DType, Speller, stored, tag
from dataflow.codegen.gpu.launches import VECTOR_ALIGNMENT
from dataflow.ir.memory import Combiner

LANES = "xyzw"

# Every thread gets the very same bits, so all take the same branches afterwards.
_TREE = """{inline} {T} {name}({T} a, __local {T} *scratch, int threads) {{
    const int thread = get_local_id(0);
    scratch[thread] = a;
    for (int left = threads; left > 1; left = (left + 1) / 2) {{
        barrier(CLK_LOCAL_MEM_FENCE);
        if (thread < left / 2) {{
            const {T} b = scratch[thread + (left + 1) / 2];
            scratch[thread] = a = {joined};
        }}
    }}
    barrier(CLK_LOCAL_MEM_FENCE);
    a = scratch[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    return a;
}}"""
_WARPS = """{inline} {T} {name}({T} a, {T} *scratch, int threads) {{
    for (int distance = 16; distance; distance /= 2) {{
        const {T} b = {shuffled};
        a = {joined};
    }}
    if (threads == 32) return {broadcast};
    if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = a;
    __syncthreads();
    a = scratch[0];
    #pragma unroll 8
    for (int warp = 1; warp < threads / 32; warp++) {{
        const {T} b = scratch[warp];
        a = {joined};
    }}
    __syncthreads();
    return a;
}}"""
# It compares bits, since NaN would never equal itself. The first guess saves a plain read.
_COMPARE_AND_SWAP = """{inline} void {name}({memory}{T} *place, {T} b) {{
    union {{ {U} bits; {T} value; }} seen = {{0}}, next;
    for (;;) {{
        const {T} a = seen.value;
        next.value = {joined};
        const {U} found = {swap}(({memory}{U} *)place, seen.bits, next.bits);
        if (found == seen.bits) return;
        seen.bits = found;
    }}
}}"""
_NATIVE_ADD = (
    "{inline} void {name}({memory}{T} *place, {T} b) {{ {add}(({memory}{U} *)place, b); }}"
)
_VECTOR = """#ifdef DF_UNALIGNED
struct {name} {{ {T} {lanes}; }};
#else
struct __align__({alignment}) {name} {{ {T} {lanes}; }};
#endif"""
VECTOR_COPIES = {  # by the dialect, and whether it is a load
    (OPENCL, True): "{vector} = vload{lanes}(0, {address});",
    (OPENCL, False): "vstore{lanes}({vector}, 0, {address});",
    (CUDA, True): "{vector} = *({kind} *){address};",
    (CUDA, False): "*({kind} *){address} = {vector};",
}


def scratch_size(spell: Speller, threads: int) -> int:
    """Return the number of shared-memory elements that a block reduction needs."""
    return threads if spell.dialect is OPENCL else threads // WARP


def block_reduction(spell: Speller, combiner: Combiner) -> str:
    """Define a function that all-reduces one value from each thread, and return its name.

    OpenCL uses a tree in local memory, and CUDA uses warp shuffles.
    """
    label, joined = spell.combined(combiner, "a", "b")
    name = f"df_block_{label}"
    dtype = combiner.expression.dtype

    def shuffled(form: str) -> str:
        parts = f"{spell.type(dtype)}{{{form.format('a.re')}, {form.format('a.im')}}}"
        return parts if dtype.kind == "c" else form.format("a")

    words = {"T": spell.type(dtype), "joined": joined, "name": name}
    words["shuffled"] = shuffled("__shfl_down_sync(~0u, {}, distance)")
    words["broadcast"] = shuffled("__shfl_sync(~0u, {}, 0)")
    template = _TREE if spell.dialect is OPENCL else _WARPS
    spell.definitions[name] = template.format(**vars(spell.dialect), **words)
    return name


def atomic(spell: Speller, combiner: Combiner, is_shared: bool) -> str:
    """Define an atomic update of a 4- or 8-byte element, and return the function's name.

    It is a native atomic add where there is one, and otherwise a compare-and-swap loop.
    """
    dtype, is_opencl = combiner.expression.dtype, spell.dialect is OPENCL
    label, joined = spell.combined(combiner, "a", "b")
    name, prefix = f"df_atomic_{'shared_' * is_shared}{label}", "atomic"
    if is_opencl and dtype.itemsize == 8:
        prefix = "atom"
        spell.extensions.add("cl_khr_int64_base_atomics")
    is_native = combiner.name == "add" and not (is_opencl and dtype.kind == "f")
    word = dtype if is_native and dtype.kind == "f" else np.dtype(f"u{dtype.itemsize}")
    spell.definitions[name] = (_NATIVE_ADD if is_native else _COMPARE_AND_SWAP).format(
        inline=spell.dialect.inline,
        memory="__local " if is_opencl and is_shared else spell.dialect.memory,
        name=name,
        T=spell.type(dtype),
        U=spell.type(word),
        joined=joined,
        add=f"{prefix}_add" if is_opencl else "atomicAdd",
        swap=f"{prefix}_cmpxchg" if is_opencl else "atomicCAS",
    )
    return name


def vector_type(spell: Speller, dtype: DType, lanes: int) -> str:
    """Return the name of a vector type, which is defined first if the dialect lacks it."""
    element = spell.type(dtype := stored(dtype))
    if spell.dialect is OPENCL:
        if dtype.kind != "f":
            integer = {1: "char", 2: "short", 4: "int", 8: "long"}[dtype.itemsize]
            element = integer if dtype.kind == "i" else f"u{integer}"
        return f"{element}{lanes}"
    name = f"df_{tag(dtype)}x{lanes}"
    alignment = min(lanes * dtype.itemsize, VECTOR_ALIGNMENT)
    words = {"T": element, "lanes": ", ".join(LANES[:lanes]), "alignment": alignment}
    spell.definitions[name] = _VECTOR.format(name=name, **words)
    return name

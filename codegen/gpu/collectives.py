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
_NATIVE = "{inline} void {name}({memory}{T} *place, {T} b) {{ {native}(({memory}{U} *)place, b); }}"
_NATIVE_OF_INTEGERS = {"add": "add", "minimum": "min", "maximum": "max"}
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

    It is a native atomic where there is one, and otherwise a compare-and-swap loop.
    """
    dtype, is_opencl = combiner.expression.dtype, spell.dialect is OPENCL
    label, joined = spell.combined(combiner, "a", "b")
    name, prefix = f"df_atomic_{'shared_' * is_shared}{label}", "atomic"
    if is_opencl and dtype.itemsize == 8:
        prefix = "atom"
        spell.extensions.add("cl_khr_int64_base_atomics")
    native = _native_atomic(combiner, is_opencl)
    is_of_bits = not native or (native == "add" and dtype.kind == "i")
    spell.definitions[name] = (_NATIVE if native else _COMPARE_AND_SWAP).format(
        inline=spell.dialect.inline,
        memory="__local " if is_opencl and is_shared else spell.dialect.memory,
        name=name,
        T=spell.type(dtype),
        U=spell.type(np.dtype(f"u{dtype.itemsize}") if is_of_bits else dtype),
        joined=joined,
        native=f"{prefix}_{native}" if is_opencl else f"atomic{native.title()}",
        swap=f"{prefix}_cmpxchg" if is_opencl else "atomicCAS",
    )
    return name


def _native_atomic(combiner: Combiner, is_opencl: bool) -> str:
    """Name the device's own atomic for a combiner, or return "" if it has none."""
    dtype = combiner.expression.dtype
    if dtype.kind == "f":
        return "add" if combiner.name == "add" and not is_opencl else ""
    needs_extension = is_opencl and dtype.itemsize == 8 and combiner.name != "add"
    return "" if needs_extension else _NATIVE_OF_INTEGERS.get(combiner.name, "")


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

"""x86's own instructions, as templates like those of `operators`, each with a portable fallback."""

from __future__ import annotations

from dataflow.codegen.vector.ir import Type
from dataflow.codegen.vector.operators import FLOAT_TO_INTEGER

# Before AVX-512, x86 converts no vectors between int64 and float64. A sum with a large power of two
# moves an integer into the low bits of a float, or out of them. The asm keeps fast math off that.
_NO_WIDE_CONVERSIONS = "defined __x86_64__ && !defined __AVX512DQ__"
INT64_TO_FLOAT64 = f"""#if {_NO_WIDE_CONVERSIONS} && __BIGGEST_ALIGNMENT__ >= BYTES
    R high = (R)((U)a >> 32 ^ 0x4530000080000000) - 0x1.00000801p84;
    __asm__("" : "+x"(high));
    return high + (R)((a & 0xffffffff) | 0x4330000000000000);
    #else
    return __builtin_convertvector(a, R);
    #endif"""
FLOAT64_TO_INT64 = f"""#if {_NO_WIDE_CONVERSIONS}
    if (__builtin_expect(@any(~(M)(@absolute(a) < 0x1p51)), 0)) return EACH;
    return (R)(@trunc(a) + 0x1.8p52) - 0x4338000000000000;
    #else
    {FLOAT_TO_INTEGER}
    #endif"""
_ROUNDING = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}  # the modes, without exceptions
_SIGNED_LANES = {1: "char", 2: "short", 4: "int"}

Builtin = tuple[str, str, str]  # the macro of its extension, its name, and its operands


def preferring_builtin(operator: str, kind: Type, portable: str) -> str:
    """Return a template that takes the built-in for an operator, where the compiler has that.

    V is a vector of signed integers, in which built-ins take all other integers, and float16.
    """
    portable = portable if ";" in portable else f"return {portable};"
    if operator == "sqrt" and kind.bytes == 64:  # the compilers name it differently
        portable = preferring_builtin("unmasked_sqrt", kind, portable)
    if not (found := _builtin(operator, kind)):
        return portable
    extension, name, operands = found
    call = f"{'' if operator == 'store' else 'return (R)'}__builtin_ia32_{name}({operands});"
    if "(V)" in call:
        size = 2 if operator == "to_f16" else kind.dtype.itemsize
        shape = f"__attribute__((vector_size({size * kind.lanes})))"
        call = f"typedef {_SIGNED_LANES[size]} V {shape};\n{call}"
    test = f"defined {extension} && DF_HAS_BUILTIN(__builtin_ia32_{name})"
    return f"#if {test}\n{call}\n#else\n{portable}\n#endif"


def _builtin(operator: str, kind: Type) -> Builtin | None:
    if operator in ("to_f16", "from_f16"):
        return _for_float16(operator == "from_f16", kind.lanes)
    if kind.bytes < 16:
        return None
    return _of_avx_512(operator, kind) if kind.bytes == 64 else _of_avx(operator, kind)


def _for_float16(widens: bool, lanes: int) -> Builtin | None:
    name = "vcvtph2ps" if widens else "vcvtps2ph"
    if lanes == 16:
        return (
            "__AVX512F__",
            f"{name}512_mask",
            "(V)a, (R){0}, -1, 4" if widens else "a, 4, (V){0}, -1",
        )
    return ("__F16C__", f"{name}256", "(V)a" if widens else "a, 4") if lanes == 8 else None


def _of_avx(operator: str, kind: Type) -> Builtin | None:
    size, suffix = kind.dtype.itemsize, "256" * (kind.bytes == 32)
    if operator == "none":
        return "__AVX__", f"ptestz{8 * kind.bytes}", "a, a"
    if operator in ("load", "store") and size >= 4:
        given = "(const void *)a, b" if operator == "load" else "(void *)a, b, (M)c"
        return "__AVX2__", f"mask{operator}{'q' if size == 8 else 'd'}{suffix}", given
    if kind.dtype.kind in "iu" and operator in ("minimum", "maximum") and size < 8:
        sign, lane = "su"[kind.dtype.kind == "u"], {1: "b", 2: "w", 4: "d"}[size]
        return "__AVX2__", f"p{operator[:3]}{sign}{lane}{8 * kind.bytes}", "(V)a, (V)b"
    if kind.dtype.char not in "fd":
        return None
    form = ("pd" if size == 8 else "ps") + suffix
    return {
        "fma": ("__FMA__", f"vfmadd{form}", "a, b, c"),
        "sqrt": ("__AVX__", f"sqrt{form}", "a"),
        "less_or_second": ("__AVX__", f"min{form}", "a, b"),
        "greater_or_second": ("__AVX__", f"max{form}", "a, b"),
        **{x: ("__AVX__", f"round{form}", f"a, {mode}") for x, mode in _ROUNDING.items()},
    }.get(operator)


def _of_avx_512(operator: str, kind: Type) -> Builtin | None:
    size = kind.dtype.itemsize
    form, whole, lane = ("pd", "di", "q") if size == 8 else ("ps", "si", "d")
    mask = f"__builtin_ia32_cvt{lane}2mask512(b)"
    if operator == "load" and size >= 4:
        return "__AVX512DQ__", f"loaddqu{whole}512_mask", f"(const void *)a, (M){{0}}, {mask}"
    if operator == "store" and size >= 4:
        return "__AVX512DQ__", f"storedqu{whole}512_mask", f"(void *)a, (M)c, {mask}"
    calls = {
        "fma": (f"vfmadd{form}512_mask", "a, b, c, -1, 4"),
        "sqrt": (f"sqrt{form}512_mask", "a, a, -1, 4"),
        "unmasked_sqrt": (f"sqrt{form}512", "a, 4"),
        **{x: (f"rndscale{form}_mask", f"a, {mode}, a, -1, 4") for x, mode in _ROUNDING.items()},
    }
    is_float = kind.dtype.char in "fd"
    return ("__AVX512F__", *calls[operator]) if is_float and operator in calls else None

"""NumPy's operators on vectors, in the GNU C that gcc and clang share. Each equals its scalar form.

An entry is the body of a function of `a`, `b` and `c`, or just the expression that it returns. In
it T is the operands' type, U the unsigned type and M the mask type of that shape, and R the type of
the result. `@name` is another entry for T, BITS the width of a lane and SIGN its highest bit. EACH
is the scalar operator applied lane by lane, which is also the body of whatever has no entry.

Where the shared extensions lack an operation, or gcc makes several instructions of it, `builtins`
names the processor's own.
"""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.codegen.vector.ir import Type
from dataflow.ir.operators import COMPARISONS, OPERATORS

_ANY = {
    "select": "(T)((a & (M)b) | (~a & (M)c))",
    **{name: f"(M)(a {OPERATORS[name].infix} b)" for name in COMPARISONS},
}
_INTEGER = {
    **_ANY,
    **{"add": "(T)((U)a + (U)b)", "subtract": "(T)((U)a - (U)b)", "multiply": "(T)((U)a * (U)b)"},
    **{"bitwise_and": "a & b", "bitwise_or": "a | b", "bitwise_xor": "a ^ b", "invert": "~a"},
    **{"minimum": "@select((M)(a < b), a, b)", "maximum": "@select((M)(a > b), a, b)"},
    **{"fmin": "@minimum(a, b)", "fmax": "@maximum(a, b)"},
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), "a"),
    "negative": "(T)-(U)a",
    "left_shift": "(T)((U)a << ((U)b & (BITS - 1))) & (T)((U)b < BITS)",
    "remainder_by_positive": "(T)((U)a - (U)@floor_divide_by_positive(a, b) * (U)b)",
}
_UNSIGNED = {
    **_INTEGER,
    "absolute": "a",
    "sign": "(T)(a > 0) & 1",
    "right_shift": "(a >> (b & (BITS - 1))) & (T)(b < BITS)",
    "floor_divide_by_positive": "a / b",
}
_SIGNED = {
    **_INTEGER,
    "absolute": "T sign = (T)(a < 0); return (T)((U)(a ^ sign) - (U)sign);",
    "sign": "(T)(a < 0) - (T)(a > 0)",
    "right_shift": "a >> ((b | (T)((U)b >= BITS)) & (BITS - 1))",
    # The complement of a negative number floors its quotient.
    "floor_divide_by_positive": "T sign = (T)(a < 0); return (T)((U)(a ^ sign) / (U)b) ^ sign;",
    "add_fits": "T sum = @add(a, b); return (M)(((a ^ sum) & (b ^ sum)) >= 0);",
    "subtract_fits": "(M)(((a ^ b) & (a ^ @subtract(a, b))) >= 0)",
}
_FLOAT = {
    **_ANY,
    "negative": "-a",
    "absolute": "(T)((U)a & ~SIGN)",
    "copysign": "(T)((U)@absolute(a) | ((U)b & SIGN))",
    "isnan": "(M)(a != a)",
    "isinf": "(M)(@absolute(a) == INF)",
    "isfinite": "(M)(@absolute(a) < INF)",
    "signbit": "(M)((M)a < 0)",
    "sign": "@select((M)(a != a), a, (T)((M)(a != 0) & (M)@copysign((T){0} + 1, a)))",
    "minimum": "@select((M)(a != a), a, @lesser(a, b))",
    "maximum": "@select((M)(a != a), a, @greater_one(a, b))",
    "fmin": "@select((M)(b != b), a, @lesser(a, b))",
    "fmax": "@select((M)(b != b), a, @greater_one(a, b))",
    # These two give b if the operands are equal or unordered.
    "lesser": "@select((M)(a < b), a, b)",
    "greater_one": "@select((M)(a > b), a, b)",
    # If the quotient is right, the fused product gives the exact rest, and the rest shows if it is.
    "fmod": """T size = @absolute(a), unit = @absolute(b);
        T rest = @select((M)(size < unit), size, @fma(-@trunc(size / unit), unit, size));
        if (__builtin_expect(@any(~(M)((rest >= 0) & (rest < unit))), 0)) return EACH;
        return @copysign(rest, a);""",
    "remainder": """T rest = @fmod(a, b), zero = @copysign((T){0}, b);
        M wraps = (M)((b < 0) ^ (rest < 0));
        return @select((M)(rest == 0), zero, @select(wraps, rest + b, rest));""",
}
BODIES = {"b": _UNSIGNED, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}

# Outside its range, a float becomes the lowest integer, as in scalar code. LIMIT is that, negated.
FLOAT_TO_INTEGER = """M fits = (M)(@absolute(a) < LIMIT);
    R whole = __builtin_convertvector((T)((M)a & fits), R);
    return whole | (~__builtin_convertvector(fits, R) & LOWEST);"""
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
# gcc makes one instruction of a list of lanes, and several of __builtin_convertvector.
WIDENING = """#ifdef __clang__
    return __builtin_convertvector(a, R);
    #else
    return LANES;
    #endif"""

_ROUNDING = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}  # x86's modes, without exceptions
_EXTREMES = {"minimum": "min", "maximum": "max", "lesser": "min", "greater_one": "max"}


def builtins(operator: str, kind: Type) -> Iterator[tuple[str, str, str]]:
    """Yield x86's built-in for an operator: the macro of its extension, its name and its operands.

    V is the type that the built-in takes, which for integers is signed, and E that of its lanes.
    """
    size, bits = kind.dtype.itemsize, 8 * kind.bytes
    suffix, is_float = "256" * (bits == 256), kind.dtype.char in "fd"
    form, whole = ("pd", "di") if size == 8 else ("ps", "si")
    if bits == 512:
        mask = f"__builtin_ia32_cvt{'q' if size == 8 else 'd'}2mask512"
        calls = {
            "fma": (f"vfmadd{form}512_mask", "a, b, c, -1, 4"),
            "sqrt": (f"sqrt{form}512_mask", "a, a, -1, 4"),
            **{
                k: (f"rndscale{form}_mask", f"a, {mode}, a, -1, 4") for k, mode in _ROUNDING.items()
            },
        }
        if operator in calls and is_float:
            yield "__AVX512F__", *calls[operator]
        elif operator == "load" and size >= 4:
            yield "__AVX512DQ__", f"loaddqu{whole}512_mask", f"(const void *)a, (M){{0}}, {mask}(b)"
        elif operator == "store" and size >= 4:
            yield "__AVX512DQ__", f"storedqu{whole}512_mask", f"(void *)a, (M)c, {mask}(b)"
    elif bits < 128:
        return
    elif operator in ("load", "store") and size >= 4:
        given = "(const void *)a, b" if operator == "load" else "(void *)a, b, (M)c"
        yield "__AVX2__", f"mask{operator}{'q' if size == 8 else 'd'}{suffix}", given
    elif is_float and operator == "fma":
        yield "__FMA__", f"vfmadd{form}{suffix}", "a, b, c"
    elif is_float and operator in _ROUNDING:
        yield "__AVX__", f"round{form}{suffix}", f"a, {_ROUNDING[operator]}"
    elif is_float and operator == "sqrt":
        yield "__AVX__", f"sqrt{form}{suffix}", "a"
    elif is_float and operator in ("lesser", "greater_one"):
        yield "__AVX__", f"{_EXTREMES[operator]}{form}{suffix}", "a, b"
    elif kind.dtype.kind in "iu" and operator in ("minimum", "maximum") and size < 8:
        name = f"p{_EXTREMES[operator]}{'su'[kind.dtype.kind == 'u']}{' bw d'[size]}{bits}"
        yield "__AVX2__", name, "(V)a, (V)b"

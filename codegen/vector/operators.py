"""NumPy's operators on vectors, in the GNU C that gcc and clang share. Each equals its scalar form.

An entry is the body of a function of `a`, `b` and `c`, or just the expression that it returns. In
it T is the operands' type, U the unsigned type and M the mask type of that shape, and R the type of
the result. `@name` is another entry for T, BITS the width of a lane and SIGN its highest bit. EACH
is the scalar operator applied lane by lane, which is also the body of whatever has no entry.

Where the shared extensions lack an operation, or gcc makes several instructions of it, `x86` has
the processor's own.
"""

from __future__ import annotations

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


def _elementwise(name: str, operands: str = "a") -> str:
    """Return the template of an operation that newer versions of clang have for all vectors."""
    builtin = f"__builtin_elementwise_{name}"
    return (
        f"#if DF_HAS_BUILTIN({builtin})\nreturn {builtin}({operands});\n#else\nreturn EACH;\n#endif"
    )


_FLOAT = {
    **_ANY,
    **{name: _elementwise(name) for name in ("sqrt", "floor", "ceil", "trunc")},
    **{"rint": _elementwise("roundeven"), "fma": _elementwise("fma", "a, b, c")},
    "negative": "-a",
    "absolute": "(T)((U)a & ~SIGN)",
    "copysign": "(T)((U)@absolute(a) | ((U)b & SIGN))",
    "isnan": "(M)(a != a)",
    "isinf": "(M)(@absolute(a) == INF)",
    "isfinite": "(M)(@absolute(a) < INF)",
    "signbit": "(M)((M)a < 0)",
    "sign": "@select((M)(a != a), a, (T)((M)(a != 0) & (M)@copysign((T){0} + 1, a)))",
    "minimum": "@select((M)(a != a), a, @less_or_second(a, b))",
    "maximum": "@select((M)(a != a), a, @greater_or_second(a, b))",
    "fmin": "@select((M)(b != b), a, @less_or_second(a, b))",
    "fmax": "@select((M)(b != b), a, @greater_or_second(a, b))",
    # These two give b if the operands are equal or unordered.
    "less_or_second": "@select((M)(a < b), a, b)",
    "greater_or_second": "@select((M)(a > b), a, b)",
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
# gcc makes one instruction of a list of lanes, and several of __builtin_convertvector.
WIDENING = """#ifdef __clang__
    return __builtin_convertvector(a, R);
    #else
    return LANES;
    #endif"""

"""NumPy's operators in the subset of C that all three dialects share. None has undefined behaviour.

Each entry is the body of a function of `a` and `b`, or just the expression that it returns. In it
T is the operand's type, U an unsigned type that is at least as wide as T and as int, R the type of
the result and F that of a complex number's parts. `$name` is a function of the C math library,
`@name` another entry for T, and `@@name` one for F. BITS, LOWEST, INF and NAN describe T or F.
Operators that have no entry are routines of `dataflow.elementary`, or else the library's own.
"""

from __future__ import annotations

import numpy as np

# Of two zeros, float16's nextafter gives the first before NumPy 2.5, and then the second.
_OF_EQUAL_HALVES = "b" if np.signbit(np.nextafter(np.float16(0.0), np.float16(-0.0))) else "a"
_ANY = {"select": "a ? b : c"}
# `select` with no branch, for a type that is as wide as U.
_BLEND = """union { T value; U bits; } yes = {b}, no = {c};
        yes.bits = no.bits ^ ((yes.bits ^ no.bits) & (0 - (U)(a != 0)));
        return yes.value;"""
_INTEGER = {
    **_ANY,
    "blend": _BLEND,
    **{"add": "(T)((U)a + (U)b)", "subtract": "(T)((U)a - (U)b)", "multiply": "(T)((U)a * (U)b)"},
    **{"bitwise_and": "a & b", "bitwise_or": "a | b", "bitwise_xor": "a ^ b", "invert": "(T)~a"},
    **dict.fromkeys(("minimum", "fmin"), "a < b ? a : b"),
    **dict.fromkeys(("maximum", "fmax"), "a > b ? a : b"),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "real"), "a"),
    **dict.fromkeys(("isnan", "isinf", "imag"), "(void)a, 0"),
    "isfinite": "(void)a, 1",
    "logical_not": "!a",
    "negative": "(T)(0 - (U)a)",
    "left_shift": "(U)b < BITS ? (T)((U)a << b) : 0",
    "power": """U base = (U)a, result = @maximum(b, 0) == b;
        for (; b > 0; b >>= 1, base *= base) result *= b & 1 ? base : 1;
        return (T)result;""",
}
_UNSIGNED = {
    **_INTEGER,
    "absolute": "a",
    "sign": "a > 0",
    "floor_divide": "b ? a / b : 0",
    **dict.fromkeys(("remainder", "fmod"), "b ? a % b : 0"),
    "right_shift": "b < BITS ? a >> b : 0",
}
_SIGNED = {
    **_INTEGER,
    "absolute": "a < 0 ? @negative(a) : a",
    "sign": "(a > 0) - (a < 0)",
    "fmod": "b == 0 || b == -1 ? 0 : a % b",
    "floor_divide": """if (b == 0 || b == -1) return b ? @negative(a) : 0;
        return a / b - ((a % b != 0) & ((a ^ b) < 0));""",
    "remainder": """T rest = @fmod(a, b);
        return rest + (b & -((rest != 0) & ((rest ^ b) < 0)));""",
    # The remainder by a size. Most dividends are in range already, which saves the division.
    "wrap": "((a >= 0) & (a < b)) ? a : @remainder(a, b)",
    "right_shift": "a >> ((U)b < BITS ? b : BITS - 1)",
    "add_fits": "T sum = @add(a, b); return ((a ^ sum) & (b ^ sum)) >= 0;",
    "subtract_fits": "((a ^ b) & (a ^ @subtract(a, b))) >= 0",
    "multiply_fits": "HIGH_PRODUCT == @multiply(a, b) >> 63",
}
_BOOLEAN = {**_UNSIGNED, "add": "a | b", "multiply": "a & b", "invert": "!a"}
_FLOAT = {
    **_ANY,
    **{"negative": "-a", "real": "a", "imag": "(void)a, 0", "logical_not": "a == 0"},
    "absolute": "$fabs(a)",  # a function, for the same reason as TO_FLOAT
    "isnan": "a != a",
    "isinf": "$fabs(a) == INF",
    "isfinite": "$fabs(a) < INF",
    "signbit": "$copysign((T)1, a) < 0",
    "sign": "a > 0 ? (T)1 : a < 0 ? (T)-1 : a == 0 ? (T)0 : a",
    # The inner choice is one instruction, and the outer one is easy to predict.
    "minimum": "T least = a < b ? a : b; return a != a ? a : least;",
    "maximum": "T most = a > b ? a : b; return a != a ? a : most;",
    "fmin": "T least = a < b ? a : b; return b != b ? a : least;",
    "fmax": "T most = a > b ? a : b; return b != b ? a : most;",
    "complex": "R z = {a, b}; return z;",
    # If the quotient is right, the fused product gives the exact rest, and the rest shows if it is.
    "fmod": """T size = $fabs(a), unit = $fabs(b);
        if (size < unit) return a;
        T rest = $fma(-$trunc(size / unit), unit, size);
        return rest >= 0 && rest < unit ? $copysign(rest, a) : $fmod(a, b);""",
    "remainder": """T rest = @fmod(a, b);
        return rest == 0 ? $copysign((T)0, b) : (b < 0) != (rest < 0) ? rest + b : rest;""",
    "floor_divide": """if (b == 0) return a / b;
        T rest = @fmod(a, b), ratio = (a - rest) / b - (rest != 0 && (b < 0) != (rest < 0));
        T whole = $floor(ratio);
        return ratio == 0 ? $copysign((T)0, a / b) : whole + (ratio - whole > (T)0.5f);""",
    "blend": _BLEND,
    "nextafter": """union { T value; U bits; } both;
        both.value = a == 0 ? $copysign((T)0, b) : a;
        both.bits += a == 0 || (a < b) == (a > 0) ? 1 : (U)-1;
        return a == b ? b : a != a || b != b ? a + b : both.value;""",
    # The nearest float16, which is held as a float32.
    "to_half": """T size = $fabs(a);
        if (!(size < 65520)) return a * INF;
        if (size < (T)6.103515625e-5f) return $rint(a * 16777216) * (T)5.9604644775390625e-8f;
        return @to_11_bits(a);""",
    # Rounds the significand to even, by integer arithmetic.
    "to_11_bits": """union { T value; U bits; } both;
        both.value = a;
        U unit = (U)1 << (BITS == 32 ? 13 : 42 % BITS);
        both.bits = (both.bits + (unit / 2 - 1) + ((both.bits & unit) != 0)) & (0 - unit);
        return both.value;""",
    "next_half": f"""if (a == b || a != a || b != b) return a == b ? {_OF_EQUAL_HALVES} : a + b;
        if ($fabs(a) == INF) return $copysign((T)65504, a);
        T step = @maximum($fabs(a) * 6.1e-4f, 5.9604645e-8f);
        return $copysign(@to_half(a < b ? a + step : a - step), a == 0 ? b : a);""",
}
_ORDER = "(a.re {0} b.re && a.im == a.im && b.im == b.im) || (a.re == b.re && a.im {0}= b.im)"
_COMPLEX = {
    **_ANY,
    **{"real": "a.re", "imag": "a.im"},
    "equal": "a.re == b.re && a.im == b.im",
    "not_equal": "!@equal(a, b)",
    "minimum": f"!@equal(a, a) || {_ORDER.format('<')} ? a : b",
    "maximum": f"!@equal(a, a) || {_ORDER.format('>')} ? a : b",
    "negative": "@@complex(-a.re, -a.im)",
    "add": "@@complex(a.re + b.re, a.im + b.im)",
    "subtract": "@@complex(a.re - b.re, a.im - b.im)",
}
BODIES = {"b": _BOOLEAN, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT, "c": _COMPLEX}
# Written out, this becomes an intrinsic of LLVM that Oclgrind lacks. And PoCL's own `abs` takes the
# lowest integer for undefined.
OPENCL_BODIES = BODIES | {"i": _SIGNED | {"absolute": "max(a, @negative(a))"}}

# Outside its range, a float becomes the lowest integer, as in NumPy on x86.
# gcc, up to 15 at least, folds 0.0 - x to -x if x is written as a conversion of an integer or as
# fabs. That is -0.0 for a zero. It does not look inside a function.
TO_FLOAT = "(R)a"
FLOAT_TO_INTEGER = "$fabs(a) < -(T)LOWEST ? (R)a : LOWEST"
FLOAT_TO_UINT64 = """T top = 9223372036854775808.0f;
    return a >= top ? (a < 2 * top ? (R)a : 0) : a > -top ? (R)(df_i64)a : (R)top;"""
SAME_BITS = "union { T from; R to; } both; both.from = a; return both.to;"
# Between the 16 bits of a float16 and the float32 of the same value.
FROM_HALF_BITS = """union { df_u32 bits; R value; } both;
    df_u32 size = a & 0x7fff;
    both.bits = (size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000);
    R value = size < 0x400 ? size * 5.9604644775390625e-8f : both.value;
    return a & 0x8000 ? -value : value;"""
TO_HALF_BITS = """union { T value; df_u32 bits; } both;
    T size = both.value = $fabs(a);
    df_u32 bits = (both.bits - 0x38000000) >> 13;
    if (size < 6.103515625e-5f) bits = (df_u32)(size * 16777216);
    return (R)((a != a ? 0x7e00 : size == INF ? 0x7c00 : bits) | (@signbit(a) ? 0x8000 : 0));"""
# C code has the processor convert between float32 and float16, if it can. The name of the portable
# form goes into the braces.
_HAS_HALF = "#if defined __FLT16_MAX__ && (defined __F16C__ || defined __aarch64__)"
_BOTH = "union {{ _Float16 half; unsigned short bits; }} both;"
BY_PROCESSOR = {
    name: f"{_HAS_HALF}\n{body}\n#else\nreturn {{}}(a);\n#endif"
    for name, body in {
        "to_half_f32": "return (_Float16)a;",
        "pack_f16": f"{_BOTH} both.half = a; return both.bits;",
        "unpack_f16": f"{_BOTH} both.bits = a; return both.half;",
    }.items()
}

"""Prints scalar expressions as C, and collects the types and functions that they need."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dataflow.analysis.booleans import is_unnormalized
from dataflow.analysis.narrowing import Narrowing
from dataflow.codegen.c import elementary, operators
from dataflow.codegen.c.dialects import OPENCL, C, Dialect
from dataflow.elementary import ROUTINES, complex_numbers
from dataflow.ir.expr import BOOL, FALSE, Const, Op, Symbol, constant, is_index_condition, value_of
from dataflow.ir.index import INT64, Call, Index
from dataflow.ir.memory import Combiner, Memlet
from dataflow.ir.names import stem
from dataflow.ir.operators import IDENTITIES, OPERATORS, PERIODIC, TRANSCENDENTAL, result_dtype
from dataflow.ir.term import Expr

DType = np.dtype[Any]
FLOAT16, FLOAT32, UINT16, INT32 = map(np.dtype, ("f2", "f4", "u2", "i4"))
_INDEX_OPERATORS = {
    "floordiv": "floor_divide",
    "mod": "wrap",
    "min": "minimum",
    "max": "maximum",
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_ROUNDED = """\
/* gcc 12 fuses a * b - c and a * b + c in neighbouring lanes, even under -ffp-contract=off. */
#if __GNUC__ == 12 && !defined __ASSOCIATIVE_MATH__
#define DF_ROUNDED(product) __builtin_assoc_barrier(product)
#else
#define DF_ROUNDED(product) (product)
#endif"""
_TRUNCATED = """\
/* gcc 12 and 13.1 take (double)(long)x for trunc(x), though only that can give -0.0. */
#if __GNUC__ == 12 || __GNUC__ == 13
#define DF_TRUNCATED(integer) __builtin_assoc_barrier(integer)
#else
#define DF_TRUNCATED(integer) (integer)
#endif"""

# df_reciprocal in launches.h encodes `by`. The complement of a negative number floors its quotient.
_BY_RECIPROCAL = """\
{inline} int df_unsigned_floordiv_by(int a, int divisor, df_i64 by) {{
    return (int)((df_u64)(df_u32)a * (df_u32)by >> (int)(by >> 32));
}}
{inline} int df_floordiv_by(int a, int divisor, df_i64 by) {{
    return df_unsigned_floordiv_by(a ^ (a >> 31), divisor, by) ^ (a >> 31);
}}
{inline} int df_mod_by(int a, int divisor, df_i64 by) {{
    return (int)((df_u32)a - (df_u32)df_floordiv_by(a, divisor, by) * (df_u32)divisor);
}}"""


def reciprocal(narrow: Narrowing, divisor: Index) -> str:
    """Name the parameter of a kernel that holds the reciprocal of one of its divisors."""
    return f"df_by{narrow.divisors.index(divisor)}"


def tag(dtype: DType) -> str:
    """Return the short name of a dtype that goes into identifiers, such as f64."""
    return "bool" if dtype == BOOL else f"{dtype.kind}{dtype.itemsize * 8}"


def held(dtype: DType) -> DType:
    """Return the dtype in which a value is held during computation."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def stored(dtype: DType) -> DType:
    """Return the dtype of an element in memory."""
    return UINT16 if dtype == FLOAT16 else dtype


class Speller:
    """Prints the expressions of one file, and collects the definitions that go at its top."""

    def __init__(self, dialect: Dialect, unnormalized: frozenset[str] = frozenset()) -> None:
        self.dialect = dialect
        self.bodies = operators.OPENCL_BODIES if dialect is OPENCL else operators.BODIES
        # The booleans that may be any byte, with the operands of a combiner.
        self.unnormalized = unnormalized | {"old", "new"}
        self.definitions: dict[str, str] = {}
        self.math: dict[str, str] = {}  # the prototypes of the math functions in use
        self.extensions: set[str] = set()  # those of OpenCL that the code needs
        self.inlines_routines = True  # of `dataflow.elementary`, unless they are long
        self.narrow = Narrowing(frozenset(), frozenset(), {})  # what is computed in 32 bits
        self._names: dict[str, str] = {}
        self._stems: dict[str, int] = {}
        for dtype in ("i8", "u4"):
            self.type(np.dtype(dtype))

    def name(self, name: str) -> str:
        """Mangle a name to lower case and a suffix _ or _1, so it is no keyword or macro."""
        if name not in self._names:
            plain = re.sub("[^a-z0-9]+", "_", stem(name).lower()).strip("_")
            # With a suffix, a name that begins with df_ could be one of the runtime's.
            plain = plain if re.match("(?!df(_|$))[a-z]", plain) else f"v{plain}"
            count = self._stems[plain] = self._stems.get(plain, -1) + 1
            self._names[name] = f"{plain}_{count or ''}"
        return self._names[name]

    def type(self, dtype: DType) -> str:
        """Return the C type of a dtype, and define it if need be."""
        if dtype.kind == "f":
            self.extensions.update(["cl_khr_fp64"] if dtype.itemsize == 8 else [])
            return "double" if dtype.itemsize == 8 else "float"
        if (name := f"df_{tag(dtype)}") not in self.definitions:
            if dtype.kind == "c":
                meaning = f"struct {{ {self.type(result_dtype('real', dtype))} re, im; }}"
            else:
                width = {1: "char", 2: "short", 4: "int", 8: self.dialect.long}[dtype.itemsize]
                sign = self.dialect.signed if dtype.kind == "i" else "unsigned "
                meaning = sign + width
            self.definitions[name] = f"typedef {meaning} {name};"
        return name

    def expression(self, expr: Expr, load: Callable[[Memlet], str]) -> str:
        """Print an expression, with `load` printing its memory accesses."""
        match expr:
            case Index():
                text = self.index(expr)
                text = text if expr.is_simple and text[0] != "-" else f"({text})"
                return f"((df_i64){text})" if expr.names and expr in self.narrow.indices else text
            case Op(operator, (Index() as left, Index() as right)) if operator in _COMPARISONS:
                return f"({self.index(left)} {OPERATORS[operator].infix} {self.index(right)})"
            case Symbol(name):
                return self.name(name)
            case Const():
                return self.constant(expr.value)
            case Op("cast", (arg,), dtype):
                return self.cast(self.operand(arg, load), arg.dtype, dtype)
            case Op("bitcast", (arg,), dtype):
                bits = self.packed(self.expression(arg, load), arg.dtype)
                return self.unpacked(self.same_bits(bits, arg.dtype, dtype), dtype)
            case Op("power", (base, Const() as exponent), dtype) if dtype.kind in "fc":
                return self._constant_power(self.expression(base, load), exponent.value)
            case Op("remainder", (arg, Index() as size)) if size.constant is None:
                return self.apply("wrap", INT64, self.operand(arg, load), self.operand(size, load))
            case Op("not_equal", (arg, other)) if other == FALSE:
                return self.operand(arg, load)
            case Op("select", args, dtype):
                operator = "blend" if self.dialect is C and _picks_by_data(expr) else "select"
                return self.apply(operator, dtype, *(self.expression(a, load) for a in args))
            case Op(operator, args):
                return self.apply(operator, args[-1].dtype, *(self.operand(a, load) for a in args))
        assert isinstance(expr, Memlet)
        return load(expr)

    def operand(self, expr: Expr, load: Callable[[Memlet], str]) -> str:
        """Print an operand of arithmetic, with a boolean normalised to 0 or 1."""
        text = self.expression(expr, load)
        return self._normalized(text) if is_unnormalized(expr, self.unnormalized) else text

    def _normalized(self, boolean: str) -> str:
        """Normalise a boolean by a minimum: one vector instruction, where `!= 0` takes two."""
        return self.apply("minimum", BOOL, boolean, "1")

    def index(self, index: Index) -> str:
        """Print an index, as a 32-bit integer if it is a narrow one."""
        return self._index(index, INT32 if index in self.narrow.indices else INT64)

    def symbol_type(self, name: str, dtype: DType = INT64) -> str:
        return self.type(INT32 if name in self.narrow.symbols else dtype)

    def _index(self, index: Index, dtype: DType) -> str:
        if index == -(2**63):
            return f"-{2**63 - 1} - 1"
        factor = partial(self._factor, dtype=dtype)
        return index.spell(factor, lambda k: str(k) if k < 2**63 else f"(df_i64){k % 2**64}u")

    def _factor(self, factor: str, dtype: DType) -> str:
        """Print a factor of an index. Division by a power of two becomes a shift or a mask."""
        if not isinstance(factor, Call):
            is_widened = dtype == INT64 and factor in self.narrow.symbols
            return "(df_i64)" * is_widened + self.name(factor)
        first, *others = (self._index(arg, dtype) for arg in factor.args)
        if factor.function == "when":
            is_wrap = factor.args[0] == factor.args[1]  # of an index, which is seldom negative
            test = (self.dialect.usually if is_wrap else "{}").format(f"{first} >= 0")
            return f"({test} ? {others[0]} : {others[1]})"
        size = factor.args[-1].constant or 0
        if factor.function in ("floordiv", "mod") and size > 0 and size.bit_count() == 1:
            if factor.function == "mod":
                return f"(({first}) & {size - 1})"
            return f"(({first}) >> {size.bit_length() - 1})"
        is_division = factor.function in ("floordiv", "mod")
        if is_division and dtype == INT32 and factor.args[1] in self.narrow.divisors:
            return self.by_reciprocal(factor.function, first, factor.args[1])
        for other in others:
            first = self.apply(_INDEX_OPERATORS[factor.function], dtype, first, other)
        return first

    def by_reciprocal(self, function: str, dividend: str, divisor: Index) -> str:
        """Print a division by one of `narrow.divisors`, as a product with its reciprocal."""
        given = [dividend, self._index(divisor, INT32), reciprocal(self.narrow, divisor)]
        self.type(np.dtype(np.uint64))
        self.definitions["df_by_reciprocal"] = _BY_RECIPROCAL.format(inline=self.dialect.inline)
        return f"df_{function}_by({', '.join(given)})"

    def constant(self, value: Any) -> str:
        """Print a NumPy scalar as a literal with exactly its value."""
        dtype = held(value.dtype)
        if dtype.kind == "c":
            return self.apply(
                "complex", value.real.dtype, *map(self.constant, (value.real, value.imag))
            )
        if dtype.kind != "f":
            return f"(({self.type(dtype)}){int(value)}{'u' if dtype.kind == 'u' else ''})"
        if not np.isfinite(value):
            bits = dtype.type(value).view(f"u{dtype.itemsize}")
            return self.same_bits(self.constant(bits), bits.dtype, dtype)
        self.type(dtype)
        shortest = float(np.format_float_scientific(dtype.type(value)))
        text = repr(shortest) + ("f" if dtype == FLOAT32 else "")
        return f"({text})" if text[0] == "-" else text

    def apply(self, operator: str, dtype: DType, *args: str) -> str:
        """Print an operator on operands of one dtype."""
        result = result_dtype(operator, dtype)
        if dtype == FLOAT16:
            text = self.apply("next_half" if operator == "nextafter" else operator, FLOAT32, *args)
            return self.cast(text, FLOAT32, FLOAT16) if result == FLOAT16 else text
        sign = OPERATORS[operator].infix if operator in OPERATORS else ""
        if sign and operator not in self.bodies[dtype.kind] and dtype.kind != "c":
            return self.by_sign(sign, dtype, *args)
        return f"{self._function(operator, dtype, len(args))}({', '.join(args)})"

    def by_sign(self, sign: str, dtype: DType, *args: str) -> str:
        """Print one of C's own operators. A product of floats is not contracted into an FMA."""
        if len(args) == 1:
            return f"({sign}{args[0]})"
        text = f"({args[0]} {sign} {args[1]})"
        if sign != "*" or dtype.kind != "f" or self.dialect is not C:
            return text
        self.definitions["DF_ROUNDED"] = _ROUNDED
        return f"DF_ROUNDED{text}"

    def combined(self, combiner: Combiner, a: str, b: str) -> tuple[str, str]:
        """Return a unique label for a combiner, and its application to two operands."""
        dtype = combiner.expression.dtype
        if combiner.name in IDENTITIES:
            a, b = (self._normalized(x) if dtype == BOOL else x for x in (a, b))
            return f"{combiner.name}_{tag(dtype)}", self.apply(combiner.name, dtype, a, b)
        value, kind = self.expression(combiner.expression, str), self.type(dtype)
        label = f"{hashlib.sha256(value.encode()).hexdigest()[:16]}_{tag(dtype)}"
        name, operands = f"df_join_{label}", f"{kind} {self.name('old')}, {kind} {self.name('new')}"
        head = f"{self.dialect.inline} {kind} {name}({operands})"
        self.definitions[name] = f"{head} {{ return {value}; }}"
        return label, f"{name}({a}, {b})"

    def _function(self, operator: str, dtype: DType, count: int) -> str:
        """Return the name of the function for an operator, and define it if need be."""
        if body := self.bodies[dtype.kind].get(operator):
            given = [BOOL, dtype, dtype] if operator in ("select", "blend") else [dtype] * count
            return self._define(
                f"{operator}_{tag(dtype)}", body, given, result_dtype(operator, dtype)
            )
        if dtype.kind == "c":
            routine, is_long = complex_numbers.ROUTINES[operator], operator in TRANSCENDENTAL
            return self._routine(operator, routine, [dtype] * count, is_long)
        assert dtype.kind == "f", f"{operator} is not defined for {dtype}"
        if operator not in ROUTINES:
            return self.library_function(operator, dtype)
        is_long = operator in (*PERIODIC, "power")  # they have two methods each
        return self._routine(operator, ROUTINES[operator], [dtype] * count, is_long)

    @contextmanager
    def calling_routines(self) -> Iterator[None]:
        """Leave elementary routines out of line for a while, in code that seldom runs."""
        outer, self.inlines_routines = self.inlines_routines, False
        yield
        self.inlines_routines = outer

    def _routine(
        self, label: str, routine: Callable[..., Any], given: list[DType], is_long: bool = False
    ) -> str:
        """Define a function from an elementary routine."""
        is_called = is_long or not self.inlines_routines
        name = f"df_{'' if is_long or not is_called else 'called_'}{label}_{tag(given[0])}"
        if name not in self.definitions:
            function = elementary.definition(elementary.Body(self), name, routine, given)
            qualifiers = self.dialect.called if is_called else self.dialect.inline
            self.definitions[name] = f"{qualifiers} {function}"
        return name

    def _constant_power(self, base: str, exponent: Any) -> str:
        """Print a power by the general routine, partially evaluated for a constant exponent."""
        dtype = exponent.dtype
        if dtype == FLOAT16:
            return self.cast(self._constant_power(base, np.float32(exponent)), FLOAT32, FLOAT16)
        if dtype.kind == "c":
            routine = partial(complex_numbers.power, w=(exponent.real, exponent.imag))
        else:
            routine = partial(ROUTINES["power"], y=exponent)
        return f"{self._routine(f'power_{exponent.tobytes().hex()}', routine, [dtype])}({base})"

    def library_function(self, function: str, dtype: DType) -> str:
        """Declare a function of the C math library, and return its name for a dtype."""
        name = function + ("f" if dtype == FLOAT32 and not self.dialect.overloads_math else "")
        real = self.type(dtype)
        others = {"fmod": 1, "copysign": 1, "fma": 2}.get(function, 0)
        self.math[name] = f"{real} {name}({', '.join([real] * (1 + others))});"
        return name

    def _define(self, name: str, body: str, given: list[DType], result: DType) -> str:
        """Define a function by expanding a template from `operators`, and return its name."""
        portable = self._expand(name, body, given, result)
        if name in operators.BY_PROCESSOR and self.dialect is C:
            body = operators.BY_PROCESSOR[name].format(portable)
            return self._expand(f"scalar_{name}", body, given, result)
        return portable

    def _expand(self, name: str, body: str, given: list[DType], result: DType) -> str:
        if (name := f"df_{name}") in self.definitions:
            return name
        dtype = given[-1]
        real = result_dtype("real", dtype)

        def expand(match: re.Match[str]) -> str:
            marker, word = match.groups()
            if marker == "$":
                return self.library_function(word, real)
            if marker:
                of = real if marker == "@@" else dtype
                return self._function(word, of, 1 + _is_binary(self.bodies[of.kind][word]))
            return words[word]() if word in words else word

        words: dict[str, Callable[[], str]] = {
            "T": lambda: self.type(dtype),
            "F": lambda: self.type(real),
            "R": lambda: self.type(result),
            "U": lambda: self.type(np.dtype(f"u{max(dtype.itemsize, 4)}")),
            "BITS": lambda: str(8 * dtype.itemsize),
            "LOWEST": lambda: f"(-{np.iinfo(result).max} - 1)",
            "INF": lambda: self.constant(real.type(np.inf)),
            "NAN": lambda: self.constant(real.type(np.nan)),
            "HIGH_PRODUCT": lambda: self.dialect.high_product,
        }
        first, _, rest = (body if ";" in body else f"return {body};").partition("\n")
        body = re.sub(r"(\$|@*)(\w+)", expand, f"{first}\n{textwrap.dedent(rest)}".rstrip())
        body = f"\n{textwrap.indent(body, '    ')}\n" if rest else f" {body} "
        parameters = ", ".join(f"{self.type(d)} {x}" for d, x in zip(given, "abc", strict=False))
        self.definitions[name] = (
            f"{self.dialect.inline} {self.type(result)} {name}({parameters}) {{{body}}}"
        )
        return name

    def cast(self, text: str, old: DType, new: DType) -> str:
        """Print a conversion with NumPy's results, and no undefined behaviour."""
        old = held(old)
        if new == BOOL:
            return self.apply("not_equal", old, text, self.expression(constant(0, old), str))
        if old.kind == "c" and new.kind == "c":
            part = self.type(result_dtype("real", new))
            body = f"R z = {{({part})a.re, ({part})a.im}}; return z;"
            return f"{self._define(f'{tag(old)}_to_{tag(new)}', body, [old], new)}({text})"
        if old.kind == "c":
            return self.cast(f"{text}.re", result_dtype("real", old), new)
        if new.kind == "c":
            real = result_dtype("real", new)
            return self.apply(
                "complex", real, self.cast(text, old, real), self.constant(real.type(0))
            )
        if new == FLOAT16:
            return f"((float){self.apply('to_half', old if old.kind == 'f' else FLOAT32, text)})"
        if old.kind == "f" and new.kind != "f":
            wide = new if new.itemsize == 8 else INT64 if new == np.uint32 else INT32
            body = operators.FLOAT_TO_INTEGER if wide.kind == "i" else operators.FLOAT_TO_UINT64
            text = f"{self._define(f'{tag(old)}_to_{tag(wide)}', body, [old], wide)}({text})"
            if self.dialect is C:
                self.definitions["DF_TRUNCATED"] = _TRUNCATED
                text = f"DF_TRUNCATED({text})"
        elif old.kind != "f" and new.kind == "f":
            name = self._define(f"{tag(old)}_to_{tag(new)}", operators.TO_FLOAT, [old], new)
            return f"{name}({text})"
        return f"(({self.type(new)}){text})"

    def same_bits(self, text: str, old: DType, new: DType) -> str:
        """Print a bit cast between two dtypes of one size."""
        if (old := stored(old)) == (new := stored(new)):
            return text
        name = self._define(f"{tag(old)}_as_{tag(new)}", operators.SAME_BITS, [old], new)
        return f"{name}({text})"

    def packed(self, value: str, dtype: DType) -> str:
        """Convert a value to its form in memory, which differs only for float16."""
        if dtype != FLOAT16:
            return value
        return f"{self._define('pack_f16', operators.TO_HALF_BITS, [FLOAT32], UINT16)}({value})"

    def unpacked(self, element: str, dtype: DType) -> str:
        """Convert an element in memory to the form that is computed with."""
        if dtype != FLOAT16:
            return element
        return (
            f"{self._define('unpack_f16', operators.FROM_HALF_BITS, [UINT16], FLOAT32)}({element})"
        )


def _is_binary(body: str) -> bool:
    return bool(re.search(r"\bb\b", body))


def _picks_by_data(select: Op) -> bool:
    """Whether data chooses between constants or array elements, where a branch would mispredict."""
    condition, *arms = select.args
    are_ready = all(value_of(x) is not None or (isinstance(x, Memlet) and x.index) for x in arms)
    is_word = select.dtype.kind in "iuf" and select.dtype.itemsize >= 4
    return are_ready and is_word and not is_index_condition(condition)

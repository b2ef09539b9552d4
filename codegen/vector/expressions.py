"""Prints legal vector values as C, and defines the types and functions that they need."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from dataflow.codegen.c import elementary
from dataflow.codegen.c.expressions import Speller, stored, tag
from dataflow.codegen.vector import ir, operators, x86
from dataflow.codegen.vector.routines import VectorBody
from dataflow.elementary import ROUTINES
from dataflow.elementary.reduction import HUGE
from dataflow.ir.expr import BOOL
from dataflow.ir.operators import OPERATORS, PERIODIC, result_dtype

_PRELUDE = """\
/* Vectors are passed only to functions that are inlined, whatever registers the processor has. */
#pragma GCC diagnostic ignored "-Wpsabi"
#if defined __has_builtin && !defined DF_PORTABLE_VECTORS
#define DF_HAS_BUILTIN(name) __has_builtin(name)
#else
#define DF_HAS_BUILTIN(name) 0
#endif"""
_ARITY = {"fma": 3, "less_or_second": 2, "greater_or_second": 2}
_ARITY |= {"floor_divide_by_positive": 2, "remainder_by_positive": 2}
_WORD = re.compile(r"(@?)\b([A-Za-z_]\w*)")


class VectorSpeller:
    """Names the C function for each operation on vectors. Its definitions go to a `Speller`."""

    def __init__(self, spell: Speller) -> None:
        self.spell = spell

    def type(self, kind: ir.Type) -> str:
        """Return the C type of a vector. With the suffix `u` it is unaligned, and may alias."""
        definitions, name = self.spell.definitions, f"df_{_label(kind)}"
        definitions.setdefault("DF_HAS_BUILTIN", _PRELUDE)
        if name not in definitions:
            lane = self.lane(kind)
            definitions[name] = (
                f"typedef {lane} {name} __attribute__((vector_size({kind.bytes})));\n"
                f"typedef {name} {name}u __attribute__((aligned(1), may_alias));"
            )
        return name

    def lane(self, kind: ir.Type) -> str:
        return self.spell.type(stored(kind.dtype))

    def listed(self, kind: ir.Type, lanes: Iterable[str]) -> str:
        return f"({self.type(kind)}){{{', '.join(lanes)}}}"

    def broadcast(self, kind: ir.Type, scalar: str) -> str:
        def body() -> str:
            return self.listed(kind, "a" * kind.lanes)

        return f"{self.define('broadcast', kind, [self.lane(kind)], body)}({scalar})"

    def apply(self, operator: str, kind: ir.Type, *args: str) -> str:
        """Print an operator on operands of one type."""
        sign = OPERATORS[operator].infix if operator in OPERATORS else ""
        is_test = result_dtype(operator, kind.dtype) == BOOL
        if sign and kind.dtype.kind == "f" and not is_test:
            return f"({args[0]} {sign} {args[1]})"
        return f"{self.function(operator, kind)}({', '.join(args)})"

    def function(self, operator: str, kind: ir.Type) -> str:
        if operator == "any":
            return self.any(kind.mask)
        if operator in ROUTINES:
            return self.routine(operator, kind)
        count = _ARITY.get(operator) or OPERATORS[operator].arity
        given = [kind.mask, kind, kind] if operator == "select" else [kind] * count
        is_test = operator in OPERATORS and operator != "select"
        is_test = is_test and result_dtype(operator, np.dtype("f8")) == BOOL

        def body() -> str:
            portable = operators.BODIES[kind.dtype.kind if kind.dtype != "f2" else "u"]
            return x86.preferring_builtin(operator, kind, portable.get(operator, "EACH"))

        def each(*lanes: str) -> str:
            if operator == "fma":
                return f"__builtin_fma{'f' * (kind.dtype == 'f4')}({', '.join(lanes)})"
            return self.spell.apply(operator, kind.dtype, *lanes)

        result = kind.mask if is_test else kind
        return self.define(operator, kind, list(map(self.type, given)), body, result, each)

    def routine(self, operator: str, kind: ir.Type, exponent: np.generic | None = None) -> str:
        """Define an elementary function. A huge angle sends its whole vector to scalar code."""
        routine, count, label = ROUTINES[operator], OPERATORS[operator].arity, operator
        if exponent is not None:
            routine, count = partial(routine, y=exponent), 1
            label = f"power_{exponent.tobytes().hex()}"
        elif operator in PERIODIC:
            routine, label = partial(routine, may_be_rare=False), f"common_{operator}"
        name = f"df_vector_{label}_{_label(kind)}"
        if name not in self.spell.definitions:
            body = VectorBody(self, kind.lanes)
            function = elementary.definition(body, name, routine, [kind.dtype] * count)
            self.spell.definitions[name] = f"{self.spell.dialect.inline} {function}"
        if operator not in PERIODIC:
            return name
        limit = self.spell.constant(kind.dtype.type(HUGE[8 * kind.dtype.itemsize]))
        text = f"""T r = {name}(a);
            return __builtin_expect(@any((M)(@absolute(a) > {limit})), 0) ? EACH : r;"""
        each = partial(self.spell.apply, operator, kind.dtype)
        return self.define(f"vector_{operator}", kind, [self.type(kind)], lambda: text, kind, each)

    def any(self, mask: ir.Type) -> str:
        """Define the test whether any lane of a mask is true."""

        def body() -> str:
            if mask.bytes <= 8:
                bits = self.spell.type(np.dtype(f"u{mask.bytes}"))
                return f"{bits} bits; __builtin_memcpy(&bits, &a, sizeof a); return bits != 0;"
            words = ir.Type(np.dtype("i8"), mask.bytes // 8, True)
            as_words = f"{self.type(words)} w = ({self.type(words)})a;"
            if mask.bytes == 64:
                halves = (self.shuffle(words, ["w"], range(k, k + 4)) for k in (0, 4))
                return f"{as_words} return {self.any(words.but(lanes=4))}({' | '.join(halves)});"
            return f"return !{self.none(words)}(({self.type(words)})a);"

        return self.define("any", mask, [self.type(mask)], body, "int")

    def none(self, words: ir.Type) -> str:
        """Define the test whether all of two or four 64-bit words are zero."""

        def body() -> str:
            portable = f"!({' | '.join(f'a[{k}]' for k in range(words.lanes))})"
            return x86.preferring_builtin("none", words, portable)

        return self.define("none", words, [self.type(words)], body, "int")

    def convert(self, old: ir.Type, new: ir.Type, operand: str) -> str:
        kinds, widens = old.dtype.kind + new.dtype.kind, new.bytes > old.bytes

        def body() -> str:
            if "f2" in (old.dtype, new.dtype):
                return x86.preferring_builtin("from_f16" if widens else "to_f16", old, "EACH")
            if kinds == "fi":
                is_wide = old.dtype.itemsize == new.dtype.itemsize == 8
                return x86.FLOAT64_TO_INT64 if is_wide else operators.FLOAT_TO_INTEGER
            if old.dtype == "i8" and new.dtype == "f8":
                return x86.INT64_TO_FLOAT64
            return operators.WIDENING if widens else "__builtin_convertvector(a, R)"

        def each(lane: str) -> str:
            value = self.spell.cast(self.spell.unpacked(lane, old.dtype), old.dtype, new.dtype)
            return self.spell.packed(value, new.dtype)

        name = self.define(f"to_{tag(new.dtype)}", old, [self.type(old)], body, new, each)
        return f"{name}({operand})"

    def shuffle(self, kind: ir.Type, operands: Sequence[str], positions: Sequence[int]) -> str:
        """Print a shuffle of operands of type `kind`. gcc has the built-in from version 12."""
        result, numbers = kind.but(lanes=len(positions)), ", ".join(map(str, positions))

        def body() -> str:
            lanes = (f"{'ab'[x // kind.lanes]}[{x % kind.lanes}]" for x in positions)
            return f"""#if DF_HAS_BUILTIN(__builtin_shufflevector)
                return __builtin_shufflevector(a, {"ab"[len(operands) - 1]}, {numbers});
                #else
                return {self.listed(result, lanes)};
                #endif"""

        digest = hashlib.sha256(f"{len(operands)}: {numbers}".encode()).hexdigest()[:8]
        given = [self.type(kind)] * len(operands)
        name = self.define(f"shuffle_{digest}", kind, given, body, result)
        return f"{name}({', '.join(operands)})"

    def masked_load(self, kind: ir.Type) -> str:
        def body() -> str:
            portable = f"""T r = {{0}};
                for (int k = 0; k < {kind.lanes}; k++)
                    if (b[k]) r[k] = ((const L *)a)[k];
                return r;"""
            return x86.preferring_builtin("load", kind, _dedented(portable))

        return self.define("load", kind, ["const void *", self.type(kind.mask)], body)

    def masked_store(self, kind: ir.Type) -> str:
        """Define a masked store. Without an instruction for it, inactive lanes go to a dummy."""

        def body() -> str:
            portable = f"""L unused;
                if (!@any(~b)) *({self.type(kind)}u *)a = c;
                else for (int k = 0; k < {kind.lanes}; k++)
                    *(b[k] ? (L *)a + k : &unused) = c[k];"""
            return x86.preferring_builtin("store", kind, _dedented(portable))

        given = ["void *", self.type(kind.mask), self.type(kind)]
        return self.define("store", kind, given, body, "void")

    def define(
        self,
        label: str,
        kind: ir.Type,
        given: Sequence[str],
        template: Callable[[], str],
        result: ir.Type | str | None = None,
        each: Callable[..., str] | None = None,
    ) -> str:
        """Define a function from a template, as in `operators`, unless that has been done."""
        if (name := f"df_{label}_{_label(kind)}") in self.spell.definitions:
            return name
        result = result or kind
        returned = result if isinstance(result, str) else self.type(result)
        dtype = (result if isinstance(result, ir.Type) else kind).dtype

        def lane_by_lane(function: Callable[..., str]) -> str:
            lanes = (
                function(*(f"{x}[{k}]" for x in "abc"[: len(given)])) for k in range(kind.lanes)
            )
            return f"({returned}){{{', '.join(lanes)}}}"

        def in_scalar_code() -> str:
            assert each
            with self.spell.calling_routines():
                return lane_by_lane(each)

        words: dict[str, Callable[[], str]] = {
            "T": lambda: self.type(kind),
            "U": lambda: self.type(kind.of(f"u{kind.dtype.itemsize}")),
            "M": lambda: self.type(kind.mask),
            "R": lambda: returned,
            "L": lambda: self.aliasing_lane(kind),
            "BITS": lambda: str(8 * kind.dtype.itemsize),
            "SIGN": lambda: "0x80" + "00" * (kind.dtype.itemsize - 1),
            "BYTES": lambda: str(kind.bytes),
            "INF": lambda: "__builtin_inff()",
            "LIMIT": lambda: self.spell.constant(kind.dtype.type(2.0 ** (8 * dtype.itemsize - 1))),
            "LOWEST": lambda: f"(-{np.iinfo(dtype).max} - 1)",
            "LANES": lambda: lane_by_lane(str),
            "EACH": in_scalar_code,
        }

        def expand(match: re.Match[str]) -> str:
            marker, word = match.groups()
            return self.function(word, kind) if marker else words.get(word, lambda: word)()

        body = _dedented(template())
        body = _WORD.sub(expand, body if ";" in body else f"return {body};")
        lines = (x if x.startswith("#") else f"    {x}" for x in body.splitlines())
        body = "\n" + "\n".join(lines) + "\n" if "\n" in body else f" {body} "
        parameters = ", ".join(f"{x} {y}" for x, y in zip(given, "abc", strict=False))
        head = f"{self.spell.dialect.inline} {returned} {name}({parameters})"
        self.spell.definitions[name] = f"{head} {{{body}}}"
        return name

    def aliasing_lane(self, kind: ir.Type) -> str:
        """Return a type for one lane in memory, which may be an array of another dtype."""
        lane, name = self.lane(kind), f"df_{tag(stored(kind.dtype))}u"
        self.spell.definitions[name] = f"typedef {lane} {name} __attribute__((may_alias));"
        return name


def _label(kind: ir.Type) -> str:
    return f"{tag(kind.dtype)}x{kind.lanes}"


def _dedented(template: str) -> str:
    """Remove the indent of a template's later lines, which is that of its Python source."""
    first, _, rest = template.partition("\n")
    return f"{first}\n{textwrap.dedent(rest)}".rstrip()

"""Traces the routines of `dataflow.elementary` into C functions, in any dialect.

A routine runs on proxy variables, which record a statement for each operation. Constants are folded
as it runs, and dead code is dropped when it is printed.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.elementary.arithmetic import Arm, Symbolic, Value
from dataflow.ir.expr import BOOL
from dataflow.ir.operators import result_dtype

if TYPE_CHECKING:
    from dataflow.codegen.c.expressions import DType, Speller

_VARIABLE = re.compile(r"\bv\d+\b")


def _infix(sign: str, is_reflected: bool = False) -> Callable[[Variable, Value], Any]:
    """Return the special method that records a binary operator."""

    def method(self: Variable, other: Value) -> Variable:
        operands = (other, self) if is_reflected else (self, other)
        dtype = BOOL if sign in ("<", "<=", ">", ">=", "==", "!=") else self.dtype
        texts = self.body.texts(self.dtype, *operands)
        return self.body.let(dtype, self.body.by_sign(sign, self.dtype, dtype, *texts))

    return method


class Variable(Symbolic):
    """A proxy for a C variable, whose operators record statements."""

    def __init__(self, body: Body, name: str, dtype: DType) -> None:
        self.body, self.name, self.dtype = body, name, dtype

    __add__, __sub__, __mul__, __truediv__ = map(_infix, "+-*/")
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_infix(sign, True) for sign in "+-*/")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_infix, ("&", "|", "^", "<<", ">>"))
    __rand__, __ror__, __rxor__ = (_infix(sign, True) for sign in "&|^")
    __lt__, __le__, __gt__, __ge__ = map(_infix, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _infix("=="), _infix("!=")

    def __neg__(self) -> Variable:
        return self.body.let(self.dtype, self.body.by_sign("-", self.dtype, self.dtype, self.name))

    def __abs__(self) -> Variable:
        return self.apply("fabs", self)

    def apply(self, operation: str, *operands: Value) -> Value:
        """Record an operation that has no Python operator."""
        body, dtype = self.body, self.dtype
        match operation, operands:
            case "to_bits" | "from_bits", _:
                other = np.dtype(f"{'u' if dtype.kind == 'f' else 'f'}{dtype.itemsize}")
                return body.let(other, body.same_bits(self.name, dtype, other))
            case "select", (_, yes, no):
                dtype = (yes if hasattr(yes, "dtype") else no).dtype
                return body.select(self, dtype, *body.texts(dtype, yes, no))
            case "branch", (_, yes, no, is_coherent):
                return body.branch(self, yes, no, is_coherent)
            case "look_up", (table, _):
                return body.let(table[0].dtype, f"{body.table(table)}[{self.name}]")
        return body.let(dtype, body.call(operation, dtype, *body.texts(dtype, *operands)))


@dataclass
class Definition:
    """A statement that initialises a variable."""

    variable: Variable
    value: str


@dataclass
class Branch:
    """An if-else whose arms both assign `results`."""

    condition: str
    results: list[Variable]
    arms: list[tuple[list[Definition | Branch], list[str]]]  # statements, and the results' values


class Body:
    """The statements of one function of scalars."""

    def __init__(self, spell: Speller) -> None:
        self.spell, self.count = spell, 0
        self.statements: list[Definition | Branch] = []

    def variable(self, dtype: DType) -> Variable:
        self.count += 1
        return Variable(self, f"v{self.count}", dtype)

    def let(self, dtype: DType, value: str) -> Variable:
        self.statements.append(Definition(variable := self.variable(dtype), value))
        return variable

    def operand(self, parameter: Variable) -> Variable | tuple[Variable, ...]:
        """Return a parameter as routines take it: a complex number as its two parts."""
        if parameter.dtype.kind != "c":
            return parameter
        real = result_dtype("real", parameter.dtype)
        return tuple(self.let(real, f"{parameter.name}.{part}") for part in ("re", "im"))

    def texts(self, dtype: DType, *values: Value) -> list[str]:
        """Spell variables by name, and anything else as a constant of this dtype."""
        return [x.name if isinstance(x, Variable) else self.constant(dtype.type(x)) for x in values]

    def type(self, dtype: DType) -> str:
        return self.spell.dialect.boolean if dtype == BOOL else self.spell.type(dtype)

    def constant(self, number: Value) -> str:
        return str(int(number)) if number.dtype == BOOL else self.spell.constant(number)

    def by_sign(self, sign: str, dtype: DType, result: DType, *args: str) -> str:
        return self.spell.by_sign(sign, dtype, *args)

    def same_bits(self, text: str, old: DType, new: DType) -> str:
        return self.spell.same_bits(text, old, new)

    def call(self, function: str, dtype: DType, *args: str) -> str:
        return f"{self.spell.library_function(function, dtype)}({', '.join(args)})"

    def select(self, test: Variable, dtype: DType, yes: str, no: str) -> Variable:
        return self.let(dtype, f"{test.name} ? {yes} : {no}")

    def branch(self, test: Variable, yes: Arm, no: Arm, is_coherent: bool) -> tuple[Variable, ...]:
        """Trace both arms of a branch, and return the variables that hold its results."""
        outer, recorded = self.statements, []
        for arm in (yes, no):
            self.statements = []
            values = arm()
            recorded.append((self.statements, [self.texts(x.dtype, x)[0] for x in values]))
        self.statements = outer
        results = [self.variable(x.dtype) for x in values]
        outer.append(Branch(test.name, results, recorded))
        return tuple(results)

    def table(self, numbers: Sequence[Value]) -> str:
        """Define a lookup table, and return its name."""
        items = ", ".join(map(self.spell.constant, numbers))
        name = f"df_table_{hashlib.sha256(items.encode()).hexdigest()[:8]}"
        head = f"{self.spell.dialect.table} {self.spell.type(numbers[0].dtype)} {name}[]"
        self.spell.definitions[name] = f"{head} = {{{items}}};"
        return name

    def declared(self, variable: Variable) -> str:
        return f"{self.type(variable.dtype)} {variable.name}"

    def lines(self, statements: list[Definition | Branch], needed: set[str]) -> list[str]:
        """Print the statements that `needed` depends on, and add their operands to that set."""
        backwards: list[str] = []
        for statement in reversed(statements):
            match statement:
                case Definition(variable, value) if variable.name in needed:
                    needed.update(_VARIABLE.findall(value))
                    backwards.append(f"const {self.declared(variable)} = {value};")
                case Branch(results=results) if any(x.name in needed for x in results):
                    backwards += reversed(list(self._branch_lines(statement, needed)))
        return backwards[::-1]

    def _branch_lines(self, branch: Branch, needed: set[str]) -> Iterator[str]:
        needed.update(_VARIABLE.findall(branch.condition))
        yield from (f"{self.declared(result)};" for result in branch.results)
        heads = (f"if ({branch.condition}) {{", "} else {")
        for head, (statements, values) in zip(heads, branch.arms, strict=True):
            needed.update(values)
            stores = [f"{x.name} = {v};" for x, v in zip(branch.results, values, strict=True)]
            yield head
            yield from (f"    {line}" for line in (*self.lines(statements, needed), *stores))
        yield "}"


def definition(body: Body, name: str, routine: Callable[..., Value], dtypes: list[DType]) -> str:
    """Return the C function, without qualifiers, that computes a routine for these dtypes."""
    parameters = [body.variable(dtype) for dtype in dtypes]
    with np.errstate(all="ignore"):
        result = routine(*map(body.operand, parameters))
    if isinstance(result, tuple):
        part = result[0].dtype
        dtype, value = dtypes[0], body.spell.apply("complex", part, *body.texts(part, *result))
    else:
        dtype, value = result.dtype, body.texts(result.dtype, result)[0]
    needed = set(_VARIABLE.findall(value))
    lines = body.lines(body.statements, needed)
    lines += [f"(void){x.name};" for x in parameters if x.name not in needed]
    head = f"{body.type(dtype)} {name}({', '.join(map(body.declared, parameters))})"
    inside = "".join(f"    {line}\n" for line in (*lines, f"return {value};"))
    return f"{head} {{\n{inside}}}"

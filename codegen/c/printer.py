"""Prints the nodes of the Reduced IR as statements, in any dialect."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dataflow.analysis.aliases import aliases
from dataflow.analysis.booleans import unnormalized
from dataflow.codegen.c.dialects import Dialect
from dataflow.codegen.c.expressions import DType, Speller, stored
from dataflow.errors import CompileError
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, Op, Symbol, negate
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.ir.verify import unreduced

SHOWN_VALUES = 6  # that a failed check reports


def checks_of(sdfg: SDFG) -> list[n.Check]:
    """List a graph's checks. Generated code reports a failed one by its position, from 1."""
    return [node for node in sdfg.walk() if isinstance(node, n.Check)]


def braces(items: Iterable[object]) -> str:
    """Spell an initialiser list."""
    return f"{{{', '.join(map(str, items))}}}"


def is_variable(container: Container) -> bool:
    """Whether a container is a plain scalar variable, which is passed by value."""
    return container.storage is Storage.REGISTER and not container.shape


def captured(sdfg: SDFG, node: n.Node) -> tuple[list[Container], dict[str, DType]]:
    """Return the free containers and symbols of a node, which an outlined function takes."""
    names = sorted(node.names - node.inner_names)
    containers = [sdfg.containers[name] for name in names if name in sdfg.containers]
    strides = (name for c in containers for stride in c.strides for name in stride.names)
    symbols = dict.fromkeys(sorted({*names, *strides} - sdfg.containers.keys()), INT64)
    symbols |= {t.name: t.dtype for t in node.walk() if isinstance(t, Symbol) and t.name in symbols}
    return containers, symbols


class Printer:
    """Prints what all targets share. A subclass adds functions, memory and failure."""

    def __init__(self, sdfg: SDFG, dialect: Dialect) -> None:
        if found := unreduced(sdfg):
            cause = f"Code is generated from the Reduced IR only, and this graph has a {found[0]}."
            raise CompileError(cause, found[0].node.source, "Lower it first.")
        self.sdfg, self.dialect = sdfg, dialect
        self.spell = Speller(dialect, sdfg.derived(unnormalized))
        self.check_numbers = {check: k for k, check in enumerate(checks_of(sdfg), 1)}
        self.lines: list[str] = []
        self.depth = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}" + tail)

    def value(self, expr: Expr) -> str:
        """Print an expression without outer parentheses. An index binds tighter than `<`."""
        if isinstance(expr, Index):
            return self.spell.index(expr)
        return _bare(self.spell.expression(expr, self.load))

    def element_type(self, container: Container) -> str:
        return self.spell.type(stored(container.dtype))

    def pointer_type(self, container: Container, node: n.Node, is_shared: bool = False) -> str:
        """Return a container's type as a parameter of the function that runs a node."""
        is_alone = node.names.isdisjoint(self.sdfg.derived(aliases).get(container.name, ()))
        const = "" if container.name in node.writes or node.contains(n.Bind) else "const "
        restrict = f"{self.dialect.restrict} " if is_alone and not is_shared else ""
        return f"{self.dialect.memory}{const}{self.element_type(container)} *{restrict}"

    def element(self, memlet: Memlet) -> str:
        """Print the lvalue of one element."""
        text = self.whole_element(memlet)
        return text if memlet.component is None else f"{text}.{('re', 'im')[memlet.component]}"

    def whole_element(self, memlet: Memlet) -> str:
        """Like `element`, but with both components of a complex number."""
        container = self.sdfg.containers[memlet.container]
        return self.spell.name(container.name) + self.subscript(container, memlet)

    def subscript(self, container: Container, memlet: Memlet) -> str:
        offset = container.offset(memlet.index)
        return "" if is_variable(container) else f"[{self.spell.index(offset)}]"

    def element_dtype(self, memlet: Memlet) -> DType:
        dtype = self.sdfg.containers[memlet.container].dtype
        return dtype if memlet.component is None else dtype.type(0).real.dtype

    def load(self, memlet: Memlet) -> str:
        bits = self.spell.same_bits(self.element(memlet), self.element_dtype(memlet), memlet.dtype)
        return self.spell.unpacked(bits, memlet.dtype)

    def region(self, region: n.Region) -> None:
        for node in region:
            self.node(node)

    def node(self, node: n.Node) -> None:
        name = self.spell.name
        match node:
            case n.Let(symbol, value):
                kind = self.spell.symbol_type(symbol, value.dtype)
                self.line(f"const {kind} {name(symbol)} = {self.value(value)};")
            case n.Allocate(container) if container.storage is Storage.REGISTER:
                # C has no arrays of size 0.
                extent = f"[{container.size.constant or 1}]" if container.shape else " = {0}"
                self.line(f"{self.element_type(container)} {name(container.name)}{extent};")
            case n.Accumulate(output, Op("multiply", factors), fused=True) if _is_float_sum(node):
                terms = ", ".join(map(self.value, (*factors, output)))
                self.line(
                    f"{self.element(output)} = {self.fused_multiply_add(output.dtype)}({terms});"
                )
            case n.Tasklet(output, value) | n.Accumulate(output, value):
                combiner = n.combiner_of(node)
                text = self.value(combiner(output, value) if combiner else value)
                bits = self.spell.packed(text, output.dtype)
                bits = self.spell.same_bits(bits, output.dtype, self.element_dtype(output))
                self.line(f"{self.element(output)} = {bits};")
            case n.Scope():
                self.loops(node, node.axes)
            case n.While(body):
                with self.block("for (;;)"):
                    self.start_iteration(node)
                    self.region(body)
            case n.Branch(condition, then, otherwise):
                with self.block(f"if ({self.value(condition)})"):
                    self.region(then)
                if otherwise:
                    with self.block("else"):
                        self.region(otherwise)
            case n.Nested(label, body):
                with self.block("", f" {name(label)}:;"):
                    self.region(body)
            case n.Exit(label):
                self.line(f"goto {name(label)};")
            case n.Check(condition):
                values = [*map(self.value, node.values), *["0"] * SHOWN_VALUES][:SHOWN_VALUES]
                failure = self.failure(f"{self.check_numbers[node]}, {', '.join(values)}")
                test = "" if condition == FALSE else f"if ({self.value(negate(condition))}) "
                self.line(test + failure)
            case _:
                raise CompileError(
                    f"This target cannot run a {type(node).__name__} here.", node.source
                )

    def fused_multiply_add(self, dtype: DType) -> str:
        return self.spell.library_function("fma", dtype)

    def failure(self, report: str) -> str:
        """Return the statement that reports a failed check and leaves the function."""
        raise NotImplementedError

    def loops(self, scope: n.Scope, axes: tuple[n.Axis, ...]) -> None:
        """Print a nest of `for` loops over some axes, around a scope's body."""
        if not axes:
            return self.region(scope.body)
        if len(axes) == 1:
            self.before_innermost(scope)
        with self.loop(axes[0]):
            self.loops(scope, axes[1:])

    @contextmanager
    def loop(self, axis: n.Axis) -> Iterator[None]:
        i = self.spell.name(axis.name)
        start = f"{self.spell.symbol_type(axis.name)} {i} = {self.value(axis.start)}"
        test = f"{i} {'<' if axis.step > 0 else '>'} {self.value(axis.stop)}"
        step = f"{i}++" if axis.step == 1 else f"{i} += {axis.step}"
        with self.block(f"for ({start}; {test}; {step})"):
            self.start_iteration(axis.name)
            yield

    def start_iteration(self, loop: str | n.Node) -> None:
        """Let a subclass print code at the top of a loop's body."""
        pass

    def before_innermost(self, scope: n.Scope) -> None:
        """Let a subclass print a pragma before the innermost loop of a scope."""
        pass

    def define_axes(self, axes: tuple[n.Axis, ...], counts: list[str]) -> None:
        """Define the symbols of some axes from their iteration counts."""
        for axis, count in zip(axes, counts, strict=True):
            kind = self.spell.symbol_type(axis.name)
            steps = count if axis.step == 1 else f"{axis.step} * {count}"
            start = "" if axis.start == 0 else f"{self.value(axis.start)} + "
            self.line(f"const {kind} {self.spell.name(axis.name)} = {start}{steps};")

    def unravel(self, flat: str, sizes: list[Index], kind: str = "df_i64") -> list[str]:
        """Delinearise a row-major position, and return the variables of its coordinates."""
        digits = [f"df_digit{k}" for k in range(len(sizes))]
        self.line(f"{kind} {digits[0]} = {flat};")
        for digit, size in reversed(list(zip(digits, sizes, strict=True))[1:]):
            extent = f"({self.value(size)})" if size.names else size.constant or 1
            quotient = f"{digits[0]} / {extent}"
            if kind != "df_i64" and size in self.spell.narrow.divisors:
                quotient = self.spell.by_reciprocal("unsigned_floordiv", digits[0], size)
            self.line(f"{kind} {digit} = {digits[0]};")
            self.line(f"{digits[0]} = {quotient}; {digit} -= {digits[0]} * {extent};")
        return digits


def _is_float_sum(node: n.Accumulate) -> bool:
    return node.combiner.name == "add" and node.output.dtype.char in "fd"


def _bare(text: str) -> str:
    """Strip the parentheses that enclose a whole expression."""
    depth = 0
    for character in text[:-1]:
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text
    return text[1:-1] if text[0] == "(" else text

"""Prints FFTs, LAPACK and sorts as calls to NumPy's compiled code. routines.h has the C side.

Each binding does what NumPy's Python wrapper does before it reaches a ufunc: it picks the ufunc,
the loop's dtypes and the exception.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.codegen.c.printer import braces
from dataflow.errors import CompileError
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import FALSE, FLOAT64, apply, cast, constant
from dataflow.ir.host_functions import arguments_of
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet, positions
from dataflow.ir.routines import GUFUNCS, LIN_ALG_ERROR, Family, ufunc
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr

if TYPE_CHECKING:
    from dataflow.codegen.cpu.program import CPrinter

_MESSAGES = {
    **dict.fromkeys(("solve", "inv"), "Singular matrix"),
    "cholesky": "Matrix is not positive definite",
    **dict.fromkeys(("eigh", "eigvalsh"), "Eigenvalues did not converge"),
    **dict.fromkeys(("svd", "svdvals"), "SVD did not converge"),
}


def is_native(node: n.Node) -> bool:
    """Return whether a node is a call that needs no interpreter."""
    return isinstance(node, n.HostCall) and not node.has(Effect.CALLS_PYTHON)


def failures(sdfg: SDFG) -> dict[n.Node, n.Check]:
    """Describe the exception of each native call that may raise one, as a check that fails."""
    calls = (x for x in sdfg.walk() if isinstance(x, n.HostCall) and is_native(x))
    return {
        call: n.Check(FALSE, LIN_ALG_ERROR, _MESSAGES[call.routine], source=call.source)
        for call in calls
        if call.routine in _MESSAGES
    }


def print_call(printer: CPrinter, node: n.HostCall) -> None:
    """Print a native call, and a return if it fails."""
    printer.line(f"if (!call->routines) {printer.host_failure()}")
    try:
        args, kwargs = arguments_of(printer.sdfg.signature.callbacks[node.function], node)
        _BINDINGS[node.routine](_Binding(printer, node), *args, **kwargs)
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
        cause = f"This call does not have the arguments of `{node.routine}`."  # a file may hold any
        raise CompileError(
            cause, node.source, "Build the graph again from its function."
        ) from error
    printer.line("if (call->failure) return;")


class _Binding:
    """Prints one call. Its public methods take the arguments of NumPy's functions."""

    def __init__(self, printer: CPrinter, node: n.HostCall) -> None:
        self.printer, self.node = printer, node

    def sort(self, lines: Memlet, kind: str | None, stable: Any) -> None:
        self._sort(lines, "{0}", kind, stable, "0", "0")

    def argsort(self, lines: Memlet, axis: int, kind: str | None, stable: Any) -> None:
        given = self.node.scalars
        lowest, highest = given if len(given) == 2 else (Index.of(0), lines.shape[-1] - 1)
        ends = map(self.printer.value, (lowest, highest))
        self._sort(lines, self._operand(self.node.written[0]), kind, stable, *ends)

    def _sort(self, lines: Memlet, order: str, kind: str | None, stable: Any, *ends: str) -> None:
        is_stable = self._truth(kind in ("stable", "mergesort") or stable)
        fields = self._operand(lines), order, is_stable, *ends
        self.printer.line(f"call->routines->sort(call, &(df_sort_call){braces(fields)});")

    def transform(self, a: Memlet, size: Any, axis: int, norm: str | None, out: Memlet) -> None:
        name, real = self.node.routine, np.result_type(a.dtype.type(0).real, 1.0)
        count = size if isinstance(size, Expr) else Index.of(int(size))
        factor, one = cast(count, real), constant(1, real)
        is_scaled = norm == "ortho" or (norm == "forward") != (name in ("ifft", "irfft"))
        factor = apply("divide", one, apply("sqrt", factor) if norm == "ortho" else factor)
        names = ["rfft_n_even", "rfft_n_odd"] if name == "rfft" else [name]
        # NumPy's factor of 1 is a Python integer, for which it picks the loop in double precision.
        types = ufunc(names[0]).resolve_dtypes((a.dtype, real if is_scaled else FLOAT64, None))
        value = self.printer.value(cast(factor if is_scaled else one, types[1]))
        scalar = braces([f"&({self.printer.spell.type(types[1])}){{{value}}}", types[1].num])
        first, last = (self._operand(_with_last(x, axis)) for x in (a, out))
        is_odd = f"({self.printer.value(count)}) % 2"
        self._loop(names, is_odd, types, [first, scalar, last])

    def solve(self, a: Memlet, b: Memlet) -> None:
        self._lapack(["solve1" if len(b.shape) == 1 else "solve"], None, a, b)

    def unary(self, a: Memlet) -> None:
        self._lapack([self.node.routine], None, a)

    def cholesky(self, a: Memlet, upper: Any) -> None:
        self._lapack(["cholesky_lo", "cholesky_up"], upper, a)

    def hermitian(self, a: Memlet, triangle: str) -> None:
        self._lapack([f"{self.node.routine}_{'lo' if triangle in 'Ll' else 'up'}"], None, a)

    def svd(self, a: Memlet, full_matrices: Any, compute_uv: bool, hermitian: bool) -> None:
        self._lapack(["svd_s", "svd_f"] if compute_uv else ["svd"], full_matrices, a)

    def _lapack(self, names: Sequence[str], takes_second: Any, *inputs: Memlet) -> None:
        """As NumPy does, compute in double precision whatever the operands are."""
        operands = (*inputs, *self.node.written)
        common = np.result_type(FLOAT64, *(x.dtype for x in inputs))
        results = (np.result_type(FLOAT64, x.dtype) for x in self.node.written)
        types = [*[common] * len(inputs), *results]
        self._loop(names, self._truth(takes_second), types, list(map(self._operand, operands)))

    def _loop(
        self, names: Sequence[str], takes_second: str, types: Sequence[Any], operands: list[str]
    ) -> None:
        """Print a call of one ufunc's loop, or of one of two that a C condition chooses."""

        def chosen(spell: Callable[[str], object]) -> str:
            first, second = spell(names[0]), spell(names[-1])
            return f"{first}" if first == second else f"{takes_second} ? {second} : {first}"

        fields = (
            chosen(list(GUFUNCS).index),
            chosen(_core_axes),
            ufunc(names[0]).nin,
            braces(dtype.num for dtype in types),
            self.printer.failure_numbers.get(self.node, 0),
            self.node.callee.cost,
            int(self.node.callee.family is not Family.FFT),
            braces(operands),
        )
        self.printer.line(f"call->routines->loop(call, &(df_loop_call){braces(fields)});")

    def _truth(self, flag: Any) -> str:
        return f"!!({self.printer.value(flag)})" if isinstance(flag, Expr) else f"{bool(flag):d}"

    def _operand(self, array: Memlet) -> str:
        """Spell the initialiser of a `df_operand`."""
        layout = map(self.printer.value, array.shape), self.printer.byte_strides(array)
        lists = [f"(df_i64[]){braces(x)}" for x in layout] if array.shape else []
        address = f"(void *){self.printer.address(array)}"
        return braces([address, array.dtype.num, len(array.shape), *lists])


_BINDINGS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("fft", "ifft", "rfft", "irfft"), _Binding.transform),
    **dict.fromkeys(("inv", "det", "slogdet"), _Binding.unary),
    **dict.fromkeys(("eigh", "eigvalsh"), _Binding.hermitian),
    **dict.fromkeys(("svd", "svdvals"), _Binding.svd),
    "solve": _Binding.solve,
    "cholesky": _Binding.cholesky,
    "sort": _Binding.sort,
    "argsort": _Binding.argsort,
}


def _core_axes(name: str) -> str:
    """Spell a ufunc's signature as `df_loop_call` has it."""
    cores = re.findall(r"\((.*?)\)", GUFUNCS[name])
    return '"{}"'.format("".join(core.replace(",", "") + "," for core in cores))


def _with_last(array: Memlet, axis: int) -> Memlet:
    """Move an axis to the end."""
    *index, moved = positions(len(shape := list(array.shape)))
    index.insert(axis % len(shape), moved)
    shape.append(shape.pop(axis))
    return array.at(index, tuple(shape))

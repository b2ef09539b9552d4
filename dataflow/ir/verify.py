"""The invariants of the IR, and the further ones of the Reduced IR."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.errors import InvalidGraph
from dataflow.ir import nodes as n
from dataflow.ir import text
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, Op, Symbol
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Combiner, Container, Memlet, Storage, is_position
from dataflow.ir.operators import OPERATORS, result_dtype
from dataflow.ir.routines import ROUTINES
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Term

# What a name stands for: a container, a symbol's dtype, or a nested graph.
Visible = dict[str, Container | np.dtype[Any] | n.Nested]


@dataclass(frozen=True)
class Unreduced:
    """A node that keeps a graph from being Reduced IR."""

    feature: str
    node: n.Node

    def __repr__(self) -> str:
        place = f" ({self.node.source.place})" if self.node.source else ""
        return f"{self.feature}: {text.headline(self.node)}{place}"


def unreduced(sdfg: SDFG) -> list[Unreduced]:
    """List the nodes that the Reduced IR does not allow."""
    return [Unreduced(feature, node) for node in sdfg.walk() if (feature := _feature(node))]


def _feature(node: n.Node) -> str | None:
    match node:
        case n.View():
            return "view"
        case n.Transfer():
            return "other_subset"
        case n.Map(schedule=n.Schedule.DYNAMIC_BLOCK):
            return "dynamic_block_map"
        case n.Map(schedule=n.Schedule.PERSISTENT):
            return "persistent_map"
    return "wcr" if any(memlet.wcr for memlet in node.outputs) else None


def verify(sdfg: SDFG) -> None:
    """Raise InvalidGraph at the first node that breaks an invariant."""
    visible: Visible = {container.name: container for container in sdfg.arguments}
    for parameter in sdfg.signature.parameters:
        dtype = INT64 if parameter.is_array else parameter.dtype
        visible |= dict.fromkeys(parameter.symbols, dtype)
    _Verifier(visible, sdfg.signature.callbacks).region(sdfg.body, ())


class _Verifier:
    """Walks a graph in program order, and tracks the names that are in scope."""

    def __init__(self, visible: Visible, callbacks: Collection[str]) -> None:
        self.callbacks = callbacks
        self.visible = visible
        self.defined = set(visible)
        self.seen: set[n.Node] = set()

    def require(self, holds: object, rule: str, *dtypes: object) -> None:
        """Raise InvalidGraph unless `holds`. `dtypes` fill the rule's braces only then."""
        if not holds:
            rule = rule.format(*dtypes) if dtypes else rule
            cause = f"`{text.headline(self.node)}` is invalid: {rule}."
            raise InvalidGraph(cause, self.node.source, "Check the step that made this graph.")

    def define(self, name: str, meaning: Any) -> None:
        self.require(name not in self.defined, f"{name} is defined twice")
        self.defined.add(name)
        self.visible[name] = meaning

    def region(self, region: n.Region, around: tuple[n.Node, ...]) -> None:
        for node in region:
            self.node = node
            self.require(node not in self.seen, "it occurs twice")
            self.seen.add(node)
            for part in node.parts:
                if not isinstance(part, n.Node):
                    self.term(part)
                if isinstance(part, n.Axis):
                    self.define(part.name, INT64)
            self.rules(node, around)
            if isinstance(node, n.Nested):
                self.define(node.label, node)
            for inner in node.regions:
                self.region(inner, (*around, node))
            for name in node.binds:
                del self.visible[name]
            if isinstance(node, n.Let):
                self.define(node.name, node.value.dtype)
            elif isinstance(node, n.Declare):
                self.define(node.container.name, node.container)
        for node in region:
            self.visible.pop(node.defines or "", None)

    def symbol(self, name: str, dtype: np.dtype[Any]) -> None:
        found = self.visible.get(name)
        self.require(isinstance(found, np.dtype), f"the symbol {name} is not defined here")
        self.require(found == dtype, f"{name} is {{}}, not {{}}", found, dtype)

    def term(self, term: Term, rank: int = 0) -> None:
        """Check the names and dtypes in a term. `rank` positions of a memlet are in scope."""
        match term:
            case Index():
                for name in sorted(term.names):
                    if not (is_position(name) and int(name[1:]) < rank):
                        self.symbol(name, INT64)
            case Symbol(name, dtype):
                self.symbol(name, dtype)
            case Combiner(_, expression):
                self.require(expression.names <= {"old", "new"}, "a combiner uses other values")
                outer, self.visible = self.visible, dict.fromkeys(("old", "new"), expression.dtype)
                self.term(expression)
                self.visible = outer
                return
            case Memlet(name, dtype, index, shape):
                found = self.visible.get(name)
                self.require(isinstance(found, Container), f"{name} is not declared here")
                assert isinstance(found, Container)
                self.require(len(index) == len(found.shape), f"{name} has another rank")
                size = dtype.itemsize * (1 if term.component is None else 2)
                self.require(size == found.dtype.itemsize, f"{name} is not {{}}", dtype)
                rank = len(shape)
            case Op(operator, args, dtype):
                self.require(operator in OPERATORS, f"{operator} is not an operator")
                has_array = any(getattr(arg, "shape", ()) for arg in args)
                self.require(not has_array, "an operand is an array")
                if operator == "select":
                    self.require(args[0].dtype == BOOL, "select needs a boolean")
                    args = args[1:]
                self.require(len({a.dtype for a in args}) == 1, f"{operator} mixes dtypes")
                gives = result_dtype(operator, args[0].dtype)
                self.require("cast" in operator or dtype == gives, f"{operator} gives {{}}", gives)
        for part in term.parts:
            self.term(part, rank)

    def is_handle(self, memlet: Memlet) -> bool:
        return getattr(self.visible[memlet.container], "storage", None) is Storage.HANDLE

    def rules(self, node: n.Node, around: tuple[n.Node, ...]) -> None:
        """Check the invariants of one class of node."""
        for memlet in (*node.inputs, *node.outputs):
            is_handle = memlet is getattr(node, "handle", None)
            self.require(self.is_handle(memlet) == is_handle, "only bind and attach use a handle")
            may_combine = isinstance(node, n.Tasklet) and memlet is node.output
            self.require(may_combine or not memlet.wcr, "only a tasklet's output can have WCR")
        match node:
            case n.Tasklet(output, value) | n.Accumulate(output, value) | n.Fill(output, value):
                self.require(output.dtype == value.dtype, "the value has another dtype")
                is_element = isinstance(node, n.Fill) or not output.shape
                self.require(is_element, "it writes many elements")
                self.require(not getattr(value, "shape", ()), "the value is an array")
            case n.Let(_, value):
                self.require(not getattr(value, "shape", ()), "the value is an array")
            case n.Library(routine, output, operands):
                self.require(routine == "matmul", "the only routine is matmul")
                self.require(len(operands) == 2, "matmul takes two operands")
                self.require(all(m.dtype == output.dtype for m in operands), "the dtypes differ")
                ranks = [len(m.shape) for m in operands]
                fits = set(ranks) <= {1, 2} and sum(ranks) - 2 == len(output.shape)
                self.require(fits, "the ranks are not those of a matrix product")
            case n.Copy(output, other) | n.Transfer(output, other):
                self.require(output.dtype == other.dtype, "the dtypes differ")
                fits = isinstance(node, n.Transfer) or output.shape == other.shape
                self.require(fits, "shapes differ")
            case n.View(declared, base):
                self.require(declared.shape == base.shape, "the shapes differ")
            case n.Declare(declared):
                self.require(len(declared.strides) == len(declared.shape), "strides are missing")
            case n.Check(condition) | n.Branch(condition):
                self.require(condition.dtype == BOOL, "the condition is not a boolean")
            case n.Loop(axes):
                self.require(len(axes) == 1 and axes[0].step, "a loop has one axis, with a step")
            case n.Map(axes):
                self.require(axes, "a map has an axis")
                self.require(not node.exits, "control flow leaves a map")
                self.require(not node.has(Effect.CALLS_PYTHON), "a map calls out to Python")
                self.require(all(axis.step > 0 for axis in axes), "a map's steps are positive")
                held = map(self.visible.get, node.accumulated)
                self.require(all(isinstance(x, Container) for x in held), "it lacks an accumulator")
            case n.HostCall(function):
                self.require(function in self.callbacks, f"there is no callback {function}")
                self.require(node.routine in ROUTINES, f"there is no routine {node.routine}")
            case n.Exit(label):
                self.require(isinstance(self.visible.get(label), n.Nested), f"it is not in {label}")

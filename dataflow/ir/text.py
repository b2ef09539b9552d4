"""The text form: a graph as indented, Python-like lines. It shows all that affects the result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, FLOAT64, Const, Op, Symbol
from dataflow.ir.index import Index
from dataflow.ir.memory import Combiner, Container, Memlet, Storage, dense_strides, positions
from dataflow.ir.operators import IDENTITIES, OPERATORS
from dataflow.ir.signature import Signature
from dataflow.ir.term import Expr

INFIX = {name: operator.infix for name, operator in OPERATORS.items() if operator.infix}
INFIX |= {"logical_and": "and", "logical_or": "or"}


def graph(name: str, signature: Signature, arguments: Iterable[Container], body: n.Region) -> str:
    """Format a whole graph."""
    scalars = [f"{p.name}: {p.dtype}" for p in signature.parameters if not p.is_array]
    head = f"sdfg {name}({', '.join([*map(container, arguments), *scalars])}):"
    return "\n".join([head, *region(body, 1)])


def region(nodes: n.Region, depth: int = 0) -> Iterator[str]:
    """Yield the indented lines of some nodes."""
    for node in nodes:
        yield "    " * depth + headline(node) + (":" if node.regions else "")
        for position, inner in enumerate(node.regions):
            if position and inner:
                yield "    " * depth + "else:"
            yield from region(inner, depth + 1)


def headline(node: n.Node) -> str:
    """Format one node, without the nodes inside it."""
    match node:
        case n.Let(name, value):
            return f"let {name} = {expression(value)}"
        case n.View(declared, base):
            return f"view {container(declared)} = {memlet(base)}"
        case n.Attach(declared, handle):
            return f"attach {container(declared)} = {handle.container}"
        case n.Declare(declared):
            return f"allocate {container(declared)}"
        case n.Bind(handle, target):
            return f"bind {handle.container} to {memlet(target)}"
        case n.Tasklet(output, value):
            return f"{memlet(output)} {_assignment(output.wcr)} {expression(value)}"
        case n.Accumulate(output, value, combiner):
            return f"accumulate {memlet(output)} by {_combiner(combiner)}: {expression(value)}"
        case n.Transfer(output, other):
            return f"{memlet(output)} <- {memlet(other)}"
        case n.Copy(output, value) | n.Fill(output, value):
            return f"{memlet(output)} = {type(node).__name__.lower()}({expression(value)})"
        case n.Library(routine, output, operands):
            return f"{memlet(output)} = {routine}({', '.join(map(memlet, operands))})"
        case n.Check(condition, error, message, _, values):
            guard = "" if condition == FALSE else f"check {expression(condition)} else "
            raised = f"{error}({', '.join([repr(message), *map(str, values)])})"
            return f"{guard}raise {raised}" + (" precisely" if node.is_precise else "")
        case n.Loop():
            return f"for {axis(node.axis)}"
        case n.Map(axes, _, schedule):
            into = f" into {', '.join(node.accumulated)}" if node.accumulated else ""
            how = "" if schedule is n.Schedule.UNSCHEDULED else f" @{schedule}"
            how += f"({node.threads})" if node.threads else ""
            how += f"({node.lanes})" if node.lanes and node.schedule is n.Schedule.VECTOR else ""
            how += " atomically" if getattr(node, "atomic", False) else ""
            return f"{type(node).__name__.lower()} {', '.join(map(axis, axes))}{into}{how}"
        case n.Move(array, to):
            return f"copy {array} to {to}"
        case n.Branch(condition):
            return f"if {expression(condition)}"
        case n.Nested(label) | n.Exit(label):
            return f"{type(node).__name__.lower()} {label}"
        case n.HostCall(function, arrays, scalars, written):
            into = f" writing {', '.join(map(memlet, written))}" if written else ""
            return f"call {function}({', '.join(map(expression, (*arrays, *scalars)))}){into}"
        case n.Return(arrays, scalars, form):
            returned = ", ".join(map(expression, (*arrays, *scalars)))
            return f"return {returned}".rstrip() + (f" as form {form}" if form else "")
    return type(node).__name__.lower()


def axis(of: n.Axis) -> str:
    return f"{of.name} in {of.start}:{of.stop}" + (f":{of.step}" if of.step != 1 else "")


def container(of: Container) -> str:
    text = f"{of.name}: {of.dtype}" + (str(list(of.shape)) if of.shape else "")
    if of.strides and of.strides != dense_strides(of.shape):
        text += f" strides {list(of.strides)}"
    return text if of.storage is Storage.HOST else f"{text} @{of.storage}"


def memlet(of: Memlet) -> str:
    """Format a memlet as slices if its index map is a box, else as the map and its shape."""
    if of.component is not None:
        return memlet(of.but(component=None)) + (".real", ".imag")[of.component]
    entries, left = [], list(zip(map(str, positions(len(of.shape))), of.shape, strict=True))
    for index in of.index:
        slope, start = index.split(left[0][0]) if left else (None, index)
        if slope is not None and (slope.constant or 0) > 0 and "$" not in str(start):
            stop = start + slope * left.pop(0)[1]
            entries.append(f"{start}:{stop}" + (f":{slope}" if slope != 1 else ""))
        else:
            entries.append(str(index))
    if left or "$" in "".join(entries):
        return f"{of.container}{list(of.index)} over {list(of.shape)}"
    return f"{of.container}[{', '.join(entries)}]" if entries else of.container


def expression(expr: Expr, nested: bool = False) -> str:
    """Format an expression, in parentheses if it is `nested` and needs them."""
    match expr:
        case Op(operator, (left, right)) if operator in INFIX:
            text = f"{expression(left, True)} {INFIX[operator]} {expression(right, True)}"
            return f"({text})" if nested else text
        case Op(operator, args, dtype):
            name = {"cast": str(dtype), "bitcast": f"bits_as_{dtype}"}.get(operator, operator)
            return f"{name}({', '.join(map(expression, args))})"
        case Const(dtype=dtype):
            plain = dtype == FLOAT64 or dtype.kind == "b"
            return str(expr.value) if plain else f"{dtype}({expr.value!s})"
        case Symbol(name):
            return name
        case Memlet():
            return memlet(expr)
    return f"({expr})" if nested and isinstance(expr, Index) and not expr.is_simple else str(expr)


def _combiner(combiner: Combiner) -> str:
    return combiner.name if combiner.name in IDENTITIES else f"({expression(combiner.expression)})"


def _assignment(wcr: Combiner | None) -> str:
    return f"<wcr {_combiner(wcr)}>=" if wcr else "="

"""The file schema: the tag, fields and field types of each kind of object that a file may hold.

Tags and field names are the format, and never change within a version. The types are those of the
annotations. To change any of them, add a migration: docs/files.md has the steps.
"""

from __future__ import annotations

import base64
import inspect
import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple, get_origin, get_type_hints

import numpy as np

from dataflow.calling import arguments
from dataflow.errors import Source
from dataflow.frontend.python.callback_checks import Checked
from dataflow.ir import nodes as n
from dataflow.ir.collectives import AllReduce, Exchange, Halo, Layout, Receive, Split
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import Const, Op, Symbol
from dataflow.ir.host_functions import HostFunction
from dataflow.ir.index import Call, Index
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.pytree import Group, Leaf, Static
from dataflow.ir.routines import routine_for
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Parameter, Result, Signature
from dataflow.serialize import allowlist
from dataflow.serialize.external_refs import Defined, Given, Known
from dataflow.settings import JsonText
from dataflow.transformations.recipes import files as recipe_files
from dataflow.transformations.recipes.format import Recipe


def _with_fields(added: dict[str, dict[str, Any]], document: dict[str, Any]) -> dict[str, Any]:
    """Give the objects of some types the fields that an earlier version lacked."""
    entries = document.get("objects")
    for entry in entries if isinstance(entries, list) else ():  # any damage is reported later
        if isinstance(entry, dict):
            entry |= added.get(str(entry.get("type")), {})
    return document


_NEW_IN_2: dict[str, dict[str, Any]] = {
    "Check": {"is_precise": False},
    "Checked": {"entries": [], "source": None, "error_modes": [], "later_use": ""}
    | dict.fromkeys(("needs_own_result", "needs_python_numbers"), False),
}
_NEW_IN_3: dict[str, dict[str, Any]] = {"Map": {"lanes": 0}, "Reduce": {"lanes": 0}}
# The first takes a document of version 1 to version 2, and so on.
MIGRATIONS: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...] = (
    partial(_with_fields, _NEW_IN_2),
    partial(_with_fields, _NEW_IN_3),
)
VERSION = 1 + len(MIGRATIONS)
DTYPES = {dtype.name: dtype for dtype in map(np.dtype, "?bBhHiIlLefdFD")}


@dataclass(frozen=True)
class Stage:
    """One graph of a history, and the step that made it. The first has no step."""

    sdfg: SDFG
    settings: Mapping[str, Any]
    step: str = ""
    at: tuple[int, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    recipes: tuple[Recipe, ...] = ()  # that guided the step

    @property
    def given_settings(self) -> dict[str, Any]:
        """The settings among the options of the step."""
        names = self.options if self.step == "optimize" else ()
        return {name: self.options[name] for name in names if name not in ("target", "skip")}


class Form(NamedTuple):
    """The schema of one class: its fields, and how to split an object into them and rejoin it."""

    kind: type
    fields: dict[str, Any]  # with their types
    split: Callable[[Any], tuple[Any, ...]]  # into a value for each field
    join: Callable[..., Any]


def _record(kind: type, names: str) -> Form:
    """Return the schema of a dataclass that is stored field for field."""
    hints = get_type_hints(kind)
    fields = {name: hints[name] for name in names.split()}
    return Form(kind, fields, lambda value: tuple(getattr(value, name) for name in fields), kind)


def _node(kind: type, names: str) -> Form:
    return _record(kind, f"id {names} source")


def _converted(join: Callable[..., Any], split: Callable[[Any], tuple[Any, ...]]) -> Form:
    """Return the schema of a class whose stored fields are the parameters of `join`."""
    fields = get_type_hints(join)
    kind = fields.pop("return")
    return Form(get_origin(kind) or kind, fields, split, join)


def _wrapper(kind: type, name: str, hint: Any, content: Callable[[Any], Any]) -> Form:
    """Return the schema of a class that is constructed from one value."""
    return Form(kind, {name: hint}, lambda value: (content(value),), lambda **x: kind(x[name]))


def _interval(kind: type, hint: Any) -> Form:
    """Return the schema of `range` or `slice`."""
    fields = dict.fromkeys(("start", "stop", "step"), hint)
    return Form(kind, fields, attrgetter(*fields), lambda **ends: kind(*ends.values()))


def _graph(
    name: str, signature: Signature, arguments: tuple[Container, ...], body: n.Region
) -> SDFG:
    """Build a graph, and work out which routine each host call is.

    A file does not store that, since it could declare any function pure.
    """

    def classified(node: n.Node) -> list[n.Node] | None:
        if not (isinstance(node, n.HostCall) and node.function in signature.callbacks):
            return None
        return [node.but(routine=routine_for(signature.callbacks[node.function]).name)]

    return SDFG(
        name, signature, arguments, rewrite(body, classified) if signature.callbacks else body
    )


def _index(terms: tuple[tuple[int, tuple[str | Call, ...]], ...]) -> Index:
    weights = {tuple(sorted(factors)): weight for weight, factors in terms}
    if len(weights) < len(terms):
        raise ValueError("a term occurs twice")
    return Index(weights)


def _call(function: str, args: tuple[Index, ...]) -> Call:
    counts = {"floordiv": 2, "mod": 2, "when": 3} | dict.fromkeys(("min", "max"), max(len(args), 2))
    if counts.get(function) != len(args):
        raise ValueError(f"an index has no function {function!r:.60} of {len(args)} arguments")
    return Call(function, args)


_PASSING = {kind.name.lower(): kind for kind in inspect._ParameterKind}


def _python_parameter(name: str, kind: str, default: tuple[Any, ...]) -> inspect.Parameter:
    if kind not in _PASSING or len(default) > 1:
        raise ValueError(f"expected at most one default, and a kind among {', '.join(_PASSING)}")
    (value,) = default or (inspect.Parameter.empty,)
    return inspect.Parameter(name, _PASSING[kind], default=value)


def _partial(function: Callable[..., Any], args: tuple[Callable[..., Any], ...]) -> partial[Any]:
    return wraps(args[-1], updated=())(partial(function, *args))  # type: ignore[return-value]


def _array(
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    writeable: bool,
    base64_data: str,
) -> np.ndarray[Any, Any]:
    """Rebuild an array. The data is all the memory that it spans, so it keeps its strides."""
    flat = np.frombuffer(base64.b64decode(base64_data, validate=True), dtype).copy()
    start, size = _span(shape, strides)
    if size != flat.size or min(shape, default=0) < 0:
        raise ValueError(f"the shape and the strides do not fit {flat.size} elements")
    steps = [stride * dtype.itemsize for stride in strides]
    array = np.ndarray(shape, dtype, flat, start * dtype.itemsize, steps)
    array.flags.writeable = writeable
    return array


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """Return the offset of an array's first element in the memory it spans, and that size."""
    offsets = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    if 0 in shape:
        return 0, 0
    return -sum(x for x in offsets if x < 0), 1 + sum(map(abs, offsets))


def _array_fields(array: arguments.Array) -> tuple[Any, ...]:
    copy = arguments.snapshot(array) if arguments.is_addressable(array) else array.copy()
    strides = arguments.element_strides(copy)
    data = base64.b64encode(arguments.span([copy])[0].tobytes()).decode()
    return array.dtype, array.shape, strides, array.flags.writeable, data


def _recipe(name: str, is_passed: bool, text: str) -> Recipe:
    return replace(recipe_files.load(JsonText(text), is_passed), name=name)


def _scalar(dtype: np.dtype[Any], bits: bytes) -> np.generic:
    return np.frombuffer(bits, dtype).reshape(1)[0]


def _float(bits: bytes) -> float:
    return struct.unpack("<d", bits)[0]


FORMS = {
    "Stage": _record(Stage, "step at options notes recipes settings sdfg"),
    "SDFG": _converted(_graph, lambda x: (x.name, x.signature, x.arguments, x.body)),
    "Source": _record(Source, "file line text columns"),
    "Recipe": _converted(_recipe, lambda x: (x.name, x.is_passed, json.dumps(x.data))),
    # Values
    "Index": _converted(_index, lambda x: ([(weight, m) for m, weight in x.terms.items()],)),
    "Call": _converted(_call, lambda x: (x.function, x.args)),
    "Const": _record(Const, "bits dtype"),
    "Symbol": _record(Symbol, "name dtype"),
    "Op": _record(Op, "operator args dtype"),
    "Container": _record(Container, "name dtype shape strides storage"),
    "Memlet": _record(Memlet, "container dtype index shape wcr component"),
    "Combiner": _record(Combiner, "name expression identity"),
    "Axis": _record(n.Axis, "name start stop step"),
    # Nodes
    "Let": _node(n.Let, "name value"),
    "Allocate": _node(n.Allocate, "container"),
    "View": _node(n.View, "container base"),
    "Attach": _node(n.Attach, "container handle"),
    "Bind": _node(n.Bind, "handle target"),
    "Tasklet": _node(n.Tasklet, "output value"),
    "Accumulate": _node(n.Accumulate, "output value combiner fused"),
    "Transfer": _node(n.Transfer, "output other_subset"),
    "Copy": _node(n.Copy, "output input"),
    "Fill": _node(n.Fill, "output value"),
    "Library": _node(n.Library, "routine output operands"),
    "Check": _node(n.Check, "condition error message labels values is_limit is_precise"),
    "HostCall": _node(n.HostCall, "function arrays scalars written"),
    "Barrier": _node(n.Barrier, ""),
    "Move": _node(n.Move, "array to"),
    "Loop": _node(n.Loop, "axes body"),
    "Map": _node(n.Map, "axes body schedule threads lanes"),
    "Reduce": _node(n.Reduce, "axes body schedule threads lanes accumulators atomic"),
    "While": _node(n.While, "body"),
    "Branch": _node(n.Branch, "condition then otherwise"),
    "Nested": _node(n.Nested, "label body options"),
    "Exit": _node(n.Exit, "label"),
    "Return": _node(n.Return, "arrays scalars form"),
    # Arguments, results and calls to Python
    "Signature": _record(
        Signature, "python structure parameters guards results shared captured exceptions callbacks"
    ),
    "Parameter": _record(Parameter, "name kind dtype sizes strides written returned"),
    "Guard": _record(Guard, "condition needs"),
    "Result": _record(Result, "structure leaves"),
    "Leaf": _record(Leaf, "position"),
    "Group": _record(Group, "kind keys items"),
    "Static": _wrapper(Static, "value", Any, lambda x: x.value),
    "PythonSignature": _wrapper(
        inspect.Signature,
        "parameters",
        tuple[inspect.Parameter, ...],
        lambda x: x.parameters.values(),
    ),
    "PythonParameter": _converted(
        _python_parameter,
        lambda x: (x.name, x.kind.name.lower(), () if x.default is x.empty else (x.default,)),
    ),
    "HostFunction": _record(HostFunction, "function arguments result_count"),
    "Checked": _record(
        Checked,
        "function outside entries source needs_own_result error_modes later_use "
        "needs_python_numbers",
    ),
    "Partial": _converted(_partial, lambda x: (x.func, x.args)),
    "Known": _record(Known, "name"),
    "Given": _record(Given, "name"),
    "Defined": _record(Defined, "name module path"),
    # Calls to other ranks
    "Split": _record(Split, "axis leader scale shift"),
    "Halo": _record(Halo, "tag split reader wraps"),
    "Layout": _record(Layout, "direction parameters splits"),
    "Exchange": _record(Exchange, "direction halos"),
    "Receive": _record(Receive, "direction halo"),
    "AllReduce": _record(AllReduce, "direction operators"),
    # Python's and NumPy's own values
    "array": _converted(_array, _array_fields),
    "scalar": _converted(_scalar, lambda x: (x.dtype, x.tobytes())),
    "dtype": _wrapper(np.dtype, "name", np.dtype, lambda x: x),
    "float": _converted(_float, lambda x: (struct.pack("<d", x),)),
    "complex": _wrapper(complex, "value", np.complex128, np.complex128),
    "bytes": _wrapper(bytes, "bits", bytes, bytes),
    "range": _interval(range, int),
    "slice": _interval(slice, Any),
    "list": _wrapper(list, "items", tuple[Any, ...], tuple),
    "frozenset": _wrapper(frozenset, "items", tuple[Any, ...], partial(sorted, key=repr)),
    "dict": _wrapper(dict, "items", tuple[tuple[Any, Any], ...], dict.items),
}
_TAGS = {form.kind: tag for tag, form in FORMS.items()}
CALLABLE = (
    "Known",
    "Given",
    "HostFunction",
    "Checked",
    "Partial",
    "Layout",
    "Exchange",
    "Receive",
    "AllReduce",
)


def tag_of(value: Any) -> str | None:
    """Return the tag of a value's schema, or None if it can be saved only by name."""
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic | np.dtype):
        dtype = value if isinstance(value, np.dtype) else value.dtype
        if dtype not in DTYPES.values():
            return None
        if value is dtype:
            return "dtype"
        return "array" if kind is np.ndarray else "scalar"
    if kind is partial and not (allowlist.name_of(value.func) and hasattr(value, "__wrapped__")):
        return None
    return _TAGS.get(kind)

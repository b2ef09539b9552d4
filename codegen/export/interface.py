"""The C interface of an exported graph: its parameters, results and callbacks."""

from __future__ import annotations

import re
from typing import Any

from dataflow.analysis.booleans import unnormalized
from dataflow.calling import arguments
from dataflow.calling.encodings.arrays import EncodedArray, restored
from dataflow.codegen.c.dialects import C
from dataflow.codegen.c.expressions import Speller
from dataflow.codegen.export import routines
from dataflow.codegen.export.items import Flattener, Form, Item, parameter_type
from dataflow.errors import UnsupportedError
from dataflow.ir import nodes as n
from dataflow.ir.collectives import Step
from dataflow.ir.effects import Effect
from dataflow.ir.names import stem
from dataflow.ir.pytree import Group, Leaf, Static, parts_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Result, Signature

_MAX_EMBEDDED = 1 << 16  # elements that a global array spans; a compiler is slow to read more


class Interface:
    """Maps a graph's signature to C parameters, result fields and callback pointers.

    Small read-only global arrays are `embedded` in the code, and the others become parameters.
    Constructing it raises UnsupportedError for anything that C cannot represent.
    """

    def __init__(self, sdfg: SDFG, name: str | None) -> None:
        self.sdfg, self.name = sdfg, _prefix(sdfg.name, name)
        signature, self.spell = sdfg.signature, Speller(C, sdfg.derived(unnormalized))
        _require_plain(signature)
        first = len(signature.parameters) - len(signature.captured)
        self.globals = dict(zip(signature.parameters[first:], signature.captured, strict=True))
        self.embedded = {
            p: array
            for p, array in self.globals.items()
            if not p.written and arguments.span([array])[0].size <= _MAX_EMBEDDED
        }
        first -= sum(1 + len(group) for group in signature.shared)
        self.parameters = list(signature.parameters[:first])
        self.parameters += [p for p in self.globals if p not in self.embedded]
        for parameter in self.parameters:  # so that these get the plainest names
            self.spell.name(parameter.name)
        self.shared = []  # (members, span, offsets) for each set of overlapping arrays
        for group in signature.shared:
            end = first + 1 + len(group)
            span, *offsets = signature.parameters[first:end]
            first = end
            self.shared.append(([signature.parameters[k] for k in group], span, offsets))
        self._words = Speller(C)
        self.returns = {x: self._result_form(x) for x in sdfg.walk() if isinstance(x, n.Return)}
        self.forms = {form.key: form for form in self.returns.values()}
        self.fields = {x.name: x for form in self.returns.values() for x in form.items}
        self.has_result = bool(self.fields) or len(self.forms) > 1
        self.owners = max(
            (sum(x.is_array for x in f.items) for f in self.forms.values()), default=0
        )
        self.calls: dict[n.HostCall, tuple[str, Form]] = {}  # with the name of the pointer
        self._functions: dict[Any, str] = {}
        for node in sdfg.walk():
            if isinstance(node, n.HostCall) and not routines.routine_of(sdfg, node):
                self.calls[node] = self._callback_form(node)
        self.callbacks = dict(self.calls.values())

    def declared(self) -> list[str]:
        """Return the parameter declarations of `<name>_run`."""
        return [
            *(parameter_type(p) + self.spell.name(p.name) for p in self.parameters),
            *self.passed_on(),
            "df_error *error",
        ]

    def passed_on(self, result_type: str = "") -> list[str]:
        """Return the parameters that `<name>_run` forwards unchanged to the program's body."""
        found = [f"const {self.name}_callbacks *callbacks"] if self.callbacks else []
        if self.has_result:
            found.append(f"{result_type or f'{self.name}_result'} *result")
        return found

    def _result_form(self, node: n.Return) -> Form:
        """Flatten the value of a `return` into result fields."""
        result = self.sdfg.signature.results[node.form]
        # An implicit return has no source line, so use the last statement's.
        source = node.source or next((x.source for x in self.sdfg.body[::-1] if x.source), None)
        parts = Flattener(result, (*node.arrays, *node.scalars), source, "item", self._words)
        form = Form(parts.sketch(result.structure, ()), parts.items, node.source)
        if parts.left_out:
            cause = (
                f"The result holds a {type(parts.left_out[0]).__name__}, which C has no form for."
            )
            advice = "Return arrays, numbers and strings, or tuples, lists, dicts and dataclasses."
            raise UnsupportedError(cause, source, advice)
        return form

    def _callback_form(self, node: n.HostCall) -> tuple[str, Form]:
        """Return the name of the function pointer for a call to Python, and its arguments."""
        callback: Any = self.sdfg.signature.callbacks[node.function]
        if isinstance(callback, Step):
            advice = "Export the graph as it was before `distribute`."
            raise UnsupportedError("A distributed graph needs Python for MPI.", node.source, advice)
        values = (*node.arrays, *node.scalars, *node.written)
        function, count = getattr(callback, "function", callback), 0
        if hasattr(callback, "arguments"):
            result, count = callback.arguments, callback.result_count
            given = result.structure
            if node.has(Effect.RUNS_USER_CODE):
                # Unwrap `Checked`, which also takes an example of the result.
                function, given = function.function, given.items[0].items[0]
            elif function is not print:
                raise routines.refusal(node)
            args, kwargs = given.items
            given = Group(tuple, args.keys + kwargs.keys, args.items + kwargs.items)
        else:  # from a builder
            kinds = [Kind.ARRAY] * len(node.arrays) + [Kind.NUMPY] * len(node.scalars)
            kinds += [Kind.ARRAY] * len(node.written)
            places = tuple(range(len(values)))
            given = Group(tuple, places, tuple(map(Leaf, places)))
            result = Result(given, tuple(zip(kinds, places, strict=True)))
        parts = Flattener(result, values, node.source, "arg", Speller(C))
        outputs = [Item(f"out{k}", x, True) for k, x in enumerate(values[len(values) - count :])]
        form = Form(parts.sketch(given, ()), parts.items, node.source, outputs)
        key = id(function), form.key, *map(id, parts.left_out)
        name = self._functions.setdefault(key, f"{stem(node.function)}.{len(self._functions)}")
        return self._words.name(name), form


def _require_plain(signature: Signature) -> None:
    """Refuse a graph that takes or returns an array whose class or dtype C would not show."""
    results = (result.structure for result in signature.results)
    statics = (x.value for whole in results for x in parts_of(whole) if isinstance(x, Static))
    if any(parts_of(signature.structure, EncodedArray)) or any(x is restored for x in statics):
        cause = "C has no form for records, dates, swapped bytes or subclasses of ndarray."
        raise UnsupportedError(cause, advice="Pass and return plain arrays of numbers.")


def _prefix(own: str, asked: str | None) -> str:
    """Return the prefix of all public C names. The prefix `df_` is reserved for the runtime."""
    is_valid = re.compile(r"(?!df(_|$))[A-Za-z][A-Za-z0-9_]{0,99}").fullmatch
    if asked is None:
        plain = re.sub("[^A-Za-z0-9]+", "_", own).strip("_")[:64]
        return plain if is_valid(plain) else f"program_{plain}".rstrip("_")
    if not (isinstance(asked, str) and is_valid(asked)):
        wanted = "up to 100 ASCII letters, digits and underscores that begin with a letter, not df_"
        raise ValueError(f"name must be {wanted}; it is {asked!r}")
    return asked

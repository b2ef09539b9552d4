"""What to differentiate: a graph in normal form, with its chosen arguments and checked results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dataflow.analysis.aliases import written
from dataflow.calling.arguments import mutates_arguments
from dataflow.errors import Refused, Source
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet
from dataflow.ir.pytree import (
    Applied,
    Group,
    Leaf,
    Structure,
    Table,
    leaf_positions,
    parts_of,
)
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard
from dataflow.transformations.differentiation.formulas import is_inexact
from dataflow.transformations.differentiation.normal_form import fused, normal_form
from dataflow.transformations.differentiation.parameters import (
    Argnums,
    chosen_arguments,
)
from dataflow.transformations.differentiation.results import (
    Results,
    Site,
    tuple_of,
)


class Problem:
    """One graph on its way to a derivative.

    For each `return` it has one of `values`, and in `auxiliary` a list of none or one structure.
    """

    def __init__(
        self,
        sdfg: SDFG,
        mode: str,
        argnums: Argnums,
        has_aux: bool,
        definition: Source | None = None,
    ) -> None:
        self.source = definition or next((node.source for node in sdfg.walk() if node.source), None)
        chosen = chosen_arguments(sdfg, argnums, self.source)
        self.arguments = chosen[0] if isinstance(argnums, int) else tuple_of(*chosen)
        self.parameters = sdfg.signature.parameters
        _require_no_hidden_writes(sdfg, self.source)
        self.results = Results(self.source)
        sdfg = fused(sdfg, self.results)
        pairs = [_value_and_aux(site, has_aux) for site in self.results.sites]
        self.values, self.auxiliary = [x for x, _ in pairs], [x for _, x in pairs]
        for value, site in zip(self.values, self.results.sites, strict=True):
            self._require_result(value, site, mode)
        inputs = [self.parameters[k].name for k in leaf_positions(*chosen)]
        self.form = normal_form(sdfg, self.results, inputs, self.inexact(*self.values))
        self.callbacks: dict[str, Any] = dict(self.form.sdfg.signature.callbacks)

    def inexact(self, *values: Structure) -> list[int]:
        """List the outputs in some results that are floats or complex numbers."""
        outputs = self.results.outputs
        return [k for k in leaf_positions(*values) if is_inexact(outputs[k].value.dtype)]

    def output(self, position: int) -> Memlet:
        memlet = self.results.outputs[position].value
        assert isinstance(memlet, Memlet)
        return memlet

    def _require_result(self, value: Structure, site: Site, mode: str) -> None:
        """Refuse a result that this mode cannot take."""
        if mode in ("jvp", "vjp"):
            if any(parts_of(value, Applied)) or (mode == "vjp" and any(parts_of(value, Table))):
                cause = "This result holds more than arrays and numbers in a fixed arrangement."
                raise Refused(cause, site.source, "Return arrays, as from `np.array(items)`.")
            return
        has_others = bool(self.inexact(*self.values))  # then an integer is as the 0 of a `sum`
        if isinstance(value, Leaf):
            output = self.results.outputs[value.position].value
            is_array = bool(getattr(output, "shape", ()))
            if not is_array and output.dtype.kind in ("fiu" if has_others else "f"):
                return
            what = "an array" if is_array else f"of dtype {output.dtype}"
        elif isinstance(value, Group):
            what = "a list" if value.kind is Table else f"a {value.kind.__name__}"
        elif type(value.value) is int and has_others:
            return
        else:
            what = repr(value)
        advice = "Reduce it to one float, pass `has_aux=True` for a pair, or use `df.vjp`."
        raise Refused(
            f"A gradient needs a real scalar, but this result is {what}.", site.source, advice
        )

    def finished(
        self, body: n.Region, structures: list[Structure], guards: Sequence[Guard] = ()
    ) -> SDFG:
        """Return the graph that runs `body`, and returns a structure for each site."""
        ending, forms = self.results.returning(structures)
        old = self.form.sdfg.signature
        signature = replace(
            old,
            parameters=tuple(x.but(returned=False) for x in old.parameters),
            guards=tuple(dict.fromkeys((*old.guards, *guards))),
            results=forms,
            callbacks=self.callbacks_of(body),
        )
        return replace(self.form.sdfg, signature=signature, body=(*body, *ending))

    def callbacks_of(self, body: n.Region) -> dict[str, Any]:
        calls = (node for node in n.walk(body) if isinstance(node, n.HostCall))
        return {call.function: self.callbacks[call.function] for call in calls}


def _require_no_hidden_writes(sdfg: SDFG, source: Source | None) -> None:
    """Refuse a write that a callback could look for, since a derivative makes it to a copy."""
    signature = sdfg.signature
    outer = {x.name for x in signature.parameters[len(leaf_positions(signature.structure)) :]}
    if "callback" in signature.routines and (mutates_arguments(signature) or outer & written(sdfg)):
        cause = "A callback would see this function's changes to a global array, or to a list, a"
        cause += " dict or an object that it is given, which a derivative leaves alone."
        raise Refused(cause, source, "Change a copy of it.")


def _value_and_aux(site: Site, has_aux: bool) -> tuple[Structure, list[Structure]]:
    if not has_aux:
        return site.structure, []
    match site.structure:
        case Group(kind, _, (value, aux)) if issubclass(kind, tuple | list):
            return value, [aux]
    cause = "With `has_aux` the function must return a pair, but this is not one."
    raise Refused(cause, site.source, "Return the value and the auxiliary data.")

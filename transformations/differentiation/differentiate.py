"""`differentiate`, which chooses inputs and outputs, and arranges the results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dataflow.calling.arguments import mutates_arguments
from dataflow.errors import Refused, Source
from dataflow.ir import nodes as n
from dataflow.ir.expr import all_of, cast, constant, equal, symbol
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.pytree import (
    Applied,
    Group,
    Leaf,
    Static,
    Structure,
    Table,
    leaf_positions,
    parts_of,
)
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Kind, Parameter
from dataflow.transformations.differentiation.arrays import for_each, packed_like
from dataflow.transformations.differentiation.cotangents import adding, cleared
from dataflow.transformations.differentiation.formulas import is_inexact
from dataflow.transformations.differentiation.forward import ForwardMode
from dataflow.transformations.differentiation.handles import with_growth
from dataflow.transformations.differentiation.normal_form import NormalForm, fused, normal_form
from dataflow.transformations.differentiation.parameters import (
    Argnums,
    NewParameters,
    chosen_arguments,
)
from dataflow.transformations.differentiation.residuals import Sweeps
from dataflow.transformations.differentiation.results import (
    ARRAYS,
    Results,
    Site,
    grafted,
    tuple_of,
)
from dataflow.transformations.differentiation.reverse import ReverseMode
from dataflow.transformations.framework.registry import changing_result
from dataflow.transformations.pipelines.simplify import simplify

MODES = ("grad", "value_and_grad", "vjp", "jvp")


@changing_result
def differentiate(
    sdfg: SDFG, mode: str = "grad", argnums: Argnums = 0, has_aux: bool = False
) -> SDFG:
    """Replace a graph by its derivative with respect to the arguments at `argnums`.

    The modes "grad" and "value_and_grad" give the results of the functions of those names. With
    "jvp" the graph takes a further argument `tangents`, and gives the result and its tangent. With
    "vjp" it takes `cotangent`, and gives the result and the cotangents of the arguments. Unlike
    other transformations, it changes what the graph computes. The new graph writes no argument.
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return Differentiation(sdfg, argnums, has_aux).graph(mode)


class Differentiation:
    """One graph on its way to a derivative. `example` may give the sizes in the next call."""

    def __init__(
        self,
        sdfg: SDFG,
        argnums: Argnums,
        has_aux: bool,
        example: Mapping[str, int] | None = None,
        definition: Source | None = None,
    ) -> None:
        self.source = definition or next((node.source for node in sdfg.walk() if node.source), None)
        self.chosen = chosen_arguments(sdfg, argnums, self.source)
        self.arguments = self.chosen[0] if isinstance(argnums, int) else tuple_of(*self.chosen)
        if mutates_arguments(sdfg.signature) and "callback" in sdfg.signature.routines:
            cause = "A callback would see this function's changes to a list, a dict or an object"
            advice = "Change a copy of it."
            raise Refused(
                f"{cause} that it is given, which a derivative leaves alone.", self.source, advice
            )
        self.sdfg, self.has_aux, self.example = sdfg, has_aux, example or {}
        self.results = Results(self.source)

    def graph(self, mode: str) -> SDFG:
        self.prepare(mode)
        return self._forward_mode() if mode == "jvp" else self._reverse_mode(mode)

    def prepare(self, mode: str) -> NormalForm:
        """Check the results, and bring the graph into normal form."""
        sdfg = fused(self.sdfg, self.results)
        pairs = [self._value_and_aux(site) for site in self.results.sites]
        self.values, self.auxiliary = [x for x, _ in pairs], [x for _, x in pairs]
        for value, site in zip(self.values, self.results.sites, strict=True):
            self._require_result(value, site, mode)
        inputs = [self._parameter(k).name for k in leaf_positions(*self.chosen)]
        self.form = normal_form(sdfg, self.results, inputs, self._inexact(*self.values))
        self.callbacks: dict[str, Any] = dict(self.form.sdfg.signature.callbacks)
        return self.form

    def _parameter(self, position: int) -> Parameter:
        return self.sdfg.signature.parameters[position]

    def _inexact(self, *values: Structure) -> list[int]:
        outputs = self.results.outputs
        return [k for k in leaf_positions(*values) if is_inexact(outputs[k].value.dtype)]

    def _output(self, position: int) -> Memlet:
        memlet = self.results.outputs[position].value
        assert isinstance(memlet, Memlet)
        return memlet

    def _value_and_aux(self, site: Site) -> tuple[Structure, list[Structure]]:
        if not self.has_aux:
            return site.structure, []
        match site.structure:
            case Group(kind, _, (value, aux)) if issubclass(kind, tuple | list):
                return value, [aux]
        cause = "With `has_aux` the function must return a pair, but this is not one."
        raise Refused(cause, site.source, "Return the value and the auxiliary data.")

    def _require_result(self, value: Structure, site: Site, mode: str) -> None:
        """Refuse a result that this mode cannot take."""
        if mode in ("jvp", "vjp"):
            if any(parts_of(value, Applied)) or (mode == "vjp" and any(parts_of(value, Table))):
                cause = "This result holds more than arrays and numbers in a fixed arrangement."
                raise Refused(cause, site.source, "Return arrays, as from `np.array(items)`.")
            return
        has_others = bool(self._inexact(*self.values))  # then an integer is as the 0 of a `sum`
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

    def _forward_mode(self) -> SDFG:
        form, new = self.form, NewParameters(self.form.sdfg, self.form.names, "tangents")
        given: dict[str, str] = {}

        def parameter(part: Leaf | Static) -> Structure:
            if isinstance(part, Static):
                return part
            primal = self._parameter(part.position)
            like = form.sdfg.containers.get(primal.name, Container("", primal.dtype))
            leaf, container = new.add(primal.name, primal.kind, like)
            if primal.is_array:
                new.require_shape(like.shape, primal.name)
            given[primal.name] = container.name
            return leaf

        structure = grafted(self.arguments, parameter)
        mode = ForwardMode(form, given, self.callbacks)
        body = list(mode.region(form.sdfg.body))

        def tangent(part: Structure, is_in_list: bool = False) -> Structure:
            if isinstance(part, Group):
                is_in_list |= part.kind is Table  # whose integers say where its items are
                return part.but(items=tuple(tangent(item, is_in_list) for item in part.items))
            if not self._inexact(part):
                return part if is_in_list else Static(None)
            assert isinstance(part, Leaf)
            memlet = self._output(part.position)
            if (place := mode.shadow(memlet)) is None:
                zeros = Container.dense(form.names.fresh("zeros"), memlet.dtype, memlet.shape)
                body.extend([n.Allocate(zeros), cleared(place := zeros.whole, self.source)])
            return self.results.add(self.results.outputs[part.position].kind, place)

        pairs = zip(self.values, self.auxiliary, strict=True)
        structures: list[Structure] = [tuple_of(x, tangent(x), *aux) for x, aux in pairs]
        shadows = (x for x in form.arenas if x.array.name in form.activity.active)
        arenas = [x.but(array=x.array.but(name=mode.tangents[x.array.name])) for x in shadows]
        body = list(with_growth(tuple(body), [*form.arenas, *arenas], form.names))
        return simplify(
            new.added_to(self.finished(tuple(body), structures), structure, self.source)
        )

    def _reverse_mode(self, mode: str) -> SDFG:
        new = NewParameters(self.form.sdfg, self.form.names, "cotangent")
        sweeps, gradient, cotangent, guards = self.reverse_sweeps(new if mode == "vjp" else None)
        structures: list[Structure] = []
        for value, aux in zip(self.values, self.auxiliary, strict=True):
            if mode == "grad":
                structures.append(tuple_of(gradient, *aux) if aux else gradient)
            elif mode == "value_and_grad":
                structures.append(tuple_of(tuple_of(value, *aux) if aux else value, gradient))
            else:
                structures.append(tuple_of(value, gradient, *aux))
        sdfg = self.finished(sweeps.forward + sweeps.reverse, structures, guards)
        return simplify(new.added_to(sdfg, cotangent, self.source) if mode == "vjp" else sdfg)

    def reverse_sweeps(
        self, new: NewParameters | None
    ) -> tuple[Sweeps, Structure, Structure, list[Guard]]:
        """Return the sweeps, the gradient, the structure of a `new` cotangent, and new guards."""
        form, mode = self.form, ReverseMode(self.form, self.callbacks, self.example)
        cotangent = self._cotangent_parameter(new) if new else (Static(None), [])
        seeds: list[n.Node] = []
        for site, value in enumerate(self.values):
            nodes: list[n.Node] = []
            for k, position in enumerate(self._inexact(value) if self._is_active(value) else ()):
                output = self._output(position)
                given = cotangent[1][k] if new else constant(1, output.dtype)
                nodes += self._seed(mode.cotangents.of(output), output, given)
            is_alone = len(self.values) == 1
            seeds += nodes if is_alone else [n.Branch(self.results.is_at(site), tuple(nodes))]
        start: list[n.Node] = []

        def gradient(part: Leaf | Static) -> Structure:
            if isinstance(part, Static):
                return part
            primal = self._parameter(part.position)
            if primal.is_array:
                own = packed_like(
                    form.sdfg.containers[primal.name], mode.cotangents.name(primal.name)
                )
            else:
                own = mode.cotangents.variable(primal.name, primal.dtype)
            start.extend([n.Allocate(own), cleared(own.whole, self.source)])
            kind = Kind.ARRAY if primal.is_array else primal.kind
            return self.results.add(kind, cast(own.whole, primal.dtype))

        structure = grafted(self.arguments, gradient)
        forward, reverse = mode.sweeps(tuple(seeds))
        sweeps = Sweeps(with_growth(forward, form.arenas, form.names), (*start, *reverse))
        return sweeps, structure, cotangent[0], mode.checkpoints.guards

    def _cotangent_parameter(self, new: NewParameters) -> tuple[Structure, list[Any]]:
        """Add the parameters for a cotangent, which has None for what has no derivative."""
        given: list[Any] = []

        for value, site in zip(self.values, self.results.sites, strict=True):
            if self._is_active(value) and not self.has_usual_type(value):
                cause = "This result differs in type from another that the function may return."
                raise Refused(cause, site.source, "Return the same types on every path.")

        def parameter(part: Leaf | Static) -> Structure:
            if not (isinstance(part, Leaf) and self._inexact(part)):
                return Static(None)
            kind, memlet = self.results.outputs[part.position].kind, self._output(part.position)
            leaf, container = new.add("result", kind, self.form.sdfg.containers[memlet.container])
            given.append(
                container.whole if kind in ARRAYS else symbol(container.name, memlet.dtype)
            )
            return leaf

        return grafted(self.usual_value, parameter), given

    def _is_active(self, value: Structure) -> bool:
        return any(self.form.activity.is_active(self._output(k)) for k in self._inexact(value))

    @property
    def usual_value(self) -> Structure:
        """The result whose type a cotangent has. Any of another type is a constant."""
        return next(filter(self._is_active, self.values), self.values[0])

    def has_usual_type(self, value: Structure) -> bool:
        def outline(part: Leaf | Static) -> Structure:
            if not (isinstance(part, Leaf) and self._inexact(part)):
                return Static(None)
            kind, memlet = self.results.outputs[part.position].kind, self._output(part.position)
            return Static((kind in ARRAYS, memlet.dtype, len(memlet.shape)))

        return grafted(value, outline) == grafted(self.usual_value, outline)

    def _seed(self, place: Memlet | None, output: Memlet, given: Any) -> n.Region:
        """Add the caller's cotangent to that of an output."""
        if not output.shape:
            return (adding(place, given, self.source),) if place else ()
        fits = all_of(*map(equal, output.shape, given.shape))
        message = "the cotangent does not have the shape of the result"
        check = n.Check(fits, "ValueError", message, source=self.results.sites[-1].source)
        if not place:
            return (check,)
        add = for_each(
            output.shape,
            lambda i: adding(place.at(i), given.at(i), None),
            self.form.names,
            self.source,
        )
        return check, *add

    def finished(
        self, body: n.Region, structures: list[Structure], guards: list[Guard] | None = None
    ) -> SDFG:
        """Return the graph that runs `body`, and returns a structure for each site."""
        ending, forms = self.results.returning(structures)
        old = self.form.sdfg.signature
        signature = replace(
            old,
            parameters=tuple(x.but(returned=False) for x in old.parameters),
            guards=tuple(dict.fromkeys((*old.guards, *(guards or ())))),
            results=forms,
            callbacks=self.callbacks_of(body),
        )
        return replace(self.form.sdfg, signature=signature, body=(*body, *ending))

    def callbacks_of(self, body: n.Region) -> dict[str, Any]:
        calls = (node for node in n.walk(body) if isinstance(node, n.HostCall))
        return {call.function: self.callbacks[call.function] for call in calls}

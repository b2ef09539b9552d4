"""Gives a graph a single exit, at which each value that it returns is in a variable or an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dataflow.calling.write_back import Changed
from dataflow.errors import Refused, Source
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import apply, constant
from dataflow.ir.index import ZERO, Index
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.names import Names
from dataflow.ir.pytree import Argument, Group, Leaf, Static, Structure, parts_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Result
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.control_flow import variable
from dataflow.transformations.differentiation.formulas import zero

ARRAYS = (Kind.ARRAY, Kind.READ_ONLY)


class Output(NamedTuple):
    """One number or array in a result."""

    kind: Kind
    value: Expr


class Site(NamedTuple):
    """What one `return` gives. Its leaves are positions in a list of outputs."""

    structure: Structure
    source: Source | None


def grafted(structure: Structure, graft: Callable[[Leaf | Static], Structure]) -> Structure:
    """Replace each leaf and each static value of a structure."""
    if isinstance(structure, Group):
        return structure.but(items=tuple(grafted(item, graft) for item in structure.items))
    return graft(structure)


def tuple_of(*items: Structure) -> Group:
    return Group(tuple, tuple(range(len(items))), items)


class Results:
    """The results of a function. Output 0 says by which site it has returned."""

    def __init__(self, definition: Source | None) -> None:
        self.definition = definition  # stands for the line of a `return` that is implied
        self.outputs: list[Output] = [Output(Kind.NUMPY, ZERO)]
        self.sites: list[Site] = []
        self.compares_objects = False  # whether calls must check which of them are the same

    def add(self, kind: Kind, value: Expr) -> Leaf:
        self.outputs.append(Output(kind, value))
        return Leaf(len(self.outputs) - 1)

    def is_at(self, site: int) -> Expr:
        return apply("equal", self.outputs[0].value, Index.of(site))

    def with_single_exit(self, sdfg: SDFG) -> SDFG:
        """Read the results of a graph, and replace its returns by one last that gives them all.

        Its changes to lists and objects among the arguments are left out.
        """
        names = sdfg.fresh_names()
        label = names.fresh("function")
        returns = [node for node in sdfg.walk() if isinstance(node, n.Return)]
        forms = sdfg.signature.results
        self.compares_objects = any(getattr(x.structure, "kind", None) is Changed for x in forms)
        if returns == [*sdfg.body[-1:]] and returns:
            self._read_site(returns[0], forms[returns[0].form])
            return sdfg.with_body((*sdfg.body[:-1], self._final_return()))
        which, start = variable(names, "site", ZERO)
        before, after = [*start], list[n.Node]()
        visible = {name for parameter in sdfg.signature.parameters for name in parameter.symbols}

        def leave(node: n.Node) -> list[n.Node] | None:
            if not isinstance(node, n.Return):
                return None
            first, stores = len(self.outputs), [n.Tasklet(which, Index.of(len(self.sites)))]
            self._read_site(node, forms[node.form])
            steps: list[n.Node] = [*stores]
            for place, (kind, value) in enumerate(self.outputs[first:], first):
                carried = _Carried(value, kind in ARRAYS, visible, names)
                before.extend(carried.before)
                after.extend(carried.after)
                steps += carried.store
                self.outputs[place] = Output(kind, carried.value)
            return [step.but(source=node.source) for step in (*steps, n.Exit(label))]

        body = n.Nested(label, rewrite(sdfg.body, leave, n.Return))
        self.outputs[0] = Output(Kind.NUMPY, which)
        return sdfg.with_body((*before, body, *after, self._final_return()))

    def _read_site(self, node: n.Return, form: Result) -> None:
        values, structure = (*node.arrays, *node.scalars), form.structure
        if isinstance(structure, Group) and structure.kind is Changed:
            structure = structure.items[0]
        if any(parts_of(structure, Argument)):
            cause = "A function that returns a list, a dict or an object that it was given"
            advice = "Return the arrays and numbers in it."
            raise Refused(f"{cause} cannot be differentiated.", node.source, advice)

        def output(part: Leaf | Static) -> Structure:
            if isinstance(part, Leaf):
                kind, position = form.leaves[part.position]
                return self.add(kind, values[position])
            if not isinstance(part.value, float | complex | np.inexact):
                return part
            kind = Kind.NUMPY if isinstance(part.value, np.generic) else Kind.PYTHON
            return self.add(kind, constant(part.value, np.asarray(part.value).dtype))

        self.sites.append(Site(grafted(structure, output), node.source or self.definition))

    def _final_return(self) -> n.Return:
        arrays = tuple(
            x.value for x in self.outputs if isinstance(x.value, Memlet) and x.kind in ARRAYS
        )
        return n.Return(arrays, tuple(x.value for x in self.outputs if x.kind not in ARRAYS))

    def without_return(self, sdfg: SDFG, names: Names) -> SDFG:
        """Replace the last return, as passes have left it, by stores to new containers."""
        if not (self.sites and sdfg.body and isinstance(last := sdfg.body[-1], n.Return)):
            source = next((x.source for x in reversed(sdfg.body) if x.source), None)
            raise Refused("The function never returns, so it has no derivative.", source)
        arrays, scalars, stores = iter(last.arrays), iter(last.scalars), list[n.Node]()
        for place, (kind, _) in enumerate(self.outputs):
            value: Expr = next(arrays) if kind in ARRAYS else next(scalars)
            own = Container.dense(names.fresh("result"), value.dtype, getattr(value, "shape", ()))
            store: Any = n.Copy if kind in ARRAYS else n.Tasklet
            stores += [n.Allocate(own), store(own.whole, value, source=self.sites[-1].source)]
            self.outputs[place] = Output(kind, own.whole)
        return sdfg.with_body((*sdfg.body[:-1], *stores))

    def returning(self, structures: list[Structure]) -> tuple[n.Region, tuple[Result, ...]]:
        """Build the nodes that return a structure for each site, and the forms that they use."""
        nodes: list[n.Node] = []
        forms: list[Result] = []
        for site, structure in enumerate(structures):
            if self.compares_objects:
                structure = Group(Changed, Changed._fields, (structure, tuple_of()))
            node, form = self.as_return(structure)
            forms += [] if form in forms else [form]
            node = node.but(form=forms.index(form), source=self.sites[site].source)
            is_last = site == len(structures) - 1
            nodes.append(node if is_last else n.Branch(self.is_at(site), (node,)))
        return tuple(nodes), tuple(forms)

    def as_return(self, structure: Structure) -> tuple[n.Return, Result]:
        """Build the node that returns a structure of outputs, and its form."""
        used: list[Output] = []

        def renumbered(part: Leaf | Static) -> Structure:
            if isinstance(part, Static):
                return part
            used.append(self.outputs[part.position])
            return Leaf(len(used) - 1)

        structure = grafted(structure, renumbered)
        order = sorted(range(len(used)), key=lambda k: used[k].kind not in ARRAYS)
        leaves = tuple((output.kind, order.index(k)) for k, output in enumerate(used))
        arrays = tuple(x.value for x in used if isinstance(x.value, Memlet) and x.kind in ARRAYS)
        scalars = tuple(x.value for x in used if x.kind not in ARRAYS)
        return n.Return(arrays, scalars), Result(structure, leaves)


class _Carried:
    """Carries a value from a `return` to the end of the graph, where only `visible` names are."""

    def __init__(self, value: Expr, is_array: bool, visible: set[str], names: Names) -> None:
        self.after: list[n.Node] = []
        if not (is_array and isinstance(value, Memlet)):
            self.value, start = variable(names, "result", zero(value.dtype))
            self.before: list[n.Node] = [*start]
            self.store: list[n.Node] = [n.Tasklet(self.value, value)]
            return
        copy = Container.dense(names.fresh("result"), value.dtype, value.shape)
        if all(extent.names <= visible for extent in value.shape):
            self.value, self.before = copy.whole, [n.Allocate(copy)]
            self.store = [n.Copy(copy.whole, value)]
            return
        handle = Container(names.fresh("result"), value.dtype, storage=Storage.HANDLE)
        self.before = [n.Allocate(handle)]
        self.store = [n.Allocate(copy), n.Copy(copy.whole, value), n.Bind(handle.whole, copy.whole)]
        shape = tuple(Index.of(names.fresh("n")) for _ in value.shape)
        for extent, symbol in zip(value.shape, shape, strict=True):
            size, start = variable(names, "n", ZERO)
            self.before += start
            self.store.append(n.Tasklet(size, extent))
            self.after.append(n.Let(str(symbol), size))
        attached = Container.dense(names.fresh("result"), value.dtype, shape)
        self.after.append(n.Attach(attached, handle.whole))
        self.value = attached.whole

"""The frontend's entry: a function and the arguments of one call become a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any

from dataflow.analysis.aliases import memory_of, written
from dataflow.cache.global_guards import Watches
from dataflow.calling import arguments
from dataflow.calling.flattening import link, mutable_objects, share_attributes, split
from dataflow.calling.long_lists import spans
from dataflow.errors import Error, PastLimit, UnsupportedError, too_deep
from dataflow.frontend import encodings  # noqa: F401  (it registers their decoders)
from dataflow.frontend.core.emitter import Emitter, Strategy
from dataflow.frontend.core.encoded import decoded
from dataflow.frontend.core.environment import Environment
from dataflow.frontend.core.frames import Function
from dataflow.frontend.core.guards import Assumptions, Restart
from dataflow.frontend.core.heap import Resized
from dataflow.frontend.core.parameters import Parameters
from dataflow.frontend.core.reads import Reads
from dataflow.frontend.core.results import Results
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import Value
from dataflow.frontend.interpret import explicit_maps
from dataflow.frontend.interpret.calls import run_function
from dataflow.frontend.interpret.expressions import Trace
from dataflow.frontend.passes.list_aliasing import check_copies
from dataflow.frontend.passes.predication import predicated
from dataflow.frontend.python.operations import is_plain
from dataflow.frontend.scipy import sparse  # noqa: F401  (likewise; the others wait for SciPy)
from dataflow.frontend.sequences.lists import let_grow
from dataflow.frontend.source.syntax import definition_of
from dataflow.ir import nodes as n
from dataflow.ir.index import Index
from dataflow.ir.pytree import Group, Leaf, Structure, unflatten
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Signature
from dataflow.ir.verify import verify
from dataflow.settings import config, limit
from dataflow.support.frozen import Frozen
from dataflow.support.stack import with_large_stack

_PASSES = 99  # one is usual; another follows if it finds equal sizes, or a list that grows


class BuiltGraph(Frozen):
    sdfg: SDFG
    watches: Watches
    example: Mapping[str, int]  # the sizes, strides and integers in the call that it was built for


def build_graph(
    function: FunctionType,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    specialise: bool = False,
    polls: bool = False,
    assumed: Mapping[str, Index] | None = None,
    may_recompile: bool = False,
    may_unroll: bool = True,
) -> BuiltGraph:
    """Build the graph as written.

    With `specialise`, also guard on sizes where that pays. With `polls`, give loops safepoints.
    With `may_recompile`, it serves a decorated call, and may rely on its watches and on any guard.
    With `may_unroll`, a refusal leads to a second try, with loops and branches resolved by guards.

    An object that is passed twice is first taken for two, since that graph serves more calls. That
    does not do for a function that changes or compares its arguments.
    """
    python = inspect.signature(function, follow_wrapped=False)
    options = specialise, polls, assumed or {}, may_recompile, may_unroll
    as_tree, as_graph = (split(python, args, kwargs, aliases) for aliases in (False, True))
    if as_tree[0] != as_graph[0]:
        with suppress(UnsupportedError):
            built = _build_for(function, python, as_tree, *options)
            if not arguments.mutates_arguments(built.sdfg.signature):
                return built
    built = _build_for(function, python, as_graph, *options)
    if arguments.mutates_arguments(built.sdfg.signature):
        objects = mutable_objects([*args, *kwargs.values()])
        definition, file = definition_of(function)
        if built.watches.covers(objects):
            cause = "This function changes an argument that it also reads as a global."
            raise UnsupportedError(cause, file.source(definition), "Use the parameter throughout.")
        if share_attributes(objects):
            cause = "This function changes its arguments, and two of those share a `__dict__`."
            raise UnsupportedError(cause, file.source(definition), "Pass one object twice.")
    return built


def _build_for(
    function: FunctionType,
    python: inspect.Signature,
    flattened: tuple[Group, list[Any]],
    specialise: bool,
    polls: bool,
    assumed: Mapping[str, Index],
    may_recompile: bool,
    may_unroll: bool,
) -> BuiltGraph:
    """Build the graph for flattened arguments, and give every refusal a line."""
    structure, leaves = flattened[0], arguments.as_whole(flattened[1])
    definition, file = definition_of(function)
    if len(leaves) > config.max_arguments:
        raise PastLimit(
            f"The arguments hold {len(leaves)} numbers and arrays, past {limit('max_arguments')}.",
            file.source(definition),
            "Each item of a list is an argument of its own. Pass it as one array, with np.asarray.",
        )
    build = partial(
        _build, function, python, structure, arguments.realigned(leaves), specialise, assumed
    )
    try:
        try:
            built = build(Strategy(polls, may_recompile))
        except PastLimit:
            raise
        except UnsupportedError as error:
            if not may_unroll:
                raise
            # What needs static values may get them from guards, at the price of more versions.
            try:
                built = build(Strategy(polls, may_recompile, unrolls=True))
            except (Error, RecursionError):
                if not (may_recompile and config.python_steps):  # else no one will read it
                    error.others = _other_blockers(build, error)
                raise error from None
        _check_copies_unseen(built, leaves)
        return built
    except UnsupportedError as error:
        error.source = error.source or file.source(definition)
        raise
    except RecursionError:
        raise too_deep(file.source(definition)) from None
    except Error as error:
        cause = f"No valid graph could be built for this function: {error.cause}"
        source = error.source or file.source(definition)
        raise UnsupportedError(
            cause, source, "Try simpler control flow around this line."
        ) from error


def _other_blockers(
    build: Callable[[Strategy], object], first: UnsupportedError
) -> tuple[UnsupportedError, ...]:
    """Interpret a refused function again, with error recovery."""
    strategy = Strategy(recovers=True)
    with suppress(Error, RecursionError):
        build(strategy)
    return tuple(x for place, x in strategy.blockers.items() if place not in (first.source, None))


def _check_copies_unseen(built: BuiltGraph, leaves: list[Any]) -> None:
    """Refuse if it would show that the graph works on copies of unaligned arrays."""
    signature = built.sdfg.signature
    for parameter, leaf in zip(signature.parameters, leaves, strict=False):
        if parameter.returned and not arguments.is_addressable(leaf):
            cause = f"{parameter.name} is not aligned in memory, and a result refers to it."
            raise UnsupportedError(cause, advice="Pass a copy.")


def _build(
    function: Any,
    python: inspect.Signature,
    structure: Group,
    leaves: list[Any],
    specialise: bool,
    assumed: Mapping[str, Index],
    strategy: Strategy,
) -> BuiltGraph:
    """Interpret the function until a pass finds nothing that it should have known before."""
    replaced = dict(assumed)  # sizes, in terms of others
    shared: list[tuple[int, ...]] = []
    for _ in range(_PASSES):
        emitter, strategy.is_outdated = Emitter(Assumptions(replaced, specialise), strategy), False
        attempt = _Pass(function, structure, leaves, shared, emitter, specialise)
        try:
            sdfg = with_large_stack(partial(attempt.graph, python))
        except Restart as restart:
            replaced, strategy.restarts = restart.replaced, strategy.restarts - 1
            continue
        except Resized as resized:
            let_grow(emitter, resized)
        except PastLimit:
            raise
        except UnsupportedError:
            if not (emitter.assume.solved or strategy.is_outdated):  # else that may be why
                raise
        if emitter.assume.solved or strategy.is_outdated:
            replaced = emitter.assume.next_replacements()
        elif overlaps := attempt.overlaps(sdfg):
            shared = sorted(shared + overlaps)
        else:
            check_copies(sdfg, emitter.pools)
            verify(sdfg := predicated(sdfg, emitter.compactions))
            sdfg = explicit_maps.parallelize(sdfg, attempt.trace, emitter.assume.example)
            return BuiltGraph(sdfg, attempt.trace.environment.watches, emitter.assume.example)
    raise UnsupportedError("The sizes or the lists of this function take a new type in every pass.")


class _Pass:
    """One interpretation of the function, under the equalities and overlaps found so far."""

    def __init__(
        self,
        function: Any,
        structure: Group,
        leaves: list[Any],
        shared: list[tuple[int, ...]],
        emitter: Emitter,
        specialise: bool,
    ) -> None:
        self.function, self.structure = function, structure
        self.leaves, self.shared = leaves, shared
        self.emitter, self.assume = emitter, emitter.assume
        self.parameters = Parameters(self.emitter, specialise)
        emitter.environment = Environment(self.parameters, Reads())
        self.trace = Trace(emitter, emitter.environment)

    def graph(self, python: inspect.Signature) -> SDFG:
        emitter, parameters = self.emitter, self.parameters
        values = unflatten(self.structure, self._leaf_values(), records=True)
        link(values := decoded(emitter, values))
        given = len(parameters.all)
        function = Function.of(self.function, self.trace.environment)
        results = emitter.exits = Results(emitter, values)
        emitter.attempt(lambda: run_function(self.trace, function, values, results.finish))
        results.declare_comparisons()
        for finish in emitter.at_end:
            finish()

        def build() -> SDFG:
            signature = Signature(
                python,
                self.structure,
                tuple(parameters.all),
                tuple(dict.fromkeys(self.assume.guards)),
                tuple(emitter.results),
                tuple(self.shared),
                tuple(parameters.examples[given:]),
                emitter.exceptions,
                emitter.callbacks,
            )
            name = self.function.__name__.strip("<>")
            return SDFG(name, signature, tuple(parameters.containers), tuple(emitter.nodes))

        changed, returned = written(sdfg := build()), _returned(sdfg)
        spanned_by = {member: span for span, group in self._spans() for member in group}
        for position, parameter in enumerate(parameters.all):
            if (
                parameter.kind is Kind.ARRAY
                and parameters.all[spanned_by.get(position, position)].name in changed
            ):
                parameters.mark_written(position)
            if parameter.name in returned:
                parameters.all[position] = parameters.all[position].but(returned=True)
        return build()

    def _spans(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each group of overlapping arrays, after the position of the parameter that spans it."""
        position = len(self.leaves)
        for group in self.shared:
            yield position, group
            position += 1 + len(group)

    def _leaf_values(self) -> list[Value]:
        parameters = self.parameters
        names = list(_leaf_names(self.structure, ""))
        for group in self.shared:
            names += ["_".join(names[k] for k in group), *(f"{names[k]}_offset" for k in group)]
        if (examples := arguments.share(self.leaves, self.shared)) is None:
            cause = "Arguments that overlap in memory have different dtypes, and one is written."
            raise UnsupportedError(cause, advice="Pass a copy of one of them.")
        for name, example in zip(names, examples, strict=True):
            parameters.declare(name, example)
        for position in spans(self.structure):
            parameters.mark_gapped(position)
        parameters.presume_sizes(len(self.leaves))
        values = {}
        for position, group in self._spans():
            span = parameters.value(position)
            for k, member in enumerate(group, position + 1):
                values[member] = parameters.value(
                    member, span, as_index(self.emitter, parameters.value(k))
                )
        return [values[k] if k in values else parameters.value(k) for k in range(len(self.leaves))]

    def overlaps(self, sdfg: SDFG) -> list[tuple[int, ...]]:
        """The groups of arguments that the graph takes to be apart, though they are not."""
        examples, signature = self.parameters.examples, sdfg.signature
        clashing = {
            k
            for pair in signature.disjoint_pairs()
            if arguments.overlapping(examples, pair)
            for k in pair
        }
        if clashing and max(clashing) >= len(self.leaves):
            cause = (
                "A global array overlaps another array of this call, and one of them is written."
            )
            raise UnsupportedError(cause, advice="Pass both as arguments.")
        given = signature.parameters[: len(self.leaves)]
        arrays = [k for k, x in enumerate(given) if x.is_array and not x.has_gaps]
        return [
            group
            for group in arguments.overlapping(examples, arrays)
            if clashing.intersection(group)
        ]


def is_observed(sdfg: SDFG, container: str) -> bool:
    """Whether the caller could tell a copy of an argument from the argument."""
    return container in written(sdfg) | _returned(sdfg)


def _returned(sdfg: SDFG) -> set[str]:
    arrays = (m for node in sdfg.walk() if isinstance(node, n.Return) for m in node.arrays)
    return memory_of(sdfg, frozenset(memlet.container for memlet in arrays))


def _leaf_names(structure: Structure, name: str) -> Iterator[str]:
    if isinstance(structure, Leaf):
        yield name
    elif isinstance(structure, Group):
        for key, item in zip(structure.keys, structure.items, strict=True):
            suffix = str(key) if f"_{key}".isidentifier() else "item"
            yield from _leaf_names(item, f"{name}_{suffix}" if name else suffix)
    elif isinstance(structure.value, Iterable) and not (
        is_plain(structure.value) or isinstance(structure.value, Enum) or callable(structure.value)
    ):
        cause = (
            f"The argument `{name}` is a {type(structure.value).__name__}, which is not supported."
        )
        advice = "Pass NumPy arrays and numbers, or tuples, lists, dicts and dataclasses of them."
        raise UnsupportedError(cause, advice=advice)

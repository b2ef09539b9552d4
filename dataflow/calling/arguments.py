"""Binds the arguments of a call to the arrays and symbols of a graph, and checks its guards."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dataflow.calling import device_arrays, float_errors
from dataflow.calling.encodings import EncodedArray
from dataflow.calling.flattening import by_name, is_leaf, mutable_objects, share_attributes, split
from dataflow.calling.write_back import Changed, finished, lending
from dataflow.errors import DeviceError, GuardError
from dataflow.ir.collectives import Distributed
from dataflow.ir.expr import evaluate
from dataflow.ir.pytree import (
    Argument,
    Group,
    Static,
    Structure,
    flatten,
)
from dataflow.ir.signature import Kind, Parameter, Signature

Array = np.ndarray[Any, Any]
SHORT_AXIS, _LONG_ARRAY = 4, 64
_NARROW, _BULK = 8, 4096
SPECIALISED_VERSIONS = 8  # of a program, that may be tied to `fixed_extents`
_ADVICE = "Build a graph for these arguments with `program.graph(...)`, or call the program."


def distributed(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Distributed | None:
    """Return a distributed array among the arguments, if there is one.

    It does not bind them, since that may fail on just one rank.
    """
    leaves = _unbound_leaves(args, kwargs) if "dataflow.mpi" in sys.modules else []
    return next((leaf for leaf in leaves if isinstance(leaf, Distributed)), None)


def holds_device_arrays(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(map(device_arrays.target_of, _unbound_leaves(args, kwargs)))


def _unbound_leaves(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return the leaves of a call, or as many as are found before the recursion limit."""
    leaves: list[Any] = []
    with suppress(RecursionError):
        flatten([*args, *kwargs.values()], is_leaf, leaves, objects=True)
    return leaves


def as_whole(leaves: Sequence[Any]) -> list[Any]:
    """Replace each distributed array by a placeholder with its global shape."""
    placeholders = {id(leaf): leaf._stand_in() for leaf in leaves if isinstance(leaf, Distributed)}
    return [placeholders.get(id(leaf), leaf) for leaf in leaves]


def target_for(leaves: Sequence[Any], asked: str | None) -> str:
    """Return the target for a call: the one that holds its arrays, or else the one asked for."""
    held = next((array.target for array in device_arrays.described_by(leaves)), None)
    if held and asked and held != asked:
        cause = f"The arguments are arrays for the target {held!r}, but this runs on {asked!r}."
        raise DeviceError(cause, advice=f"Use the target {held!r}, or pass NumPy arrays.")
    return held or asked or "cpu"


def element_strides(array: Array) -> tuple[int, ...]:
    """Return an array's strides in elements, with 0 for those that no access depends on."""
    pairs = zip(array.shape, array.strides, strict=True)
    return tuple(s // array.itemsize if n > 1 and array.size else 0 for n, s in pairs)


def is_addressable(array: Array) -> bool:
    """Whether every element lies a whole number of elements from the first."""
    used = [s for n, s in zip(array.shape, array.strides, strict=True) if n > 1]
    return array.flags.aligned and not (array.size and any(s % array.itemsize for s in used))


def span(arrays: Sequence[Array]) -> tuple[Array, list[int]]:
    """Return a flat view of the memory that overlapping arrays cover, and where each starts."""
    lowest = min(arrays, key=lambda array: byte_bounds(array)[0])
    if not lowest.size:
        return lowest.reshape(0), [0] * len(arrays)
    low, high = byte_bounds(lowest)[0], max(byte_bounds(array)[1] for array in arrays)
    starts = [(array.ctypes.data - low) // lowest.itemsize for array in arrays]
    is_read_only = not any(array.flags.writeable for array in arrays)
    size = (high - low) // lowest.itemsize
    flat = {"data": (low, is_read_only), "shape": (size,), "strides": None}
    memory = SimpleNamespace(base=lowest, __array_interface__=lowest.__array_interface__ | flat)
    return np.asarray(memory), starts


def snapshot(array: Array) -> Array:
    """Copy an array with the same strides. The gaps between its elements are zeroed."""
    flat, (start,) = span([array])
    memory = np.zeros(flat.size, array.dtype)
    copy: Array = np.ndarray(
        array.shape, array.dtype, memory, start * array.itemsize, array.strides
    )
    copy[...] = array
    copy.flags.writeable = array.flags.writeable
    return copy


def overlapping(leaves: Sequence[Any], positions: Sequence[int]) -> list[tuple[int, ...]]:
    """Partition arrays, by position, into the sets of two or more whose memory may overlap."""
    groups = {position: {position} for position in positions}
    for a, b in combinations(positions, 2):
        if np.may_share_memory(leaves[a], leaves[b]):
            joined = groups[a] | groups[b]
            groups |= dict.fromkeys(joined, joined)
    return sorted({tuple(sorted(group)) for group in groups.values() if len(group) > 1})


def share(leaves: Sequence[Any], groups: Sequence[Sequence[int]]) -> list[Any] | None:
    """Append the span and the offsets of each set of overlapping arrays to the leaves.

    Returns None unless each set is one run of memory, of one dtype.
    """
    extended = list(leaves)
    for group in groups:
        arrays = [leaves[position] for position in group]
        if not all(type(a) is np.ndarray and a.dtype == arrays[0].dtype for a in arrays):
            return None
        if overlapping(leaves, group) != [tuple(group)]:
            return None
        if any((a.ctypes.data - arrays[0].ctypes.data) % a.itemsize for a in arrays):
            return None
        flat, starts = span(arrays)
        extended += [flat, *starts]
    return extended


def realigned(leaves: Sequence[Any], parameters: Sequence[Parameter] = ()) -> list[Any]:
    """Replace each unaligned array by a copy, unless another leaf or a result refers to it."""
    found = list(leaves)
    for k, leaf in enumerate(leaves):
        if type(leaf) is np.ndarray and not is_addressable(leaf):
            others = (x for x in (*leaves[:k], *leaves[k + 1 :]) if isinstance(x, np.ndarray))
            is_returned = k < len(parameters) and parameters[k].returned
            if not (is_returned or any(np.shares_memory(leaf, other) for other in others)):
                found[k] = leaf.copy("K")
                found[k].flags.writeable = leaf.flags.writeable
    return found


def mutates_arguments(signature: Signature) -> bool:
    """Whether a graph writes back a list, a dict or an object, when it returns or raises."""
    kinds = (getattr(result.structure, "kind", None) for result in signature.results)
    return Changed in kinds or "write_back" in signature.routines


def _depends_on_aliases(signature: Signature) -> bool:
    """Whether it matters to a graph which of the objects among its arguments are the same."""
    return signature.has_aliases or mutates_arguments(signature)


def needs_objects(signature: Signature) -> bool:
    """Whether a call needs the lists, dicts and objects in its arguments, besides their leaves."""
    hands_over = not signature.routines.isdisjoint(["raise", "callback"])
    return bool(signature.objects) and (hands_over or _depends_on_aliases(signature))


def prepared(
    signature: Signature, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Callable[[], Any] | None:
    """Return what calls `run(*leaves)` and writes its changes back, or None if it does not fit.

    Like `run`, that returns NotImplemented if a guard fails. `run.target` defaults to the CPU.
    Nothing has run if this itself raises.
    """
    try:
        given = leaves_for(signature, args, kwargs)
    except GuardError:
        return None
    held = device_arrays.described_by(given)
    if held and held[0].target != getattr(run, "target", "cpu"):
        return None
    objects = mutable_arguments(signature, args, kwargs) if needs_objects(signature) else []
    return partial(_call, signature, run, given, objects)


def call(
    signature: Signature, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Make a `prepared` call, or return NotImplemented."""
    ready = prepared(signature, run, args, kwargs)
    return ready() if ready else NotImplemented


def _call(
    signature: Signature, run: Callable[..., Any], given: list[Any], objects: list[Any]
) -> Any:
    leaves = realigned(given, signature.parameters)
    try:
        return lending(signature, objects, run, *leaves) if objects else finished(run(*leaves))
    finally:
        for parameter, original, leaf in zip(signature.parameters, given, leaves, strict=True):
            if leaf is not original and parameter.written and leaf.flags.writeable:
                original[...] = leaf


def mutable_arguments(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """Return the lists, dicts and objects in a call, in the order that a graph numbers them."""
    values = by_name(signature.python, args, kwargs).values()
    return mutable_objects(values, repeats=not signature.has_aliases)


def checked_call(
    signature: Signature, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Like `call`, but a guard that fails raises GuardError."""
    if (modes := float_errors.active()) and not holds_device_arrays(args, kwargs):
        raise float_errors.refusal(modes)
    if array := distributed(args, kwargs):
        return array._call(signature, run, args, kwargs)
    if (result := call(signature, run, args, kwargs)) is NotImplemented:
        target_for(leaves := leaves_for(signature, args, kwargs), getattr(run, "target", "cpu"))
        bind(signature, realigned(leaves, signature.parameters))
        # The guards hold for exact integers, so the compiled ones have overflowed.
        raise OverflowError("a size that follows from these arguments does not fit in 64 bits")
    return result


def leaves_for(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return a value for each of a signature's parameters. Only the structure is checked."""
    structure, leaves = split(signature.python, args, kwargs, _depends_on_aliases(signature))
    for name, built, given in zip(
        structure.keys, signature.structure.items, structure.items, strict=True
    ):
        if built != given:
            raise _refusal(f"{name} to be {_describe(built)}, but it is {_describe(given)}")
    is_changed = mutates_arguments(signature)
    if is_changed and share_attributes(mutable_arguments(signature, args, kwargs)):
        raise _refusal("its objects not to share a `__dict__`")
    if (extended := share(leaves, signature.shared)) is None:
        raise _refusal("its arrays to overlap, as they did when it was built")
    return [*extended, *signature.captured]


def symbols_of(parameter: Parameter, value: Any) -> dict[str, Any]:
    """Return the symbols that an argument defines: its value, or its sizes and strides."""
    if not parameter.is_array:
        return {parameter.name: parameter.dtype.type(value)}
    return dict(zip(parameter.symbols, (*value.shape, *element_strides(value)), strict=True))


def bind(signature: Signature, leaves: Sequence[Any]) -> dict[str, Any]:
    """Return the value of every symbol of a signature, or raise GuardError if a guard fails."""
    symbols: dict[str, Any] = {}
    for parameter, value in zip(signature.parameters, leaves, strict=True):
        if need := _unmet(parameter, value):
            raise _refusal(f"{parameter.name} to be {need}")
        symbols |= symbols_of(parameter, value)
    for guard in signature.guards:
        if not evaluate(guard.condition, symbols):
            raise _refusal(guard.needs)
    for a, b in signature.disjoint_pairs():
        if np.may_share_memory(leaves[a], leaves[b]):
            names = (signature.parameters[position].name for position in (a, b))
            raise _refusal(f"{' and '.join(names)} not to overlap")
    return symbols


def _unmet(parameter: Parameter, value: Any) -> str | None:
    """Say what a parameter requires that a value lacks, or return None if it fits."""
    dtype, rank = parameter.dtype, len(parameter.sizes)
    given = type(value).__name__
    if parameter.kind is Kind.PYTHON:
        python = type(dtype.type(0).item())
        if type(value) is not python:
            return f"a Python {python.__name__}, but it is of type {given}"
        return "an integer of 64 bits" if python is int and not -(2**63) <= value < 2**63 else None
    if parameter.kind is Kind.NUMPY:
        fits = isinstance(value, np.generic) and value.dtype == dtype
        return None if fits else f"a NumPy {dtype} scalar, but it is of type {given}"
    if type(value) is not np.ndarray:
        return f"a NumPy array, but it is of type {given}"
    if (value.dtype, value.ndim) != (dtype, rank):
        return f"a {rank}-D {dtype} array, but it is a {value.ndim}-D {value.dtype} array"
    if not is_addressable(value):
        return "aligned"
    if parameter.kind is Kind.READ_ONLY:
        return "read-only" if value.flags.writeable else None
    if parameter.written and not value.flags.writeable:
        return "writeable, but it is read-only"
    return None


def _describe(structure: Structure) -> str:
    if isinstance(structure, Group) and structure.kind is Argument:
        return "an object that is also earlier among the arguments"
    if isinstance(structure, Group) and structure.kind is EncodedArray:
        kind, dtype = (item.value for item in structure.items[:2] if isinstance(item, Static))
        return f"of type {kind.__name__} and dtype {dtype}"
    if isinstance(structure, Group):
        return f"a {structure.kind.__name__} of ({', '.join(map(_describe, structure.items))})"
    return repr(structure) if isinstance(structure, Static) else "an array or a number"


def _refusal(need: str) -> GuardError:
    return GuardError(f"This graph needs {need}.", advice=_ADVICE)


def fixed_extents(leaves: Sequence[Any]) -> set[int]:
    """Return the extents that are worth specialising on.

    They are a short last axis of a long array, such as the 3 of N x 3, and the shape of a tiny
    matrix that is passed along with a large array.
    """
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
    has_bulk, found = any(array.size >= _BULK for array in arrays), set()
    for table in (array for array in arrays if array.ndim > 1):
        longest = _NARROW if table.size >= _BULK else SHORT_AXIS
        if table.shape[-1] <= longest and table.size >= _LONG_ARRAY:
            found.add(table.shape[-1])
        if has_bulk and max(table.shape) <= _NARROW:
            found.update(table.shape)
    return found

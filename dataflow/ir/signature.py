"""What a graph takes and gives back, and the guards that its arguments must meet."""

from __future__ import annotations

import builtins
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.ir.assembly import Read, assembler
from dataflow.ir.names import stem
from dataflow.ir.pytree import Argument, Group, Structure, parts_of
from dataflow.ir.routines import LIN_ALG_ERROR, routine_for
from dataflow.ir.term import Expr, cached
from dataflow.support.frozen import Frozen

if TYPE_CHECKING:
    from dataflow.ir.nodes import Check

# Calling a type is several times as fast as `item`.
_TO_PYTHON: dict[type, Any] = defaultdict(lambda: methodcaller("item"))
_TO_PYTHON |= {np.bool_: bool, np.int64: int, np.float64: float}


class Kind(StrEnum):
    """The Python type of a leaf of the arguments or the result."""

    ARRAY = "array"
    READ_ONLY = "read-only array"
    NUMPY = "NumPy scalar"
    PYTHON = "Python scalar"


class Parameter(Frozen):
    """One leaf of the arguments. An array binds a symbol to each extent and each stride."""

    name: str
    kind: Kind
    dtype: np.dtype[Any]
    sizes: tuple[str, ...] = ()
    strides: tuple[str, ...] = ()
    written: bool = False
    returned: bool = False  # a result may be a view of it
    has_gaps: bool = False  # other arrays may lie within it: see calling/long_lists.py

    @property
    def is_array(self) -> bool:
        return self.kind in (Kind.ARRAY, Kind.READ_ONLY)

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.sizes + self.strides if self.is_array else (self.name,)

    @property
    def spelling(self) -> dict[str, str]:
        """The Python expression for each size and stride symbol that the user did not name."""
        name, found = stem(self.name), {}
        for k, (size, stride) in enumerate(zip(self.sizes, self.strides, strict=True)):
            found[stride] = f"{name}.strides[{k}]/itemsize"
            if stem(size) == f"{name}_n{k}":
                found[size] = f"{name}.shape[{k}]"
        return found


class Guard(Frozen):
    """A condition on the parameters' symbols that each call must meet."""

    condition: Expr
    needs: str  # completes "the graph needs ..."


class Result(Frozen):
    """How the values of a Return, arrays first, become what the function returns."""

    structure: Structure
    leaves: tuple[tuple[Kind, int], ...] = ()  # the kind of each leaf, and which value it is

    @cached
    def reads(self) -> list[Read]:
        """Which value each leaf is, and how that becomes an object of its kind."""
        convert: dict[Kind, Any] = {Kind.READ_ONLY: _read_only, Kind.PYTHON: _TO_PYTHON}
        return [(position, convert.get(kind)) for kind, position in self.leaves]

    @cached
    def assemble(self) -> Callable[[Sequence[Any]], Any]:
        """The function that builds the Python result from the values of a Return."""
        return assembler(self.structure, self.reads)


def _read_only(array: Any) -> Any:
    if isinstance(array, np.ndarray) and array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class Signature:
    """The calling convention of a graph: its parameters, guards, results and callbacks.

    The parameters are the leaves of `structure`, then the parts of each group in `shared`, then the
    `captured` arrays.

    Arrays that overlap form a group in `shared`. The graph sees them as views of one more array,
    which spans them all, and takes that array and the offset of each member.
    """

    python: inspect.Signature
    structure: Group
    parameters: tuple[Parameter, ...]
    guards: tuple[Guard, ...] = ()
    results: tuple[Result, ...] = ()
    shared: tuple[tuple[int, ...], ...] = ()
    captured: tuple[np.ndarray[Any, Any], ...] = ()  # the global arrays that the function uses
    exceptions: Mapping[str, type[BaseException]] = field(default_factory=dict)  # not built in
    callbacks: Mapping[str, Callable[..., object]] = field(default_factory=dict)

    @cached
    def has_aliases(self) -> bool:
        """Whether it takes one list, dict or object in several places."""
        return any(parts_of(self.structure, Argument))

    @cached
    def objects(self) -> list[Group]:
        """The structure of each list, dict and object among the arguments, in pre-order."""
        groups = [part for part in parts_of(self.structure) if isinstance(part, Group)][1:]
        return [group for group in groups if not issubclass(group.kind, tuple)]

    @cached
    def routines(self) -> frozenset[str]:
        """The names of the routines that the callbacks implement."""
        return frozenset(routine_for(callback).name for callback in self.callbacks.values())

    def in_user_names(self, text: str) -> str:
        """Rewrite the size and stride symbols in a message: `a_n0` becomes `a.shape[0]`."""
        spelling = {k: v for parameter in self.parameters for k, v in parameter.spelling.items()}
        return re.sub(r"\w+(\.\d+)?", lambda name: spelling.get(name[0], name[0]), text)

    def disjoint_pairs(self) -> list[tuple[int, int]]:
        """List the pairs of array parameters that must not overlap, since one is written."""
        members = {position for group in self.shared for position in group}
        arrays = [k for k, p in enumerate(self.parameters) if p.is_array and k not in members]
        arrays = [k for k in arrays if not self.parameters[k].has_gaps]
        written = {k for k in arrays if self.parameters[k].written}
        return [(a, b) for a in arrays for b in arrays if a < b and written & {a, b}]

    def failure(self, check: Check, values: Sequence[int]) -> BaseException:
        """Build the exception that a failed check raises."""
        details = ", ".join(f"{k} {int(v)}" for k, v in zip(check.labels, values, strict=False))
        known: dict[str, Any] = {LIN_ALG_ERROR: np.linalg.LinAlgError, **self.exceptions}
        kind = known.get(check.error) or getattr(builtins, check.error)
        text = f"{check.message} ({details})" if details else check.message
        if kind.__module__.startswith("numpy._core"):  # a private class, whose text needs a ufunc
            kind = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        # Not by calling the class, whose __init__ may want other arguments.
        args = [text] if text else []
        error = kind(text) if kind is np.exceptions.AxisError else kind.__new__(kind, *args)
        if check.source:
            error.add_note(f"  {check.source}")
        return error


def with_last_parameter(python: inspect.Signature, like: str) -> tuple[inspect.Signature, str]:
    """Add a parameter with an unused name after all others but `**kwargs`, and return that name.

    It can be given by position only if the others allow that.
    """
    name = next(x for k in count() if (x := f"{like}{k or ''}") not in python.parameters)
    named = [x for x in python.parameters.values() if x.kind is not x.VAR_KEYWORD]
    rest = [x for x in python.parameters.values() if x.kind is x.VAR_KEYWORD]
    is_plain = all(x.kind <= x.POSITIONAL_OR_KEYWORD and x.default is x.empty for x in named)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if is_plain else inspect.Parameter.KEYWORD_ONLY
    return python.replace(parameters=[*named, inspect.Parameter(name, kind), *rest]), name

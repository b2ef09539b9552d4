"""A call of a routine, as the rules for its derivative see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.host_functions import arguments_of
from dataflow.ir.memory import Memlet
from dataflow.transformations.differentiation.activity import no_derivative, sources
from dataflow.transformations.differentiation.formulas import zero
from dataflow.transformations.differentiation.matrices import Array, Builder

Tangents = Sequence[Array | None]  # of each result, where None is zero
Transposed = tuple[Memlet, Array]  # an operand, and what is added to its cotangent
# By routine. A rule takes the `Call` and then the routine's own arguments, with memlets for arrays.
TangentRules = dict[str, Callable[..., Tangents]]
TransposeRules = dict[str, Callable[..., Transposed | None]]


class Call:
    """One call of a routine, as its rule sees it."""

    def __init__(
        self, node: n.HostCall, builder: Builder, shadow: Callable[[Memlet], Memlet | None]
    ) -> None:
        """`shadow` gives the tangent or the cotangent of an operand, or None if it is passive."""
        self.node, self.builder, self._shadow = node, builder, shadow
        self.results = [builder.array(memlet) for memlet in node.written]
        self.is_wanted = [shadow(memlet) is not None for memlet in node.written]

    @property
    def arguments(self) -> Any:
        return arguments_of(self.builder.callbacks[self.node.function], self.node)

    @property
    def name(self) -> str:
        callback = self.builder.callbacks[self.node.function]
        function = getattr(callback, "function", callback)
        return str(getattr(function, "__name__", "a callback")).strip("_")

    @property
    def cotangent(self) -> Array:
        """That of the first result, in the reverse mode."""
        return self.pair(self.node.written[0])[1]

    @property
    def has_active_number(self) -> bool:
        """Whether it is given an active value that is not an array."""
        named = (Memlet(name, x.dtype) for x in self.node.scalars for name in sources(x))
        return any(map(self.is_active, named))

    def pair(self, operand: Memlet) -> tuple[Array, Array]:
        """Return an operand and its tangent, which is zero if it is passive."""
        value, shadow = self.builder.array(operand), self._shadow(operand)
        return value, self.builder.array(shadow) if shadow else value.map(lambda x: zero(x.dtype))

    def is_active(self, operand: Memlet) -> bool:
        return self._shadow(operand) is not None

    def refuse(self, what: str, advice: str = "") -> Refused:
        return no_derivative(what, self.node.source, advice)

"""`df.grad`, `df.value_and_grad`, `df.vjp` and `df.jvp`: programs that compile to a derivative."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.calling import arguments, float_errors
from dataflow.calling.flattening import has_members, is_leaf
from dataflow.dispatch import Dispatcher
from dataflow.errors import Refused, Source, UnsupportedError
from dataflow.frontend.registry import Transformed, primitive
from dataflow.ir.pytree import flattened, from_members, members, unflatten
from dataflow.ir.signature import Kind, Parameter, with_last_parameter
from dataflow.settings import code_settings, compiling
from dataflow.support.frozen import Frozen

if TYPE_CHECKING:
    from dataflow.frontend.build_graph import BuiltGraph
    from dataflow.graph import Graph
    from dataflow.ir.sdfg import SDFG

Argnums = int | tuple[int, ...]
_CACHED = 128  # functions, for which `vjp` and `jvp` keep their compiled code


class Request(Frozen):
    """The options of `differentiate`."""

    mode: str
    argnums: Argnums
    has_aux: bool

    def positions(self, count: int) -> list[int]:
        numbers = (self.argnums,) if isinstance(self.argnums, int) else self.argnums
        return sorted({number % count for number in numbers if -count <= number < count})

    def apply(self, sdfg: SDFG, example: Any = None, definition: Source | None = None) -> SDFG:
        from dataflow.transformations.differentiation import differentiate, problem, pullbacks

        with _as_unsupported():
            posed = problem.Problem(sdfg, self.mode, self.argnums, self.has_aux, definition)
            if self.mode == "vjp":
                return pullbacks.with_pullback(posed, example or {})
            return differentiate.derivative(posed, self.mode, example or {})


@contextmanager
def _as_unsupported() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise UnsupportedError(refusal.cause, refusal.source, refusal.advice) from None


class Derivative(Transformed, Dispatcher):
    """A program whose graph is differentiated before it is optimised."""

    __slots__ = ()
    _may_pack_lists = False
    _transformation: Request

    def __init__(
        self, function: FunctionType, target: str | None, settings: dict[str, Any], request: Request
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._transformation = request
        super().__init__(target, {**settings, "disable": False})  # Python has no derivative

    def _python_signature(self) -> inspect.Signature:
        python = super()._python_signature()
        return (
            with_last_parameter(python, "tangents")[0]
            if self._transformation.mode == "jvp"
            else python
        )

    def _variant(self) -> object:
        has_own_signature = self._transformation.mode in ("jvp", "vjp")
        return None if has_own_signature else repr(self._transformation)

    def _build_graph(self, args: Any, kwargs: Any, specialise: bool, polls: bool) -> BuiltGraph:
        added = self._python_signature().parameters.keys() - super()._python_signature().parameters
        own = {name: value for name, value in kwargs.items() if name not in added}
        built = super()._build_graph(args, own, specialise, False)
        return built.but(
            sdfg=self._transformation.apply(built.sdfg, built.example, self._definition)
        )

    @property
    def _definition(self) -> Source | None:
        from dataflow.frontend.source.syntax import definition_of
        from dataflow.ir.pytree import is_library

        definition, file = definition_of(self.__wrapped__)
        return None if is_library(self.__wrapped__) else file.source(definition)

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The function's graph as written, after the step `differentiate`."""
        with _as_unsupported():
            return (
                super()
                .graph(*args, **kwargs)
                .apply("differentiate", **asdict(self._transformation))
            )

    def _accept_refusal(self, error: UnsupportedError, args: Any, kwargs: Any) -> bool:
        return False

    def _call_checking_floats(self, modes: str, args: Any, kwargs: Any) -> Any:
        raise float_errors.refusal(modes)

    def _call_on_ranks(self, array: Any, args: Any, kwargs: Any) -> Any:
        cause = "A derivative does not take distributed arrays."
        raise UnsupportedError(cause, self._definition, "Gather them first.")

    def _with_options(self, target: str | None, settings: dict[str, Any]) -> Derivative:
        """Return the same derivative for another target, or with further settings."""
        options = target or self._target, {**self._settings, **settings}
        return Derivative(self.__wrapped__, *options, self._transformation)

    def _decorator(self) -> Callable[[Any], Derivative]:
        options: dict[str, Any] = {"target": self._target, "settings": self._settings}
        return functools.partial(Derivative, **options, request=self._transformation)

    def __repr__(self) -> str:
        return f"<dataflow {self._transformation.mode} of {self.__wrapped__.__qualname__}>"


def _request(mode: str, argnums: Any, has_aux: Any) -> Request:
    is_many = isinstance(argnums, tuple | list | range)
    try:
        numbers = tuple(map(operator.index, argnums if is_many else [argnums]))
    except TypeError:
        raise TypeError(f"argnums must be an integer or a tuple of them, not {argnums!r}") from None
    return Request(mode, numbers if is_many else numbers[0], bool(has_aux))


def _derivative(function: Any, mode: str, argnums: Any, has_aux: bool) -> Derivative:
    """Make a derivative with the target and the settings of `function`, if that is a program."""
    if not callable(function):
        raise TypeError(f"df.{mode} takes a function, not a {type(function).__name__}")
    request = _request(mode, argnums, has_aux)
    program = getattr(function, "func", None) or getattr(function, "__func__", function)
    target, settings = (
        (program._target, program._settings) if isinstance(program, Dispatcher) else (None, {})
    )
    if isinstance(function, Dispatcher) and not isinstance(function, Derivative):
        function = function.__wrapped__
    plain = function if isinstance(function, FunctionType) else _calling(function)
    return Derivative(
        plain, target, {**settings, "recipe": None} if "recipe" in settings else settings, request
    )


@primitive(_derivative)
def _in_compiled_code(emitter: Any, function: Any, *options: Any) -> Any:
    from dataflow.frontend.core.values import statically
    from dataflow.frontend.python.derivatives import derivative_of

    return derivative_of(statically(_request, *options), function)


def _calling(function: Callable[..., Any]) -> Any:
    """Wrap a method, a partial, a derivative or any other callable in a plain function."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Derivative:
    """Return a program that gives the gradient of `f` with respect to the arguments at `argnums`.

    `f` returns a real scalar, or with `has_aux` a pair of that and anything else, which the program
    then returns after the gradient. A gradient has the structure of its argument. The program never
    writes to its arguments, even if `f` does.
    """
    return _derivative(f, "grad", argnums, has_aux)


def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Derivative:
    """Like `grad`, but the program returns the result of `f`, and then the gradient."""
    return _derivative(f, "value_and_grad", argnums, has_aux)


_remembered = functools.lru_cache(_CACHED)(_derivative)


def _of_all_arguments(f: Any, mode: str, count: int, has_aux: bool) -> Derivative:
    make = _remembered if isinstance(f, FunctionType | Dispatcher) else _derivative
    return make(f, mode, tuple(range(count)), has_aux)


def jvp(
    f: Callable[..., Any], args: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `f(*args)`, and its derivative along `tangents`, which has one for each argument."""
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("df.jvp takes the arguments and their tangents as two tuples")
    program = _of_all_arguments(f, "jvp", len(args), has_aux)
    _, name = with_last_parameter(Dispatcher._python_signature(program), "tangents")
    return program(*args, **{name: _like(tuple(args), tuple(tangents), "tangents")})


def vjp(f: Callable[..., Any], /, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*args)`, and a function from its cotangent to a tuple of the arguments' cotangents.

    That function holds what the reverse sweep needs, so it does not run `f` again.
    """
    program = _of_all_arguments(f, "vjp", len(args), has_aux)
    value, *aux, graph, residuals, reads_cotangent = program(*args)
    return value, Pullback(program, graph, residuals, value, reads_cotangent), *aux


@dataclass(repr=False)
class Pullback:
    """The reverse sweep of one call of `vjp`."""

    _program: Derivative
    _graph: SDFG
    _residuals: Any
    _value: Any
    _reads_cotangent: bool

    def __call__(self, cotangent: Any, /) -> Any:
        from dataflow.calling.executable import Executable, device_settings, optimized

        signature, cotangent = self._graph.signature, _like(self._value, cotangent, "cotangent")
        blanks = [np.zeros((0,) * len(x.sizes), x.dtype) for x in signature.parameters]
        leaves = flattened(cotangent, is_leaf, objects=True)[1] if self._reads_cotangent else blanks
        typed = list(map(_of_kind, signature.parameters, leaves))
        given = unflatten(signature.structure.items[0], typed), self._residuals
        leaves = arguments.leaves_for(signature, given, {})
        target = arguments.target_for(leaves, self._program._target)
        with compiling({**self._program._settings, **device_settings(target, leaves)}):
            compiled, key = self._graph.derived(_executables), (target, code_settings())
            if key not in compiled:
                compiled[key] = Executable(optimized(self._graph, target), target, leaves)
        return compiled[key](*given)


def _of_kind(parameter: Parameter, leaf: Any) -> Any:
    """Make a number Python's or NumPy's, as a parameter wants: a function may return either."""
    if parameter.is_array:
        return leaf
    number = parameter.dtype.type(leaf)
    return number.item() if parameter.kind is Kind.PYTHON else number


def _executables(graph: SDFG) -> dict[object, Any]:
    return {}


def _like(primal: Any, given: Any, path: str) -> Any:
    """Convert a tangent or a cotangent to the types of its primal, or raise if it does not fit.

    What is not a float or a complex number has none, and gets None.
    """
    if has_members(primal):
        keys, items = members(primal)
        found = dict(zip(*members(given), strict=True)) if has_members(given) else {}
        if (
            isinstance(primal, tuple | list)
            and isinstance(given, tuple | list)
            and len(given) == len(keys)
        ):
            found = dict(zip(keys, given, strict=True))
        if not has_members(given) or found.keys() != set(keys):
            raise TypeError(f"{path} must be a {type(primal).__name__} with the items {list(keys)}")
        parts = (
            _like(x, found[key], f"{path}[{key!r}]") for key, x in zip(keys, items, strict=True)
        )
        return from_members(type(primal), keys, list(parts))
    if not isinstance(primal, float | complex | np.generic | np.ndarray):
        return (
            given if hasattr(primal, "dtype") else None
        )  # an array on a device is passed as it is
    if (dtype := np.result_type(primal)).kind not in "fc":
        return None
    array = np.asarray(given)
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{path} must hold numbers that convert to {dtype}, not {array.dtype}")
    if array.shape != np.shape(primal):
        raise ValueError(f"{path} must have the shape {np.shape(primal)}, not {array.shape}")
    return (
        np.array(array, dtype, order="C") if isinstance(primal, np.ndarray) else type(primal)(array)
    )

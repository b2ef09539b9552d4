"""Validates the objects of a file, beyond the types of their fields.

The compiler's own graphs satisfy these rules by construction, so the verifier does not check them.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dataflow.calling import arguments
from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.collectives import Step
from dataflow.ir.expr import BOOL, Const, Op
from dataflow.ir.host_functions import HostFunction
from dataflow.ir.index import INT64, Call, Index
from dataflow.ir.memory import Combiner, Memlet, is_position
from dataflow.ir.operators import IDENTITIES, OPERATORS
from dataflow.ir.pytree import Group, Static, is_plain_class, leaf_positions
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Kind, Parameter, Result, Signature
from dataflow.ir.target import known_target
from dataflow.ir.term import Term
from dataflow.ir.verify import verify
from dataflow.serialize import allowlist
from dataflow.serialize.external_refs import Defined, Given, Known, is_unbound
from dataflow.serialize.schema import Stage
from dataflow.settings import parse_settings
from dataflow.transformations.framework.registry import REGISTRY
from dataflow.transformations.recipes import format as recipes

# No command, flag, path or device is among these. A recipe is held as text, not as a path.
SETTINGS = ("math", "threads", "int64_atomics", "use_recipes", "recipe", *recipes.ATTRS)
LONGEST_NAME = 200
_LARGEST = 2**16  # a count of threads, a column, a number in the settings


def check(value: Any) -> None:
    """Validate one decoded object. Raises ValueError, or an error of the verifier's."""
    for name in _names(value):
        is_safe = len(name) <= LONGEST_NAME and f"_{name}".replace(".", "_").isidentifier()
        _require(name and is_safe, f"{name!r:.60} is not a name: use letters, digits and _")
    match value:
        case Source(_, _, _, columns):
            _require(all(abs(column) <= _LARGEST for column in columns), "a column is too large")
        case Index():
            _require(all(w.bit_length() < 1024 for w in value.terms.values()), "a number is huge")
        case Const(bits, dtype):
            _require(dtype != INT64, "an int64 constant must be an Index")
            _require(len(bits) == dtype.itemsize, f"the bits are not those of a {dtype}")
        case Op(operator, args, dtype):
            _require(operator in OPERATORS, f"{operator!r:.60} is not an operator")
            _require(len(args) == OPERATORS[operator].arity, f"{operator} has another arity")
            _require(
                operator != "bitcast" or args[0].dtype.itemsize == dtype.itemsize, "bits differ"
            )
        case Memlet():
            _require(value.component in (None, 0, 1), "a component is 0 or 1")
        case Combiner(name, expression, identity):
            _require(name in {*OPERATORS, "custom", "last"}, f"{name!r:.60} is not a combiner")
            if name in IDENTITIES:  # code is generated from the name alone
                meant = Combiner.of(name, expression.dtype).expression
                _require(expression == meant, f"the expression is not that of {name}")
            _require(not identity or not identity.names, "an identity is a constant")
        case n.Axis():
            _require(0 < abs(value.step) <= 2**63, "a step is not 0, and fits in 64 bits")
        case n.Map():
            _require(0 <= value.threads <= _LARGEST, "the number of threads is out of range")
            _require(
                value.lanes in (0, *n.LANES), "the number of lanes is no power of two in range"
            )
        case n.Nested(_, _, options) if options:
            _check_kernel_options(dict(options))
        case Parameter():
            rank = len(value.sizes) if value.is_array else 0
            _require(len(value.sizes) == len(value.strides) == rank, "it has the wrong symbols")
        case Guard(condition):
            _require(condition.dtype == BOOL, "the condition is not a boolean")
        case Group():
            _check_pytree_node(value)
        case Result(structure, leaves):
            _require(
                all(0 <= k < len(leaves) for k in leaf_positions(structure)), "a leaf is missing"
            )
        case Signature():
            _check_signature(value)
        case Stage():
            _check_stage(value)


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(rule)


def _names(value: Any) -> Iterator[str]:
    """Yield the names in an object, which may end up in generated code."""
    match value:
        case Index():
            own = (factor for factor in value.factors if not isinstance(factor, Call))
            yield from (x for x in own if not (is_position(x) and x[1:].isdecimal()))
        case Term():
            for held in (getattr(value, field) for field in value.name_fields):
                yield from [held] if isinstance(held, str) else held
        case Parameter():
            yield from (value.name, *value.symbols)
        case Signature():
            yield from value.callbacks
        case SDFG() | Known() | Given() | Defined():
            yield value.name
        case Stage(step=step, options=options):
            yield from (step, *options) if step else options


def _check_kernel_options(options: dict[str, Any]) -> None:
    """Check a nested graph's options as a recipe, since they become settings and compiler flags."""
    _require(options.keys() - {"flags"} == {"attrs", "disable"}, "the options are not a recipe's")
    lists = (*options.values(), *(options["attrs"] if type(options["attrs"]) is tuple else ()))
    _require(all(type(each) is tuple for each in lists), "the options are not lists")
    data = {"attrs": dict(options["attrs"]), "disable": list(options["disable"])}
    data["gpu"] = {"flags": list(options.get("flags", ()))}
    recipes.parse(recipes.Field(data, "its options"), "", False)


def _check_pytree_node(group: Group) -> None:
    kind = group.kind
    _require(len(group.keys) == len(group.items), "it needs one key for each item")
    _require(isinstance(kind, type), "its kind is no class")
    is_record = hasattr(kind, "_make") or is_plain_class(kind) or is_unbound(kind)
    _require(is_record or kind in (tuple, list, dict), "its kind is no group")
    if kind is allowlist.OWN["dataflow.Applied"]:
        function, _ = group.items
        _require(
            isinstance(function, Static) and allowlist.name_of(function.value), "it calls a value"
        )


def _check_signature(signature: Signature) -> None:
    """Check that the parameters match the argument structure, overlaps and captured arrays."""
    parameters, structure = signature.parameters, signature.structure
    is_call = structure.kind is dict and all(type(key) is str for key in structure.keys)
    is_call = is_call and structure.keys == tuple(signature.python.parameters)
    _require(is_call, "the structure does not have one item for each of Python's parameters")
    leaves = leaf_positions(structure)
    _require(leaves == list(range(len(leaves))), "the leaves are out of order")
    given = len(leaves) + sum(1 + len(group) for group in signature.shared)
    _require(len(parameters) == given + len(signature.captured), "the parameters do not add up")
    names = [name for p in parameters for name in (p.name, *p.sizes, *p.strides)]
    _require(len(set(names)) == len(names), "two parameters have one name")
    for group in signature.shared:
        are_arrays = all(0 <= k < len(leaves) and parameters[k].is_array for k in group)
        _require(group and are_arrays, "only arrays among the arguments can overlap")
    for parameter, array in zip(parameters[given:], signature.captured, strict=True):
        fits = (parameter.dtype, len(parameter.sizes)) == (array.dtype, array.ndim)
        _require(parameter.is_array and fits, f"the array held for {parameter.name} does not fit")


def _check_stage(stage: Stage) -> None:
    """Check the settings, options and graph of a stage."""
    _check_settings(stage.settings)
    _check_settings(stage.given_settings)
    if stage.step == "optimize":
        known_target(stage.options.get("target", ""))
    if stage.step in recipes.PIPELINES:
        known_options = {*recipes.PIPELINES[stage.step], *stage.given_settings}
        _require(known_options.issuperset(stage.options), f"{stage.step} has no such options")
    _check_interface(stage.sdfg)
    verify(stage.sdfg)
    ids = [node.id for node in stage.sdfg.walk()]
    _require(len(set(ids)) == len(ids) and min(ids, default=1) > 0, "each node needs its own id")
    for node in stage.sdfg.walk():
        _check_references(node, stage.sdfg)


def _check_settings(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        _require(name in SETTINGS, f"a file cannot hold the setting {name!r:.60}")
        if name == "recipe":
            _require(isinstance(value, str | None), "a recipe is held as text")
        else:
            _require(isinstance(value, str | int), f"{name} is a string, an integer or a boolean")
            (parsed,) = parse_settings({name: value}).values()
            _require(isinstance(parsed, str) or parsed <= _LARGEST, f"{name} is too large")


def _check_interface(sdfg: SDFG) -> None:
    """Check that a graph's arguments match its signature, and verify its sizes and guards."""
    signature = sdfg.signature
    arrays = {p.name: p for p in signature.parameters if p.is_array}
    held = dict(zip(reversed(arrays), reversed(signature.captured), strict=False))
    for container in sdfg.arguments:
        parameter, name = arrays.pop(container.name, None), container.name
        kind = parameter and (parameter.dtype, len(parameter.sizes), len(parameter.sizes))
        own = container.dtype, len(container.shape), len(container.strides)
        _require(kind == own, f"the argument {name} is not among the parameters")
        if name in held:
            layout = held[name].shape, arguments.element_strides(held[name])
            _require((container.shape, container.strides) == layout, f"{name} has another layout")
    # The verifier sees nodes alone, so these expressions are shown to it in nodes.
    sizes = [n.Return((), (*c.shape, *c.strides)) for c in sdfg.arguments]
    guards = [n.Return((), (guard.condition,)) for guard in signature.guards]
    verify(SDFG(sdfg.name, signature, (), (*sizes, *guards)))


def _check_references(node: n.Node, sdfg: SDFG) -> None:
    """Check what a node refers to outside itself, where the verifier does not."""
    signature = sdfg.signature
    match node:
        case n.Check(_, error):
            is_known = error in signature.exceptions or allowlist.is_exception(
                vars(builtins).get(error)
            )
            _require(is_known, f"{error!r:.60} is not a class of exceptions")
        case n.Return(arrays, scalars, form):
            _require(0 <= form < len(signature.results), f"there is no result of form {form}")
            _check_leaves(signature.results[form], [True] * len(arrays) + [False] * len(scalars))
        case n.HostCall(function, arrays, scalars, written):
            if isinstance(callback := signature.callbacks[function], HostFunction):
                _require(0 <= callback.result_count <= len(written), f"{function} lacks an output")
                given = [True] * len(arrays) + [False] * len(scalars) + [True] * len(written)
                _check_leaves(callback.arguments, given)
            elif isinstance(callback, Step):
                counts = len(arrays), len(scalars), len(written)
                _require(callback.takes(*counts), f"{function} takes other operands")
        case n.Move(array):
            _require(array in sdfg.containers, f"{array} is not declared")


def _check_leaves(result: Result, are_arrays: Sequence[bool]) -> None:
    """Check that each leaf of a result refers to an operand of the right kind."""
    for kind, position in result.leaves:
        is_array = kind in (Kind.ARRAY, Kind.READ_ONLY)
        fits = 0 <= position < len(are_arrays) and are_arrays[position] == is_array
        _require(fits, f"value {position} of a result or a call is no {kind}")


def check_step(before: Stage | None, stage: Stage) -> None:
    """Check that a step could have been applied to the graph before it."""
    _require(bool(before) == bool(stage.step), "each graph but the first needs a step")
    nodes = {node.id: node for node in before.sdfg.walk()} if before and stage.at else {}
    _require(nodes.keys() >= set(stage.at), "the step is at a node that the graph before it lacks")
    if stage.step in REGISTRY or stage.step in ("", *recipes.PIPELINES):
        kinds = REGISTRY[stage.step].kinds if stage.step in REGISTRY else ()
        fitting = sum(map(isinstance, map(nodes.get, stage.at), kinds))
        _require(len(kinds) == len(stage.at) == fitting, f"{stage.step} takes other nodes")

"""How generated code numbers the results and the operands that it hands to Python.

`call.h` has the C side of these conventions.
"""

from dataflow.ir import nodes as n
from dataflow.ir.pytree import Group, Leaf, Static
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Result
from dataflow.ir.term import Expr

# Forms of result that the entry point builds without calling Python.
NOTHING, ONE_VALUE, TUPLE = -1, -2, -3
KIND_NAMES = {
    Kind.ARRAY: "DF_ARRAY",
    Kind.READ_ONLY: "DF_READ_ONLY",
    Kind.NUMPY: "DF_NUMPY_SCALAR",
    Kind.PYTHON: "DF_PYTHON_SCALAR",
}


def host_calls(sdfg: SDFG) -> list[n.HostCall]:
    """List the calls to Python. Generated code names each by its position here."""
    return [node for node in sdfg.walk() if isinstance(node, n.HostCall)]


def operands_of(call: n.HostCall) -> list[tuple[Kind, Expr]]:
    """List what a call passes to Python, in order."""
    groups = (Kind.ARRAY, call.arrays), (Kind.NUMPY, call.scalars), (Kind.ARRAY, call.written)
    return [(kind, value) for kind, values in groups for value in values]


def plain_form(result: Result) -> int | None:
    """Return the form of a result, if the entry point can build it without calling Python."""
    structure = result.structure
    if isinstance(structure, Static):
        return NOTHING if structure.value is None else None
    if isinstance(structure, Leaf):
        return ONE_VALUE
    is_flat = structure == Group(tuple, structure.keys, tuple(map(Leaf, range(len(result.leaves)))))
    is_distinct = len({position for _, position in result.leaves}) == len(result.leaves)
    return TUPLE if is_flat and is_distinct else None

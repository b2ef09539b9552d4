"""Random integer formulas, which Python and `Index` can both work out, and a search for a fault."""

import operator
import os

from dataflow.ir import index
from dataflow.ir.index import Index

ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
IN_PYTHON = ARITHMETIC | {"min": min, "max": max, "when": lambda test, a, b: a if test >= 0 else b}
AS_INDEX = ARITHMETIC | {"min": index.minimum, "max": index.maximum, "when": index.when}


def formula(rng, names, depth):
    """A name, an integer, or a tuple of a function and its operands."""
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names) if names and rng.random() < 0.65 else rng.randint(-3, 5)
    function = rng.choice([*IN_PYTHON, "+", "-"])
    operands = [formula(rng, names, depth - 1) for _ in range(3 if function == "when" else 2)]
    if function in ("*", "//", "%") and rng.random() < 0.6:
        operands[1] = rng.choice([2, 2, 3, 4, -1, -2])
    return function, *operands


def in_python(tree, values):
    """Its value, or None if it divides by zero, which leaves an index open."""
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    operands = [in_python(operand, values) for operand in tree[1:]]
    if None in operands or (tree[0] in ("//", "%") and operands[1] == 0):
        return None
    return IN_PYTHON[tree[0]](*operands)


def as_index(tree):
    if not isinstance(tree, tuple):
        return Index.of(tree)
    return AS_INDEX[tree[0]](*map(as_index, tree[1:]))


def seeds(count):
    """The range in TEST_SEEDS, else so many, and ten times as many in the full tests."""
    if asked := os.environ.get("TEST_SEEDS"):
        return range(*map(int, asked.split(":")))
    return range(count * (10 if os.environ.get("TEST_FULL") else 1))

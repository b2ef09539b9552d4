"""Functions that depend on the number in CHANGE, each by one route, and never by its name.

As a script it calls them all, and prints each one's name, whether the frontend ran for it, and its
result beside Python's.
"""

import collections
import dataclasses
import enum
import functools
import json
import math
import os
import types

import numpy as np

import dataflow as df
from dataflow.frontend import build_graph

K = int(os.environ.get("CHANGE", 0))


def module(name, **members):
    vars(made := types.ModuleType(name)).update(members)
    return made


def closure(k):
    return lambda a: a + k


def decorated(function, k=K):
    @functools.wraps(function)
    def wrapper(a):
        return function(a) + k

    return wrapper


def marked(a):
    return a + marked.by


def by_default(a, k=K):
    return a + k


def by_keyword(a, *, k=(K,)):
    return a + k[0]


def even(n):
    return odd(n - 1) if n > 0 else 0


def odd(n, k=K):
    return even(n - 1) + k


class Base:
    by = K

    @property
    def more(self):
        return self.by + 1


@dataclasses.dataclass
class Box:
    by: int = K


class Derived(Base):
    pass


marked.by = math.changed = K
Point = collections.namedtuple("Point", "x y", defaults=[K])
Level = enum.IntEnum("Level", {"LOW": K})
OBJECT, SPACE = Derived(), types.SimpleNamespace(by=K)
PACKAGE = module("package", inner=module("package.inner", by=K, add=closure(K)))
ONE, ZERO, SCALAR = (1, 1.0)[K], (0.0, -0.0)[K], (np.int8, np.uint8)[K](100)
DTYPE, CAST, UFUNC = np.dtype("fd"[K]), (np.int8, np.int16)[K], (np.add, np.subtract)[K]
METHOD, MODULE = (np.add.reduce, np.maximum.reduce)[K], (np, math)[K]
NESTED, ORDERED = {"k": [(closure(K),)]}, dict.fromkeys([K + 1, 2 - K])
CUT, SPAN, MEMBERS = slice(K, None), range(K, 3), {K, 5}
PARTIAL, PROGRAM = functools.partial(by_default, k=K + 2), df.program(closure(K))
WRAPPED = decorated(closure(7))
VALUES, SIZED = np.arange(9.0) + K, np.ones(9 + K)
COUNT, TURNED = np.array(3 + K), np.arange(81.0).reshape(9, 9).transpose(K, 1 - K)
FIRST = np.zeros(9)
SECOND = (FIRST, np.zeros(9))[K]
if K:
    abs = np.square


def aliased(a):
    FIRST[:], SECOND[:] = a, 2 * a
    return FIRST.sum()


def imported(a):
    from math import changed

    return a + changed


# These start from the disk without the frontend, until something changes.
DESCRIBED = {
    "closure": closure(K),
    "default": by_default,
    "keyword of a helper": lambda a: by_keyword(a),
    "mutual recursion": lambda a: even(len(a)),
    "decorator": lambda a: WRAPPED(a),
    "program": lambda a: PROGRAM(a),
    "partial": lambda a: PARTIAL(a),
    "module in a module": lambda a: PACKAGE.inner.add(a) * PACKAGE.inner.by,
    "which module": lambda a: a * (MODULE is np),
    "library's attribute": lambda a: a + math.changed,
    "hidden builtin": lambda a: abs(a),
    "1 or 1.0": lambda a: a.astype(int) * ONE,
    "signed zero": lambda a: np.copysign(a, ZERO),
    "scalar's type": lambda a: a.astype(np.int8) + SCALAR,
    "dtype": lambda a: a.astype(DTYPE),
    "type": lambda a: a.astype(CAST),
    "ufunc": lambda a: UFUNC(a, 1),
    "ufunc's method": lambda a: METHOD(a),
    "function in a table": lambda a: NESTED["k"][0][0](a),
    "order of a dict": lambda a: [a[k] for k in ORDERED],
    "slice": lambda a: a[CUT].sum(),
    "range": lambda a: sum(a[k] for k in SPAN),
    "set": lambda a: a * (0 in MEMBERS),
    "array's elements": lambda a: a + VALUES,
    "array's size": lambda a: a + len(SIZED),
    "array's strides": lambda a: a + TURNED[0],
    "array as a count": lambda a: a[:COUNT].sum(),
    "which array": aliased,
    "class attribute": lambda a: a + Derived.by,
    "named tuple": lambda a: a + Point(1).y,
    "dataclass": lambda a: a + Box().by,
    "enum": lambda a: a + Level.LOW.value,
}
OPAQUE = {
    "function's attribute": marked,
    "property": lambda a: a + OBJECT.more,
    "namespace": lambda a: a + SPACE.by,
    "import": imported,
}

if __name__ == "__main__":
    trace, traced = build_graph.build_graph, set()
    build_graph.build_graph = lambda function, *rest, **options: (
        traced.add(function),
        trace(function, *rest, **options),
    )[1]
    for name, function in (DESCRIBED | OPAQUE).items():
        results = [np.asarray(f(np.arange(9.0) - 2)) for f in (df.program(function), function)]
        ours, theirs = (f"{x.dtype} {x.tolist()}" for x in results)
        row = {"name": name, "traced": function in traced, "opaque": name in OPAQUE}
        print(json.dumps(row | {"ours": ours, "python's": theirs}))

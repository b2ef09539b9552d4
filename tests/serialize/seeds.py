"""Small files that between them hold every type of object, and every field of a recipe."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np

import dataflow as df
from dataflow.ir.target import Target
from dataflow.transformations.pipelines.legalize import scheduled
from tests.serialize import versions

TABLE = np.arange(3, dtype=np.float32)
CONSTANTS = (b"x", 1j, np.float16(1), np.dtype("f4"), range(3), slice(1), frozenset([1]))


@dataclasses.dataclass
class Pair:
    first: object
    second: object


class Negative(ValueError):
    pass


@df.callback(returns=float)
def noted(x, label):
    return x


CALLBACKS = {"noted": noted, "note": versions.note}


def worded(a, k, mode="plain"):
    if k < 0:
        raise Negative("below zero")
    print("at", k)
    return {"key": noted(a[k], label="text"), "mode": mode, "pair": Pair(TABLE[k], "word")}


def swapping(u, v):
    while u[0] > 0:
        u, v = v, u


def defaults(x, scale=0.5, *, listed=[1], keyed={"k": None}):  # noqa: B006
    return x * scale, CONSTANTS


def drawing(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        rng.random()


def doubled(a):
    a *= 2


def calling(a):
    print(a)


def by_hand():
    builder, n = df.Builder("by_hand"), df.symbol("N")
    a, b = (builder.argument(name, df.float32[n, n]) for name in "ab")
    builder.fill(t := builder.temporary("t", df.float32[n, n]), 0)
    builder.library("matmul", t, a, b)
    builder.copy(builder.view("v", a.T), t)
    with builder.map("grid", i=n) as i:
        builder.barrier()
        builder.write(b[0, 0], a[i // 2, i], wcr=lambda old, new: old + new, identity=0)
    return builder.graph().lower()


def steepest(a):
    return (a[1:] - a[:-1]).max(), a * 2


def graph_of(function, *args):
    return df.program(function).graph(*args)


def graphs():
    x, recipe = np.ones(8), {"schedule": ["i//4", "i%4"], "gpu": {"flags": ["-funroll-loops"]}}
    return {
        "worded": graph_of(worded, x, 1),
        "swapping": graph_of(swapping, x, x + 1),
        "defaults": graph_of(defaults, 1.0),
        "drawing": graph_of(drawing, 2),
        "guided": graph_of(doubled, x).optimize(recipe=recipe, math="strict"),
        "stepped": graph_of(doubled, x).simplify().apply("tile", sizes=(4,)),
        "moving": df.Graph(scheduled(graph_of(calling, x).sdfg, Target.of("cuda"))),
        "by hand": by_hand(),
        "distributed": graph_of(steepest, x).apply("distribute"),
    }


def saved_graphs(folder):
    """The text of each, by name."""
    texts = {}
    for name, graph in graphs().items():
        graph.save(path := Path(folder) / "seed.json")
        texts[name] = path.read_text()
    return texts


def recipes():
    wishes = {
        "operator": "row_sums",
        "pattern": [{"map": [64], "body": [{"reduce": ["*"]}]}],
        "soft": [{"axis": "i", "at": 0, "split": [16, 4]}, {"axis": "j"}],
    }
    steps = [
        {"apply": "simplify", "options": {"skip": ["inline_symbols"]}},
        {"apply": "tile", "at": ["i"], "options": {"sizes": [8]}},
        {"apply": "peel", "at": ["i"], "options": {"count": 2, "last": True}},
        {"apply": "optimize", "options": {"target": "cuda", "shared_vector_align": 4}},
    ]
    jam = {"apply": "unroll_and_jam", "at": ["i"], "options": {"factor": 2}}
    return {
        "schedule": (versions.HERE.parent / "transformations/recipes/sample.json").read_text(),
        "wishes": json.dumps(wishes),
        "tie": json.dumps({"operator": "row_sums", "soft": [{"axis": "j", "tie": "i"}]}),
        "jam": json.dumps({"operator": "row_sums", "steps": [{"apply": "lower"}, jam]}),
        "steps": json.dumps({"operator": "doubled", "steps": steps}),
    }


def axpy(x, y):
    return 2 * x + y


def row_sums(a):
    return a.sum(axis=1)


@functools.cache
def program_for(operator):
    x = np.ones(2048)
    if operator == "row_sums":
        return graph_of(row_sums, x.reshape(64, -1))
    return graph_of(axpy, x, x + 1) if operator == "axpy" else graph_of(doubled, x)


def places(value, path=()):
    """The path to each value inside a JSON value, with that value."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield (*path, key), value[key]
        if isinstance(value[key], dict | list):
            yield from places(value[key], (*path, key))


def holder_of(document, path):
    for key in path[:-1]:
        document = document[key]
    return document

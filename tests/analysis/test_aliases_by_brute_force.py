"""All memory that two containers share on some path through a graph is known to `aliases`."""

import dataclasses
import itertools
import random

import numpy as np
import pytest

import dataflow as df
from dataflow.analysis import aliases as module
from dataflow.analysis.aliases import may_be_unbound, memory_of
from dataflow.interpreter import Interpreter
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import TRUE
from dataflow.ir.index import ONE
from dataflow.ir.memory import Container, Storage
from tests.ir.random_indices import seeds

FLOAT = np.dtype(float)
PATHS = 25  # through each graph


class Generator:
    """Makes graphs of nothing but declarations, bindings and control flow."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()

    def graph(self):
        arrays, handles = [self.array(), self.array()], [self.handle(), self.handle()]
        body = [*map(n.Allocate, arrays + handles), *self.region(arrays, handles, [], 3)]
        return dataclasses.replace(df.Builder().graph().sdfg, body=tuple(body))

    def array(self):
        return Container.dense(f"a{next(self.numbers)}", FLOAT, (ONE,))

    def handle(self):
        return Container(f"h{next(self.numbers)}", FLOAT, storage=Storage.HANDLE)

    def region(self, arrays, handles, labels, depth):
        choose, arrays, handles, nodes = self.rng.choice, list(arrays), list(handles), []

        def inner(*own):
            return self.region(arrays, handles, [*labels, *own], depth - 1)

        kinds = ["allocate", "handle", "view", *["bind", "attach"] * 4, *["exit"] * bool(labels)]
        kinds += ["branch", "loop", "while", "nested"] * bool(depth)
        for _ in range(self.rng.randint(2, 7)):
            array, name = self.array(), f"n{next(self.numbers)}"
            match choose(kinds):
                case "allocate":
                    nodes.append(n.Allocate(array))
                case "view":
                    nodes.append(n.View(array, choose(arrays).whole))
                case "attach":
                    nodes.append(n.Attach(array, choose(handles).whole))
                case "handle":
                    handles.append(self.handle())
                    nodes.append(n.Allocate(handles[-1]))
                case "bind":
                    nodes.append(n.Bind(choose(handles).whole, choose(arrays).whole))
                case "exit":
                    nodes.append(n.Branch(TRUE, (n.Exit(choose(labels)),)))
                case "branch":
                    nodes.append(n.Branch(TRUE, inner(), inner()))
                case "loop":
                    nodes.append(n.Loop((n.Axis.over(name, 1),), inner()))
                case "while":
                    leave = n.Branch(TRUE, (n.Exit(name),))
                    nodes.append(n.Nested(name, (n.While((leave, *inner(name))),)))
                case "nested":
                    nodes.append(n.Nested(name, inner(name)))
            if getattr(nodes[-1], "container", None) is array:
                arrays.append(array)
        return tuple(nodes)


class RandomPath(Interpreter):
    """Decides each branch and each loop's length by lot, and notes the memory of what it sees."""

    def __init__(self, sdfg, rng):
        super().__init__(sdfg, [])
        self.rng, self.visible, self.shared, self.unbound = rng, [], set(), set()

    def value(self, expr):
        return self.rng.random() < 0.5

    def iterations(self, axes, backwards):
        return range(self.rng.randint(0, 4))

    def region(self, region):
        outer = len(self.visible)
        label = super().region(region)
        del self.visible[outer:]
        return label

    def memory_node(self, node):
        super().memory_node(node)
        if isinstance(node, n.Declare) and (new := node.container).storage is not Storage.HANDLE:
            buffer = self.pointer(new.whole).buffer
            if buffer.size:
                others = (old for old in self.visible if self.pointer(old.whole).buffer is buffer)
                self.shared.update((new.name, old.name) for old in others)
            else:  # that of a handle which was never bound
                self.unbound.add(new.name)
            self.visible.append(new)


def check(seed):
    """Give the number of pairs that shared memory."""
    sdfg = Generator(seed).graph()
    path = RandomPath(sdfg, random.Random(seed))
    for _ in range(PATHS):
        path.run()
    for pair in path.shared:
        for one, other in itertools.permutations(pair):
            base = sdfg.resolve(sdfg.containers[other].whole).container
            assert base in memory_of(sdfg, frozenset([one])), f"seed {seed}: {pair} in\n{sdfg}"
    for name in path.unbound:
        assert may_be_unbound(sdfg, name), f"seed {seed}: {name} in\n{sdfg}"
    return len(path.shared)


def test_no_sharing_is_missed():
    chosen = seeds(80)
    assert sum(map(check, chosen)) > len(chosen)


def without_exits(sdfg):
    return rewritten(sdfg, lambda node: [] if isinstance(node, n.Exit) else None)


def with_one_turn_of_each_loop(sdfg):
    def once(node):
        return [n.Nested("once", rewrite(node.body, once))] if isinstance(node, n.Loop) else None

    return rewritten(sdfg, once)


def rewritten(sdfg, change):
    return dataclasses.replace(sdfg, body=rewrite(sdfg.body, change))


@pytest.mark.parametrize("misread", [without_exits, with_one_turn_of_each_loop])
def test_it_finds_an_analysis_that_overlooks_a_path(misread, monkeypatch):
    sound = module._sharing
    monkeypatch.setattr(module, "_sharing", lambda sdfg: sound(misread(sdfg)))
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(200):
            check(seed)

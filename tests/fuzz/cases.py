"""One case: a program and some steps. How it is checked, replayed and shrunk."""

import functools
import importlib.util
import itertools
import random
import tempfile
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from tests import support
from tests.emulator import cupy as emulator
from tests.fuzz import graphs, programs
from tests.fuzz.steps import stepped

# What a random program may raise on its data. Anything else is a fault of the generator.
RAISED = (UnboundLocalError, ArithmeticError, LookupError, ValueError, TypeError, AssertionError)


@dataclass(frozen=True)
class Case:
    """A program as statements, or a built graph as seeds, with what is to be done to it."""

    seed: int
    is_built: bool
    parts: tuple
    results: tuple = ()
    steps: tuple = ()  # each is a name, a number that picks the place, and options
    target: str | None = None

    @staticmethod
    def of(seed):
        rng = random.Random(f"case {seed}")
        if rng.random() < 0.15:
            return Case(seed, True, tuple(rng.getrandbits(32) for _ in range(rng.randint(1, 5))))
        statements, results = programs.Generator(rng, Case(seed, False, ()).arguments()).program()
        if seed % 7 == 6:
            statements = programs.with_assertion(rng, statements)
        return Case(seed, False, tuple(statements), tuple(results))

    def arguments(self):
        return (graphs if self.is_built else programs).arguments(random.Random(self.seed))

    def function(self):
        return function_from(programs.source(self.parts, self.results))

    def start(self):
        """The graph, and what says whether another is right."""
        given = self.arguments()
        if self.is_built:
            graph = graphs.build(map(random.Random, self.parts))
            return graph, Oracle(graph.run, given)
        function = self.function()
        sdfg = build_graph(function, given, {}, self.seed % 3 == 0).sdfg
        return df.Graph(sdfg), Oracle(function, given)

    def __str__(self):
        text = self.start()[0] if self.is_built else programs.source(self.parts, self.results)
        given = [
            getattr(a, "shape", 0) and (a.shape, a.strides, str(a.dtype)) or a
            for a in self.arguments()
        ]
        return f"seed {self.seed}, on {self.target}\n{text}\nwith {given}\nafter {list(self.steps)}"


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


_numbers = itertools.count()


def function_from(source):
    (path := Path(_folder().name) / f"fuzzed{next(_numbers)}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.fuzzed


class Oracle:
    """It compares what `support.agree_with` does, but runs the function only once."""

    def __init__(self, function, given):
        self.given, self.raises = given, False
        self.function, after = function, support.fresh(given)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.expected = function(*after), after
        except RAISED:
            self.raises = True
        else:
            self.bits, self.sharing = _bits(self.expected), support.sharing(*self.expected)

    def check(self, run):
        if self.raises:
            return support.agree_raising_with(run, RAISED, self.function, *self.given)
        after = support.fresh(self.given)
        outcome = run(*after), after
        if _bits(outcome) != self.bits:
            support.assert_same(outcome, self.expected)
        assert support.sharing(*outcome) == self.sharing, "a result aliases otherwise"


def _bits(value):
    if (parts := support.parts(value)) is not None:
        return type(value), [_bits(part) for part in parts]
    array = np.asarray(value)
    return type(value), array.dtype, array.shape, array.tobytes()


def check_lowered(graph, oracle):
    lowered = graph.lower()
    assert not lowered.unreduced()
    assert repr(lowered.lower()) == repr(lowered), "lowering is not idempotent"
    oracle.check(lowered.run)


def check_compiled(graph, oracle, target):
    with emulator.installed() if target == "emulated" else nullcontext():
        oracle.check(graph.compile(target.replace("emulated", "cuda")))


def fault(case):
    """What goes wrong when a case is replayed, with a run after every step, if anything."""
    try:
        graph, oracle = case.start()
        graph.validate()
        oracle.check(graph.run)
        for step in case.steps:
            graph = stepped(graph, *step) or graph
            oracle.check(graph.run)
        check_lowered(graph, oracle)
        if case.target:
            check_compiled(graph, oracle, case.target)
    except df.UnsupportedError:
        return None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest's failures are no Exception
        return error
    return None


def shrunk(case, kind, replays, replay=fault):
    """Leave out steps, statements and lines for as long as it fails with that kind of error."""
    pending, done = list(_smaller(case)), 0
    while done < len(pending) and (replays := replays - 1) >= 0:
        if type(replay(pending[done])) is kind:
            pending = list(_smaller(case := pending[done]))
        else:
            done += 1
    return case


def _smaller(case):
    for field in ("steps", "results", "parts"):
        items = getattr(case, field)
        for k in reversed(range(len(items))):
            yield replace(case, **{field: items[:k] + items[k + 1 :]})
    for k, statement in enumerate(() if case.is_built else case.parts):
        lines = statement.splitlines()
        # A while loop that lost its counter would never end.
        for gone in (k for k, line in enumerate(lines) if "round" not in line and len(lines) > 1):
            shorter = "\n".join(lines[:gone] + lines[gone + 1 :])
            yield replace(case, parts=(*case.parts[:k], shorter, *case.parts[k + 1 :]))

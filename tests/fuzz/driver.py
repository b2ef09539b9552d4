"""Applies random transformations to random graphs, and compares after every step."""

import collections
import functools
import importlib.util
import itertools
import random
import tempfile
import traceback
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import dataflow as df
from dataflow.frontend.tracing import trace
from dataflow.transformations.registry import REGISTRY
from tests import support
from tests.emulator import cupy as emulator
from tests.fuzz import graphs, programs, recipes

STEPS = 16  # for one graph
LARGEST = 400  # nodes: beyond this, unrolling and peeling only make the interpreter slow
OPTIONS = {
    "tile": [{"sizes": (2,)}, {"sizes": (3, 2)}, {"sizes": (1,)}, {}],
    "interchange": [{}, {}, {"order": (2, 0, 1)}, {"order": (0, 2, 1)}],
    "sink_reduction": [{}, {"depth": 2}],
    "skew": [{}, {"factor": 2}],
    "peel": [{}, {"last": True}, {"count": 2}, {"count": 2, "last": True}],
    "fission": [{}, {"after": 1}, {"after": 2}, {"after": 3}],
    "fuse_maps": [{}, {}, {"depth": 1}],
    "split_reduction": [{}, {"parts": 2}, {"parts": 3, "interleaved": True}],
    "local_storage": [{}, {"outside": True}],
    "change_layout": [{}, {"layout": "blocked"}, {"layout": (1, 2, 0)}],
    "jam_in_lanes": [{"lanes": 2}, {"lanes": 3, "whole": True}, {"lanes": 2, "whole": True}],
    "unroll_and_jam": [{"factor": 2}, {"factor": 3}],
    "tile_time": [{"rows": 5}, {"rows": 5}, {}],
    "coarsen": [{}, {"factor": 2}],
    "pragma_swizzle": [{}, {"lanes": 2}],
    "split_across_grid": [{"parts": 2}, {"parts": 3, "by_blocks": True}],
    "tile_in_shared": [{}, {"repeats": 1}],
    "double_buffer": [{}, {"parallel_margins": True}],
    "lower_dynamic_block_maps": [{}, {"threads": 2}],
}
PIPELINES = {
    "simplify": df.Graph.simplify,
    "lower": df.Graph.lower,
    "form kernels": lambda graph: graph.optimize(skip="scheduling"),
    "form kernels for a GPU": lambda graph: graph.optimize("opencl", skip="scheduling"),
    "optimize": df.Graph.optimize,
    "optimize for a GPU": lambda graph: graph.optimize("cuda"),
}


@dataclass(frozen=True)
class Case:
    """A program as statements, or a built graph as seeds, with what is to be done to it."""

    seed: int
    is_built: bool
    parts: tuple
    results: tuple = ()
    steps: tuple = ()  # each is a name, a number that picks the place, and options
    target: str | None = None

    def arguments(self):
        return (graphs if self.is_built else programs).arguments(random.Random(self.seed))

    def start(self):
        """The graph, and the function that says what is right."""
        if self.is_built:
            graph = graphs.build(map(random.Random, self.parts))
            return graph, graph.run
        function = _function(programs.source(self.parts, self.results))
        return df.Graph(trace(function, self.arguments(), {}, self.seed % 3 == 0).sdfg), function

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


def _function(source):
    (path := Path(_folder().name) / f"fuzzed{next(_numbers)}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.fuzzed


def stepped(graph, name, pick, options):
    """The graph after one step at the first place that takes it, or None."""
    if name in PIPELINES:
        return PIPELINES[name](graph)
    if name == "recipe":
        return recipes.guided(graph, pick)
    places = list(REGISTRY[name].candidates(graph.sdfg))
    random.Random(pick).shuffle(places)
    for nodes in places[:8]:
        try:
            return graph.apply(df.graph.Match(name, nodes), **options)
        except df.Refused as refusal:
            assert str(refusal)
    return None


def compare(graph, oracle, case):
    graph.validate()
    support.agree_with(graph.run, oracle, *case.arguments())


def finish(graph, oracle, case):
    lowered = graph.lower()
    assert not lowered.unreduced()
    assert repr(lowered.lower()) == repr(lowered), "lowering is not idempotent"
    compare(lowered, oracle, case)
    if case.target:
        with emulator.installed() if case.target == "emulated" else nullcontext():
            compiled = graph.compile(case.target.replace("emulated", "cuda"))
            support.agree_with(compiled, oracle, *case.arguments())


def fault(case):
    """What goes wrong when a case is replayed, if anything."""
    try:
        graph, oracle = case.start()
        compare(graph, oracle, case)
        for step in case.steps:
            compare(graph := stepped(graph, *step) or graph, oracle, case)
        finish(graph, oracle, case)
    except df.UnsupportedError:
        return None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest's failures are no Exception
        return error
    return None


def shrunk(case):
    """Leave out steps, statements and lines for as long as it fails in the same way."""
    kind = type(fault(case))
    while smaller := next((c for c in _smaller(case) if type(fault(c)) is kind), None):
        case = smaller
    return case


def _smaller(case):
    if case.target:
        yield replace(case, target=None)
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


class Fuzzer:
    def __init__(self, targets=(None,) * 7 + ("cpu",)):
        self.targets = targets
        self.fired = collections.Counter(dict.fromkeys([*REGISTRY, *PIPELINES, "recipe"], 0))
        self.graphs = self.refused = self.compiled = 0

    @property
    def steps(self):
        return self.fired.total()

    def run(self, seed):
        """A report on the smallest failing case that one seed leads to, or None."""
        rng = random.Random(f"case {seed}")
        case = Case(seed, rng.random() < 0.15, (), target=rng.choice(self.targets))
        if case.is_built:
            case = replace(case, parts=tuple(rng.getrandbits(32) for _ in range(rng.randint(1, 5))))
        else:
            statements, results = programs.Generator(rng, case.arguments()).program()
            case = replace(case, parts=tuple(statements), results=tuple(results))
        try:
            graph, oracle = case.start()
            compare(graph, oracle, case)
            opening = rng.choice(
                [[], ["simplify"], ["lower"], *([x] for x in PIPELINES if "form" in x)]
            )
            own, other = ["optimize"], ["optimize for a GPU"]
            own, other = (other, own) if case.target in ("opencl", "emulated") else (own, other)
            closing = rng.choice([[], own, own, other])
            closing = ["recipe", *closing] if seed % 3 == 1 else closing
            for names in [opening, *[None] * rng.choice([0, STEPS // 2, STEPS, STEPS]), closing]:
                for name in self._rarest_first(rng) if names is None else names:
                    step = (name, rng.randrange(1000), rng.choice(OPTIONS.get(name, [{}])))
                    before, case = case, replace(case, steps=(*case.steps, step))
                    if (after := stepped(graph, *step)) and len(list(after.sdfg.walk())) < LARGEST:
                        self.fired[name] += 1
                        compare(graph := after, oracle, case)
                        break
                    case = before
            finish(graph, oracle, case)
            self.graphs += 1
            self.compiled += case.target is not None
        except df.UnsupportedError:
            self.refused += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            case = shrunk(case) if fault(case) else case
            return f"{case}\n{''.join(traceback.format_exception(fault(case) or error, limit=-3))}"
        return None

    def _rarest_first(self, rng):
        names = [*REGISTRY, "simplify"]
        return sorted(names, key=lambda name: rng.random() * (10 + self.fired[name]) ** 0.7)

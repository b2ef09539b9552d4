"""Takes each random program along several chains of random transformations."""

import collections
import random
import signal
import time
import traceback
from contextlib import contextmanager
from dataclasses import replace

import dataflow as df
from dataflow.transformations.framework.registry import REGISTRY, keeping_result
from tests.fuzz.cases import Case, check_compiled, check_lowered, fault, shrunk
from tests.fuzz.steps import OPTIONS, applied, stepped

CHAINS, STEPS = 8, 16  # for one program; in one chain
INTERVAL = 4  # steps from one run in the interpreter to the next
LARGEST = 400  # nodes: beyond this, unrolling and peeling only make the interpreter slow
TARGETS = ("cpu",) * 3 + ("opencl", "emulated") + (None,) * 3
# These apply nearly anywhere, and would crowd out the others.
COMMON = {
    *("nest_graph", "flatten", "pragma_swizzle", "peel", "local_storage", "expand", "vectorize"),
    *("coarsen", "map_to_loop", "tile", "change_layout", "copy_to_map", "expand_copy", "unroll"),
    *("unroll_and_jam", "interchange", "fold_conditions", "propagate_values", "hoist_buffer"),
    *("detect_reduction", "move_loop_into_map"),  # or are slow to refuse
}
# After these the interpreter goes through whole blocks of threads, so the chain soon ends.
HEAVY = {"tile_contraction", "parallel_scan", "tile_in_shared", "tile_in_registers"}


class Slow(BaseException):
    """Something has used up its processor time."""


class Fuzzer:
    """What a seed does depends on no other seed. Only steps that a run has checked are counted."""

    def __init__(self, targets=TARGETS, chains=CHAINS, patience=0, replays=200):
        self.targets, self.chains, self.patience, self.replays = targets, chains, patience, replays
        self.counts = collections.Counter()
        self.slow = []

    @property
    def steps(self):
        return sum(self.counts[name] for name in REGISTRY)

    def run(self, seed):
        """A report on the smallest failing case that one seed leads to, or None."""
        self.case = program = Case.of(seed)
        self.fired, self.refusals = collections.Counter(), set()
        try:
            written, self.oracle = program.start()
            written.validate()
            self.oracle.check(written.run)
            self.counts["programs"] += 1
            start = time.process_time()
            for number in range(self.chains):
                if self.patience and time.process_time() - start > self.patience:
                    break  # other programs give more for the time
                self.case, self.graph, self.unchecked = program, written, []
                try:
                    self.chain(random.Random(f"chain {number} of {seed}"), number)
                except Slow as slow:
                    self.slow.append(f"seed {seed}, chain {number}: {slow}")
                    break
        except df.UnsupportedError:
            self.counts["refused programs"] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return self.report(error)
        return None

    def report(self, error):
        case = self.case
        for candidate in (replace(case, target=None), case)[: 2 if case.target else 1]:
            if self.replays and (again := fault(candidate)):
                case = shrunk(candidate, type(again), self.replays)
                error = fault(case) or again
                break
        return f"{case}\n{''.join(traceback.format_exception(error, limit=-6))}"

    def chain(self, rng, number):
        """The first chain of a program ends in compiled code, and the second in a recipe."""
        seed = self.case.seed
        target = self.targets[seed % len(self.targets)]
        is_for_gpu = target != "cpu" if target else random.Random(seed).random() < 0.5
        own, other = ("cuda", "cpu") if is_for_gpu else ("cpu", "cuda")
        if opening := rng.choice([None, "simplify", "lower", *["optimize part of the way"] * 5]):
            self.pipeline(rng, opening, **({"target": own} if "optimize" in opening else {}))
        self.transform(rng, rng.choice([0, STEPS // 2, STEPS]) if number < 2 else STEPS)
        if number == 0 and (closing := rng.choice([None, own, own, other])):
            self.pipeline(rng, "optimize", target=closing)
        if number == 1 and rng.random() < 1 / 3:
            self.pipeline(rng, "recipe")
        self.check()
        self.counts["chains"] += 1
        if number in (0, 2):
            with self.limited("lowering"):
                check_lowered(self.graph, self.oracle)
            self.counts["lowered graphs"] += 1
        if number == 0 and target:
            self.case = replace(self.case, target=target)
            with self.limited(target, 5):
                check_compiled(self.graph, self.oracle, target)
            self.counts[target] += 1

    def pipeline(self, rng, name, **options):
        self.check()
        step = (name, rng.randrange(1000), options)
        self.case = replace(self.case, steps=(*self.case.steps, step))
        with self.limited(name, 2):
            after = stepped(self.graph, *step)
        if after and _size(after) < 2 * LARGEST:
            self.graph = after
            self.unchecked.append(name)
        else:
            self.case = replace(self.case, steps=self.case.steps[:-1])

    def transform(self, rng, left):
        while left:
            with self.limited("a step"):
                name = next((x for x in self.rarest_first(rng) if self.attempt(rng, x)), None)
            if not name:
                return
            left = min(left - 1, 2) if name in HEAVY else left - 1
            self.fired[name] += 1
            self.unchecked.append(name)
            if sum(x in REGISTRY for x in self.unchecked) == INTERVAL:
                self.check()

    def rarest_first(self, rng):
        def rank(name):
            return rng.random() * (1 + self.fired[name]) * (4 if name in COMMON else 1)

        return sorted(keeping_result(), key=rank)

    def attempt(self, rng, name):
        """Nodes that have refused a step are seldom asked again."""
        options, before = rng.choice(OPTIONS.get(name, [{}])), self.case
        places = list(enumerate(REGISTRY[name].candidates(self.graph.sdfg)))
        for pick, nodes in rng.sample(places, min(len(places), 8)):
            key = name, nodes, id(options) if options else 0
            if key in self.refusals and rng.random() > (0.05 if nodes else 0.25):
                continue
            self.case = replace(before, steps=(*before.steps, (name, pick, options)))
            after = applied(self.graph, name, nodes, options, explains=rng.random() < 0.1)
            if after and _size(after) < LARGEST:
                self.graph = after
                return True
            self.refusals.add(key)
        self.case = before
        return False

    def check(self):
        if self.unchecked:
            with self.limited("the interpreter", 5):
                self.oracle.check(self.graph.run)
            self.counts.update([*self.unchecked, "interpreted graphs"])
            self.unchecked = []

    def limited(self, what, factor=1):
        return limited(what, self.patience * factor)


@contextmanager
def limited(what, seconds):
    def give_up(*_):
        raise Slow(what)

    if not seconds:
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _size(graph):
    return len(graph.sdfg.parents)

"""python -m tests.fuzz.mixed --seed 0 --count 1000

The fuzzer's programs, with Python steps, handlers and uses of an object at random places.
"""

import argparse
import ast
import collections
import copy
import random
import sys
import traceback
import warnings

import numpy as np

import dataflow as df
from tests import support
from tests.fuzz import programs
from tests.fuzz.cases import Case, function_from
from tests.fuzz.driver import limited

CALLS = 2  # the second finds its parts compiled
PATIENCE = 60  # processor seconds
HEADER = f"""\
from contextlib import nullcontext, suppress
import numpy as np
import dataflow as df

def fuzzed(box, {", ".join(programs.PARAMETERS)}):"""

# NAME stands for a variable of the program, which may be unbound, and BODY for some statements.
NOTE = "with suppress(NameError):\n    box.note(NAME)"
STEPS = (
    "box.tags.add(len(box.tags))",
    "box.tags.add(0)",  # which touches no array
    NOTE,
    "with suppress(NameError):\n    box.kept.append(NAME)",
    "with suppress(NameError):\n    NAME = box.same(NAME)",
    "box.readers.append(lambda: NAME)",
    "box.read()",
    "box.negate_kept()",
    "box.note([NAME for NAME in sorted({1, 2})])",
    "box.gain = -box.gain",
    "box.options['shift'] += 1",
    "box.data = box.data[::-1]",
    "box.data, x = x, box.data",
    "box.data += x * box.gain - box.options['shift']",
    "box.data = np.abs(box.owner.data) - x * box.gain",
    "x[...] = box.data * box.gain + box.options['shift']",
    "a[...] -= box.gain",
    "y[...] += box.ticks",
)
HANDLERS = (
    "try:\n    BODY\nexcept Exception as error:\n    box.note(type(error).__name__)",
    "try:\n    BODY\nexcept LookupError:\n    box.note((a, b, x))\nelse:\n    box.read()",
    "try:\n    BODY\nfinally:\n    box.note((a, b, c, x, y))",
    "with suppress(Exception):\n    BODY",
)
ENCLOSURES = (
    "with nullcontext():\n    BODY",
    "for _ in {0}:\n    BODY",
    "for _ in range(3):\n    box.tags.add(0)\n    BODY",
    "if box.ticks % 4:\n    BODY",
    "match [k]:\n    case [_, *_]:\n        BODY",
)
# For the inside of a handler. Some fail part of the way through, and some only on some data.
FAILURES = (
    "for index in range(n + 1):\n    x[index] += 1",
    "for index in range(n + 1):\n    s = s - x[index]",
    "x[picks + k] -= 1",
    "y[...] = x",
    "box.data[k + 1] = box.options['missing']",
    "k = k // (k - 1)",
    "assert x.sum() > 0",
    "del NAME",
)


class Box:
    """An object that no graph can take. It records what the Python steps see."""

    def __init__(self, data):
        self.data, self.gain, self.options, self.owner = data, 1, {"shift": 0}, self
        self.tags, self.notes, self.kept, self.readers, self.count = set(), [], [], [], 0

    @property
    def ticks(self):
        self.count += 1
        return self.count

    def same(self, value):
        self.tags.add("same")
        return value

    def note(self, value):
        self.notes.append(copy.deepcopy(value))

    def read(self):
        for reader in self.readers[-3:]:
            try:
                self.note(reader())
            except NameError:
                self.note("unbound")

    def negate_kept(self):
        for value in self.kept[-3:]:
            if isinstance(value, np.ndarray):
                np.negative(value.copy(), out=value)

    def state(self):
        self.read()
        return self.data, self.gain, self.options, len(self.tags), self.count, self.notes, self.kept


class Mixer:
    def __init__(self, rng, text):
        self.rng, self.tree = rng, ast.parse(text)
        assigned = {x.id for x in ast.walk(self.tree) if _is(x, ast.Name, ast.Store)}
        # A while loop that lost its counter would never end.
        self.names = sorted({"a", "b", "x"} | {x for x in assigned if "round" not in x})

    def mixed(self):
        changes = [self.add_step] * 4 + [self.add_handler] * 2 + [self.enclose, self.pass_through]
        for change in self.rng.choices(changes, k=self.rng.randint(2, 7)):
            change()
        # Outside its loops, a function that has one compiles only for large arrays.
        for outer in (ENCLOSURES[1], self.rng.choice(HANDLERS)):
            if self.rng.random() < 0.6:
                self.tree.body = self.filled(outer, self.tree.body)
        if self.rng.random() < 0.5:  # else the variables that nothing reads are dead
            for name in self.names:
                self.tree.body += self.filled(NOTE.replace("NAME", name))
        return ast.unparse(self.tree)

    def filled(self, template, body=()):
        text = template.replace("NAME", self.rng.choice(self.names))
        head, marker, tail = text.partition("BODY")
        if marker:
            indent = head.rpartition("\n")[2]
            text = head + ast.unparse(list(body)).replace("\n", f"\n{indent}") + tail
        return ast.parse(text).body

    def span(self):
        """A block, and a range of its statements that spares the counter of a while loop."""
        blocks = [
            (node.body, first)
            for node in ast.walk(self.tree)
            if isinstance(getattr(node, "body", None), list)
            and len(node.body) > (first := int(isinstance(node, ast.While)))
        ]
        block, first = self.rng.choice(blocks)
        start = self.rng.randrange(first, len(block))
        return block, start, self.rng.randint(start + 1, len(block))

    def add_step(self):
        block, *ends = self.span()
        place = self.rng.choice(ends)
        block[place:place] = self.filled(self.rng.choice(STEPS))

    def add_handler(self):
        block, start, stop = self.span()
        body = block[start:stop]
        if self.rng.random() < 0.7:
            place = self.rng.randint(0, len(body))
            body[place:place] = self.filled(self.rng.choice(FAILURES))
        block[start:stop] = self.filled(self.rng.choice(HANDLERS), body)

    def enclose(self):
        block, start, stop = self.span()
        block[start:stop] = self.filled(self.rng.choice(ENCLOSURES), block[start:stop])

    def pass_through(self):
        """Send an operand through Python, in the middle of an expression."""
        if operations := [x for x in ast.walk(self.tree) if isinstance(x, ast.BinOp)]:
            node, side = self.rng.choice(operations), self.rng.choice(["left", "right"])
            call = ast.parse(f"box.same({ast.unparse(getattr(node, side))})", mode="eval")
            setattr(node, side, call.body)


def _is(node, kind, context):
    return isinstance(node, kind) and isinstance(node.ctx, context)


def source(case):
    body = Mixer(random.Random(f"mixed {case.seed}"), "\n".join(case.parts)).mixed()
    results = "".join(f"{name}, " for name in case.results)
    return programs.indented(HEADER, *programs.PROLOGUE, body, f"return ({results})") + "\n"


def outcome(function, given):
    """The type of the exception, if any, and all that the call gave and left behind."""
    given = support.fresh(given)
    box = Box(given[3] + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            return None, (function(box, *given), given, box.state())
    except df.Error:
        raise
    except Exception as error:
        # With no handler to look, an error may leave the arrays partly updated.
        return type(error), ()


def check(program, function, given):
    error, expected = outcome(function, given)
    for _ in range(CALLS):
        our_error, got = outcome(program, given)
        assert our_error is error, f"it raises {our_error}, and Python {error}"
        support.assert_same(got, expected)
        assert sharing(got) == sharing(expected), "a result aliases otherwise"


def sharing(value):
    """Which arrays overlap, apart from the notes, which are copies."""
    if not value:
        return []
    results, given, (data, *_, kept) = value
    return support.sharing((results, data, kept[-20:]), given)


def fault(seed, counts=None, target=None):
    """A report if the decorated call of a seed's mixed program differs from the plain one."""
    if (case := Case.of(seed)).is_built:
        return None
    function, given = function_from(text := source(case)), case.arguments()
    program = df.program(function, target=target, python_steps=True)
    try:
        # The limit is a signal handler, with which no array would stay on a device.
        with limited("the call", PATIENCE if target in (None, "cpu") else 0):
            check(program, function, given)
    except KeyboardInterrupt:
        raise
    except BaseException:  # pytest's failures are no Exception
        return f"seed {seed}, {given[0].shape}\n{text}\n{traceback.format_exc(limit=-6)}"
    finally:
        if counts is not None:
            parts = program.report.parts
            counts.update(programs=1, compiled=int(bool(parts)), parts=len(parts))
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Call random programs that have Python steps.")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    faults, counts = [], collections.Counter()
    for seed in range(options.seed, options.seed + options.count):
        if report := fault(seed, counts, options.target):
            faults.append(seed)
            print(report, flush=True)
    print("{programs} programs, of which {compiled} had {parts} parts.".format_map(counts))
    print(f"{options.count} seeds. Faults: {faults or 'none'}.")
    sys.exit(bool(faults))

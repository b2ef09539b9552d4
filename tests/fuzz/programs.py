"""Random NumPy programs. Each statement is tried on real arrays, and kept if it runs.

The numbers are integers, or floats that stay exact, so that no order of operations can show.
"""

import random
import re
import warnings

import numpy as np

import dataflow as df
from tests.support import fresh

PARAMETERS = ("a", "b", "c", "x", "y", "picks", "k", "s")
PROLOGUE = ["n, m = a.shape"]
SLICES = (":", ":", ":", "1:", ":-1", "1:-1", "2:", ":-2", "::-1", "::2", "k:", ":k", "-2::-2")


def arguments(rng, sizes=(0, 1, 1, 2, 3, 3, 4, 4, 4, 5, 5, 6, 6)):
    n, m = (rng.choice(sizes) for _ in range(2))
    m = n if rng.random() < 0.35 else m
    n = 3 * n if rng.random() < 0.15 else n  # rows enough for tiles
    dtype = rng.choice([np.int64, np.int64, np.float64, np.float64, np.int32])
    numbers = np.random.default_rng(rng.getrandbits(32))

    def array(*shape):
        values = numbers.integers(-4, 5, shape).astype(dtype)
        layout = rng.choice(["C"] * 7 + ["F", "reversed", "strided"])
        if layout == "strided":
            return np.repeat(values, 2, axis=-1)[..., ::2]
        return values[::-1].copy()[::-1] if layout == "reversed" else values.copy(layout)

    a, c, x = array(n, m), array(m, n), array(n)
    b = rng.choice([array(n, m)] * 8 + [a, a[::-1]])
    y = a[0] if n and rng.random() < 0.05 else array(m)
    return a, b, c, x, y, numbers.integers(0, max(n, 1), n), rng.randrange(3), dtype(2)


def source(statements, results):
    lines = [line for statement in (*PROLOGUE, *statements) for line in statement.splitlines()]
    body = "".join(
        f"    {line}\n" for line in [*lines, f"return ({''.join(r + ', ' for r in results)})"]
    )
    return (
        f"import numpy as np\nimport dataflow as df\n\ndef fuzzed({', '.join(PARAMETERS)}):\n{body}"
    )


def with_assertion(rng, statements):
    """The statements, with an `assert` at some depth that may fail part of the way through."""
    lines = "\n".join(statements).splitlines()
    indents = [line[: len(line) - len(line.lstrip())] for line in lines]
    place = rng.choice([k for k, line in enumerate(lines) if not line.strip().startswith("el")])
    tests, indent = ["k < 1", "a.sum() > 0", "b.sum() < 0"], indents[place]
    for line, outer in reversed(list(zip(lines[:place], indents, strict=False))):
        if len(outer) < len(indent):
            indent = outer
            for name in re.findall(r"^\s*for (\w+)", line):
                tests += [f"{name} < 2", f"{name} < n // 2", f"a[{name} % n, -1] < 3"] * 2
    lines.insert(place, f"{indents[place]}assert {rng.choice(tests)}")
    return ("\n".join(lines),)


def indented(head, *statements):
    return "\n".join([head, *(f"    {line}" for s in statements for line in s.splitlines())])


class Generator:
    def __init__(self, rng: random.Random, given):
        self.rng = rng
        self.values = dict(zip(PARAMETERS, fresh(given), strict=True))
        self.values["n"], self.values["m"] = given[0].shape
        self.is_float = given[0].dtype.kind == "f"
        self.count = 0

    def program(self):
        statements = []
        for _ in range(self.rng.randint(1, 6)):
            statements += [self.statement()]
        made = [name for name in self.values if name[0] == "t"]
        return statements, [name for name in made if self.rng.random() < 0.5] or made[-1:]

    def evaluate(self, text):
        try:
            with warnings.catch_warnings(action="ignore"):
                return eval(text, {"np": np, **self.values})
        except Exception:
            return None

    def statement(self, depth=0):
        return self.tried(self.kinds(depth), depth)

    def kinds(self, depth):
        kinds = [self.define] * 4 + [self.assign] * 3 + [self.scalar_nest] * 3
        kinds += [self.explicit_map, self.library, self.swap, self.stencil]
        kinds += [self.simulation] * (3 if depth == 0 else 0) + [self.contraction]
        kinds += [self.idiom] * 5
        return kinds + [self.compound] * (2 if depth < 2 else 0)

    def tried(self, kinds, depth=0):
        """A statement of one of these kinds that runs, and keeps the numbers small."""
        for _ in range(30):
            before = self.values
            self.values, self.depth = fresh(before), depth
            text = self.rng.choice(kinds)()
            trial, self.values = {"np": np, "df": df, **fresh(before)}, before
            try:
                with warnings.catch_warnings(action="ignore"):
                    exec(text, trial)
            except IndexError:
                if self.rng.random() < 0.01:
                    return text
            except Exception:
                pass
            else:
                kept = {k: v for k, v in trial.items() if k in before or k[0] == "t"}
                if all(np.size(v) < 250 and np.all(np.abs(v) < 2**24) for v in kept.values()):
                    self.values = kept
                    return text
        return "pass"

    def choose(self, *options):
        return self.rng.choice(options)

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def arrays(self):
        names = [k for k, v in self.values.items() if isinstance(v, np.ndarray) and k != "picks"]
        return names + [name for name in names if name[0] == "t"] * 2

    def view(self):
        text = self.choose(*self.arrays())
        for _ in range(self.choose(0, 0, 1, 1, 1, 2, 3)):
            rank = np.ndim(self.evaluate(text))
            entries = [self.choose(*SLICES, "0", "-1", "k", self.loop_index()) for _ in range(rank)]
            longer = self.choose(
                *[f"{text}[{', '.join(entries)}]"] * 5,
                f"{text}.T",
                f"{text}[:, None]",
                f"{text}.reshape({self.choose('-1', 'm, n', '-1, 2', 'n, -1')})",
            )
            text = longer if isinstance(self.evaluate(longer), np.ndarray) else text
        return text

    def loop_index(self):
        return "step" if "step" in self.values else "1"

    def like(self, shape):
        """An operand that broadcasts to a shape."""
        for attempt in range(25):
            found = np.shape(self.evaluate(text := self.view()))
            fits = len(found) <= len(shape) and all(
                ours in (1, theirs) for ours, theirs in zip(found[::-1], shape[::-1], strict=False)
            )
            if found == shape or (fits and attempt > 10):
                return text
        return self.scalar()

    def scalar(self):
        made = [k for k, v in self.values.items() if k[0] == "t" and np.ndim(v) == 0]
        return self.choose("2", "-1", "s", "k", *made)

    def combine(self, operand, depth):
        if depth == 0:
            return operand()
        left, right = (self.combine(operand, self.rng.randrange(depth)) for _ in range(2))
        return self.choose(
            *(f"({left} {operator} {right})" for operator in "++-*"),
            f"({self.scalar()} * {left})",
            f"np.maximum({left}, {right})",
            f"np.abs({left})",
            f"({left} ** 3)" if depth == 1 else left,
        )

    def expression(self, shape):
        text = self.combine(lambda: self.like(shape), self.rng.randrange(4))
        if self.rng.random() < 0.1:
            return f"np.where({self.like(shape)} > 0, {text}, {self.like(shape)})"
        return text

    def define(self):
        first = self.view()
        text = f"({first} + {self.expression(np.shape(self.evaluate(first)))})"
        axis = self.choose("", "axis=0", "axis=-1", "axis=-1, keepdims=True")
        value = self.choose(
            *(text, text, text, first, f"{first}.copy()", f"np.zeros_like({first})"),
            f"{text}.{self.choose('sum', 'sum', 'max', 'min')}({axis})",
            f"{text}.sum({axis})",
            f"{text} @ {self.view()}",
            f"{self.view()} @ {self.view()}",
            f"a @ c @ {self.view()}",
            f"({first}[:, None] - {self.view()}).{self.choose('sum', 'max')}(axis=-1)",
        )
        return f"{self.name()} = {value}"

    def assign(self):
        target = self.view()
        shape = np.shape(self.evaluate(target))
        value = self.choose(self.expression(shape), self.expression(shape), self.like(shape))
        return f"{target}[...] {self.choose('=', '=', '+=', '-=')} {value}"

    def swap(self):
        first, second = self.choose(*self.arrays()), self.choose(*self.arrays())
        shape = self.values[first].shape
        if self.values[second].shape != shape or self.rng.random() < 0.4:
            return f"{first} = {first} + {self.expression(shape)}"
        return f"{first}, {second} = {second}, {first}"

    def stencil(self):
        u, v = self.choose("a", "b"), self.choose("a", "b")
        rows, columns = (
            self.choose(*[("1:-1", ":-2", "2:")] * 2, (":", ":", "::-1")) for _ in "ij"
        )
        reads = (f"{w}[{self.choose(*rows)}, {self.choose(*columns)}]" for w in (u, v))
        update = f"{u}[{rows[0]}, {columns[0]}] {self.choose('=', '+=')} {' - '.join(reads)}"
        body = self.rng.sample([update, self.choose("pass", f"{v}[:1] = 1", self.assign())], 2)
        return indented(f"for _ in range({self.choose('2', '3', 'k')}):", *body)

    def simulation(self):
        """A time loop of the idioms that the CPU's scheduler looks for, and of near misses."""
        first, second, total = self.name(), self.name(), self.name()
        grids = self.choose(("a", "b"), (first, second), (first, "b"))

        def line():
            u, v = self.rng.sample(grids, 2)
            w, edge = self.choose(u, v), self.choose(":1", "-1:", ":, :1", ":, -1:", "1:2")
            inside = self.choose(f"{w}[:-2, 1:-1]", f"{u}[1:-1, 2:]")
            return self.choose(
                *[f"{u}[1:-1] = {w}[:-2] - {w}[2:]"] * 2,
                *[f"{u}[1:-1, 1:-1] = {inside} - {w}[2:, 1:-1]"] * 2,
                *[f"{u}, {v} = {v}, {u}", f"{u} = {u} - {self.choose(v, '1', 'y', f'{u}[::-1]')}"]
                * 2,
                f"{u} = np.minimum({u}, {w}[:, step % m, None] + {u}[step % n])",
                f"{u} = np.roll({u}, 1, axis={self.choose(0, 1)}) - {w}",
                f"{u} = {w}[picks] + 1",
                f"{u} -= {u}[step % n]",
                f"{u}[{edge}] = {self.choose(f'{v}[{edge}]', f'{v}[{edge}]', '1', 'step')}",
                f"{total} += {self.choose(f'{w}.max()', f'({u} * {v}).sum()', f'{w}[0, 0]')}",
                f"{u} = {v}",
            )

        body = [line() for _ in range(self.choose(1, 1, 2, 2, 3, 4))]
        head = f"for step in range({self.choose('5', '9', '4 * k', 'n + k')}):"
        start = f"{first}, {second}, {total} = a + 1, b * 2, s"
        return f"{start}\n{indented(head, *body)}"

    def contraction(self):
        new, rows = self.name(), self.choose("n", "i", "i + 1")
        term = self.choose("a[i, l] * c[l, j]", "a[i, l] * b[j, l]", "a[i, l] * c[l, j] * y[l]")
        loops = ["for i in range(n):", f"for j in range({rows}):", "for l in range(m):"]
        loops[1:] = self.rng.sample(loops[1:], 2)
        body = f"{new}[i, j] += {term}"
        for head in reversed(loops):
            body = indented(head, body)
        return f"{new} = np.ones((n, n), a.dtype)\n{body}"

    def idiom(self):
        """What one of the more particular transformations looks for, or a near miss."""
        new, other, v = self.name(), self.name(), self.view()
        same = self.like(np.shape(self.evaluate(v)))
        turns = f"for step in range({self.choose('k + 1', 'n', '5')}):"
        test = self.choose("k > 0", "n > m", "x[0] > 0")
        extreme, entry = self.choose("max", "min"), self.element(["i"])
        spoiler = self.choose("pass", "pass", self.assign(), "x[0] = -x[0]")

        def each(*body):
            return indented("for i in range(n):", *body)

        def lines(*statements):
            return "\n".join(statements)

        return self.choose(
            f"{new} = (({v} + 1j * {same}) * ({same} - 2j)){self.choose('', '.sum()')}\n"
            f"{new}, {other} = {new}.real + 0, {new}.imag + 0",
            f"{new} = ({v} * 1.0 - {same}).{extreme}()",
            f"{new} = ({v} * 1.0) ** {self.choose(3, 4, 5)}",
            f"{new} = a @ c @ {self.choose('x', 'a', 'b[:, 0]', 'b @ y')}",
            f"{new} = ({self.choose('a', 'b', 'c.T')}[:, :, None] {self.choose('*', '+')} c)"
            f".{self.choose('sum', 'sum', extreme)}(axis=1)",
            f"{new} = {self.choose('x[picks]', 'a[picks]', 'x[picks - 1]')} + 1",
            f"{new} = np.{self.choose('sort', 'sort', 'cumsum')}({v}, axis=-1)",
            lines(f"{new} = {v} - {same}", spoiler, f"{other} = ({v} - {same}) * {new}.sum()"),
            lines(f"{new} = np.ones_like({v})", spoiler, f"{new}[...] = {same}"),
            lines(
                f"{new} = np.ones(3, a.dtype)",
                indented(turns, f"{new} = {new}{self.choose('', '[::-1]')} + x.sum()", spoiler),
            ),
            lines(
                f"{new}, {other} = x + 1, x * 2",
                indented(turns, f"{new}, {other} = {new}[1:] + {other}[1:], {other}[:-1] - 1"),
            ),
            lines(
                f"{new} = a + 1",
                indented(
                    turns,
                    f"{new} = {new} - {self.choose('b', 'y', f'{new}[0]', f'{new}[:, :1]')}",
                    spoiler,
                ),
            ),
            indented(turns, "b[1:-1] = a[:-2] - a[2:]", "b[:1] = a[:1]", spoiler, "a, b = b, a"),
            indented(turns, "a[1:-1] = a[1:-1] - b[2:]", spoiler, "b[1:-1] = a[:-2] - a[2:]"),
            lines(f"{new} = 0", each(indented(f"if {entry} > 0:", f"{new} += 1"))),
            lines(
                f"{new}, {other} = s, np.zeros_like(x)",
                each(
                    self.choose(f"{new} += {entry}", f"{new} = {extreme}({new}, {entry})"),
                    f"{other}[i] = {new}",
                ),
            ),
            each(
                indented("if x[i] > 0:", f"v = {entry}"),
                indented("else:", "v = x[i] * 2"),
                "x[i] = v",
            ),
            lines(indented(f"if {test}:", "x[...] -= 3"), indented(f"if {test}:", self.assign())),
        )

    def library(self):
        v, new = self.view(), self.name()
        same, whole = self.like(np.shape(self.evaluate(v))), self.choose(*self.arrays())
        return self.choose(
            f"{new} = np.cumsum({v}, axis={self.choose(0, -1)})",
            f"{new} = np.roll({v}, {self.choose(1, 'k', -2)}, axis={self.choose(0, -1)})",
            f"{new} = np.concatenate([{v}, {same}])",
            f"{new} = np.sort({v})",
            f"{new} = np.pad({v}, 1, mode={self.choose('constant', 'edge', 'wrap')!r})",
            f"{new} = np.diff({v})",
            f"{new} = {v}[{same} > 0]",
            f"{new} = {v}[{same} > 0].sum()",
            f"{new} = {v}[picks]",
            f"{new} = np.argmax({v}, axis=0)",
            f"{new} = np.bincount(picks, minlength=n)",
            f"{new} = np.einsum('ij,kj->ik', {v}, {same})",
            f"{new} = np.array([{whole}[i].sum() * i for i in range(1 + len({whole}) // 2)])",
            f"{new} = []\nfor v in x:\n    if v > 0:\n        {new}.append(v)\n"
            f"{new} = np.sum({new})",
            f"{v}[{same} > 0] {self.choose('=', '+=')} {self.scalar()}",
            f"{v}[picks] {self.choose('=', '+=')} {same}",
            f"np.add.at({v}, picks, {same})",
        )

    def compound(self):
        depth = self.depth + 1
        kind = self.choose("for", "for", "for", "if", "while")
        if kind == "for":
            self.values["step"] = 0
        inner = [self.statement(depth) for _ in range(self.rng.randint(1, 3))]
        test = f"{self.view()}.sum() > {self.scalar()}"
        if kind == "if":
            return indented(f"if {self.choose(test, 'k > 0', 'n > m')}:", *inner)
        if self.rng.random() < 0.2:
            jump = indented(f"if {test}:", self.choose("break", "continue"))
            inner.insert(self.rng.randrange(len(inner) + 1), jump)
        if kind == "while":
            turn = f"round{depth}"
            return f"{turn} = 0\n" + indented(f"while {turn} <= k:", f"{turn} += 1", *inner)
        turns = self.choose("2", "3", "k + 1", "n" if self.values["n"] <= 6 else "2")
        return indented(f"for step in range({turns}):", *inner)

    def element(self, variables):
        name = self.choose(*self.arrays())

        def index():
            i, j = self.choose(*variables), self.choose(*variables)
            return self.choose(
                *(i, i, i, i, i, i, f"{i} - 1", f"{i} - 1", f"{i} + 1", "0", "k"),
                *(f"{i} // 2", f"({i} + {j}) % n", f"n - 1 - {i}", f"picks[{i}]"),
            )

        rank = self.values[name].ndim
        natural = rank == len(variables) and self.rng.random() < 0.4
        return (
            f"{name}[{', '.join(variables if natural else [index() for _ in range(rank)]) or '()'}]"
        )

    def scalar_nest(self):
        variables = ["i", "j", "l"][: self.choose(1, 1, 2, 2, 2, 3)]
        total = self.name()

        def line():
            value = self.combine(lambda: self.element(variables), self.rng.randrange(3))
            test = self.choose(f"{self.element(variables)} > 0", f"i != {variables[-1]}", "i > k")
            plain = self.choose(
                *[f"{self.element(variables)} {self.choose('=', '=', '+=')} {value}"] * 4,
                *(f"{total} += {value}", f"{total} = max({total}, {value})"),
                f"{total} = {value} - {total}",
                f"v = {value}\n{self.element(variables)} = v\n{self.element(variables)} += v",
            )
            jump = indented(f"if {test}:", self.choose("continue", "continue", "break"))
            return self.choose(*[plain] * 6, indented(f"if {test}:", plain), f"{jump}\n{plain}")

        body = [line() for _ in range(self.choose(1, 1, 2, 3))]
        while variables:
            i = variables.pop()
            size = self.choose("n", "n", "m", "min(n, m)", "3", *variables)
            bounds = self.choose(
                *(size, size, size, f"1, {size}", f"1, {size} - 1", f"{size} - 1"),
                *(f"{size} - 1, -1, -1", f"0, {size}, 2"),
            )
            body = [indented(f"for {i} in range({bounds}):", *body)]
            if variables and self.rng.random() < 0.25:
                body.insert(self.rng.randrange(2), line())
        return "\n".join([f"{total} = {self.choose('s', 's - s', '0')}", *body])

    def explicit_map(self):
        new = self.name()
        index = self.choose("i", "j", "0", "i + j", "picks[i]", "i * m + j")
        update = f"{new}[{index}] {self.choose('+=', '+=', '-=')} {self.element(['i', 'j'])}"
        update = self.choose(update, update, indented("if a[i, j] > 0:", update))
        start = f"{new} = np.ones((n + 1) * (m + 1), a.dtype)"
        return f"{start}\n" + indented("for i, j in df.map[0:n, 0:m]:", update)

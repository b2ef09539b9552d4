"""Random programs to differentiate: those of `programs`, on generic floats and less linear.

A linear program needs none of its old values in the reverse sweep, so it would not test the tape.
"""

import re

import numpy as np

from tests.fuzz import programs
from tests.fuzz.programs import indented

SIZES = (0, 1, 2, 2, *(3, 4) * 5, 5, 5)
# Each has a finite derivative for every finite operand, though a branch not taken may not.
FUNCTIONS = (
    *("np.sin({0})", "np.cos({0})", "np.tanh({0})", "np.arctan({0})", "np.arcsinh({0})"),
    *("np.exp(-np.square({0}))", "np.sqrt(1 + np.square({0}))", "np.log1p(np.square({0}))"),
    *("np.sin({0} * {1})", "({0} / (1 + np.square({1})))", "np.logaddexp({0} * 1.0, {1})"),
    *("np.hypot({0} + 0.3, {1})", "np.arctan2({0} + 0.3, {1})", "((2 + np.sin({0})) ** {1})"),
    *("np.minimum({0}, {1})", "np.clip({0}, -0.7, 0.6)", "({0} % 1.3)"),
    *("np.where({0} > 0.1, np.sqrt({0}), {1})", "np.where({0} > 0.1, np.log({0}), 0.5)"),
)


def arguments(rng):
    """Arguments in the layouts of `programs.arguments`, with no two numbers equal."""
    while (given := programs.arguments(rng, SIZES))[0].dtype != np.float64:
        pass
    *arrays, picks, k, _ = given
    numbers = np.random.default_rng(rng.getrandbits(32))
    for array in arrays:
        array[...] = numbers.uniform(-1.5, 1.5, array.shape)
    return *arrays, picks, k, rng.choice([float, np.float64])(rng.uniform(0.5, 1.5))


def source(statements, results, is_scalar):
    """A function that returns the results wherever it returns, or one number made of them all."""
    total = " + ".join(f"np.sum(np.arcsinh({x}))" for x in results)
    value = total if is_scalar else f"({''.join(f'{x}, ' for x in results)})"
    return re.sub(r"return.*", f"return {value}", programs.source(statements, ()))


def lines(*statements):
    return "\n".join(statements)


class Generator(programs.Generator):
    def program(self, needs_time_loop=False):
        """The statements, and expressions for the results, which are all floats."""
        statements = [self.statement() for _ in range(self.rng.randint(1, 4))]
        if needs_time_loop:
            statements.append(self.tried([self.time_loop]))
            statements += [self.statement() for _ in range(self.rng.randrange(2))]
        if self.rng.random() < 0.15:
            statements.append(self.early_return())
        text, results = "\n".join(statements), []
        for name, value in self.values.items():
            is_made = name[0] == "t" and not isinstance(value, list)
            is_used = name in "abcxy" and f"{name}[" in text
            if (is_made or is_used) and np.asarray(value).dtype == np.float64:
                results.append(name if isinstance(value, np.ndarray) else f"np.float64({name})")
        return statements, [x for x in results if self.rng.random() < 0.7] or results or ["a"]

    def early_return(self):
        """A bare `return`, for `source` to complete. The statements around it make no result."""
        before, after = (self.tried([self.overwrite]) for _ in range(2))
        leaving = indented(f"if {self.choose(self.test(), 'step == k')}:", "return")
        return indented("for step in range(2):", before, leaving, after)

    def kinds(self, depth):
        own = [self.overwrite, self.reduction, self.scan, self.indexed, self.growing_list] * 2
        own += [self.algebra, self.rearrangement]
        own += [self.branch, self.branch, self.search, self.search] * (depth < 2)
        return super().kinds(depth) + own + [self.time_loop] * (3 if depth == 0 else 0)

    def function_of(self, first, second):
        return self.choose(*FUNCTIONS).format(first, second)

    def combine(self, operand, depth):
        if depth == 0 or self.rng.random() < 0.5:
            return super().combine(operand, depth)
        return self.function_of(self.combine(operand, depth - 1), operand())

    def pair(self):
        """A view, and an operand that broadcasts to it."""
        view = self.view()
        return view, self.like(np.shape(self.evaluate(view)))

    def overwrite(self):
        """An update in place that destroys what its own derivative needs."""
        v, same = self.pair()
        return self.choose(
            f"{v}[...] *= {same}",
            f"{v}[...] /= 2 + np.sin({same})",
            f"{v}[...] = {self.function_of(v, same)}",
            f"{v}[...] = {v}[::-1] * {same}",
            f"{v}[1:] *= {v}[:-1]",
            f"np.multiply({v}, {same}, out={v})",
            f"np.tanh({v}, out={v})",
            f"{v}[0], {v}[-1] = {v}[-1] * s, {v}[0] * {v}[-1]",
            f"{v}.sort()",
            f"s = {self.function_of('s', f'{v}.sum()')}",
        )

    def reduction(self):
        (v, same), axis = self.pair(), self.choose("", "axis=0", "axis=-1")
        kind = self.choose("prod", "prod", "mean", "var", "max", "min")
        value = self.choose(
            f"{v}.{kind}({axis})",
            f"({v} * {same}).{kind}({axis})",
            f"np.where({same} > 0, {v}, 0.0).prod({axis})",
            f"np.linalg.norm({v} + 0.3, {axis})",
            f"np.exp({v} - {v}.max()) / np.exp({v} - {v}.max()).sum()",
            f"np.median({v}, {axis})",
        )
        return f"{self.name()} = {value}"

    def scan(self):
        (v, same), new, axis = self.pair(), self.name(), self.choose(0, -1)
        kind = self.choose("cumsum", "cumprod", "maximum.accumulate", "minimum.accumulate")
        recurrence = f"{v}[i] = {self.function_of(f'{v}[i - 1]', f'{v}[i]')}"
        return self.choose(
            f"{new} = np.{kind}({v} * {same}, axis={axis})",
            f"{v}[...] = np.{kind}({v}, axis={axis})",
            f"{new} = np.cumprod(np.where({same} > 0, {v}, 0.0), axis={axis})",
            indented(f"for i in range(1, len({v})):", recurrence),
        )

    def indexed(self):
        """A gather or a scatter. `picks` repeats some indices."""
        (v, same), new = self.pair(), self.name()
        return self.choose(
            f"{new} = {v}[picks] * {same}",
            f"{new} = a[picks, picks % m] * x",
            f"{new} = {v}[np.argsort(x)]",
            f"{new} = {v}[np.argmax(x)] * s",
            f"{new} = np.take_along_axis({v}, np.argsort({same}, axis=0), axis=0)",
            f"{new} = np.bincount(picks, weights=x * x, minlength=n)",
            f"{new} = np.interp({v}, np.linspace(-1.1, 1.2, n), x)",
            f"{v}[picks] = {self.function_of(v, same)}",
            f"{v}[picks] *= {same}",
            f"{v}[{same} > 0] *= s",
            f"{v}[{v} > 0] = np.sin({v}[{v} > 0])",
            f"np.{self.choose('add', 'subtract', 'maximum', 'multiply')}.at({v}, picks, {same})",
            lines("picks = picks[picks]", f"{new} = x[picks] * x"),
        )

    def algebra(self):
        matrix = "(a @ a.T + np.eye(n))"
        value = self.choose(
            f"np.linalg.solve({matrix}, {self.choose('x', 'b')})",
            f"np.linalg.{self.choose('inv', 'det', 'cholesky')}({matrix})",
            f"np.outer({self.view()}, y)",
            f"np.trace({self.view()} @ c)",
            f"np.convolve(x, y, {self.choose('full', 'same', 'valid')!r})",
            f"np.fft.{self.choose('fft', 'rfft', 'ifft')}({self.view()}).imag * s",
        )
        return f"{self.name()} = {value}"

    def rearrangement(self):
        v, same = self.pair()
        value = self.choose(
            *(f"np.{name}({v})" for name in ("flip", "tril", "diag", "ravel")),
            *(f"np.{name}({v}, 2)" for name in ("tile", "repeat")),
            f"np.stack([{v}, {v} * {same}])",
            f"np.broadcast_to({same}, {v}.shape)",
            f"np.full((2, m), {v}.sum())",
            f"np.array([s, {v}.sum(), 1.0])",
        )
        return f"{self.name()} = np.sin({value})"

    def inner(self):
        """A statement for the body of another, whose variables may then be unbound."""
        before, depth = self.values, self.depth
        text = self.statement(depth + 1)
        self.values, self.depth = before, depth
        return text

    def test(self):
        return self.choose(f"{self.view()}.sum() > 0.1", "x[0] > y[-1]", "k > 0")

    def branch(self):
        new, (v, same) = self.name(), self.pair()
        first, second = self.rng.sample([v, f"{v}[::-1]", f"{v} * {same}", f"np.sin({v})"], 2)
        return lines(
            indented(f"if {self.test()}:", self.inner(), f"{new} = {first}"),
            indented("else:", f"{new} = {second}", self.choose("pass", self.inner())),
            self.choose("pass", f"{new} *= {new}"),
        )

    def search(self):
        """A loop whose length depends on the data."""
        new, turn, (v, same) = self.name(), f"round{self.name()}", self.pair()
        body = [f"{new} = 0.6 * {new} * np.cos({same})", self.choose("pass", self.inner())]
        jump = indented(f"if {self.test()}:", self.choose("break", "continue"))
        body.insert(self.rng.randrange(3), self.choose(jump, "pass"))
        goes_on = f"np.abs({new}).sum() > 0.05 and {turn} < 7"
        loop = self.choose(
            indented(f"while {goes_on}:", f"{turn} += 1", *body),
            indented("while True:", f"if not ({goes_on}): break", f"{turn} += 1", *body),
        )
        return lines(f"{new}, {turn} = {v} + 0.5, 0", loop)

    def growing_list(self):
        items, new, (v, same) = f"items{self.name()}", self.name(), self.pair()
        holds_arrays = self.rng.random() < 0.5  # which cannot be written in place
        first, other = (f"{v} * 1.0", same) if holds_arrays else ("x[0] * s", "x[step % n]")
        latest = f"{items}[{self.choose('-1', '-1', '0', f'len({items}) // 2')}]"
        append = f"{items}.append({self.function_of(latest, other)} + {latest})"
        body = [
            self.choose(append, append, indented("if x[step % n] > 0:", append)),
            self.choose("pass", "pass" if holds_arrays else f"{latest} *= s", self.overwrite()),
        ]
        value = self.choose(f"np.array({items})", f"sum({items})", f"{latest} * {items}[0]")
        loop = indented(f"for step in range({self.choose('n', 'k + 2', '5')}):", *body)
        return lines(f"{items} = [{first}]", loop, f"{new} = {value}")

    def time_loop(self):
        """A nonlinear simulation, with steps enough for several checkpoints."""
        first, second, total = self.name(), self.name(), self.name()
        grids = self.choose(("a", "b"), (first, second), (first, "b"))

        def line():
            u, v = self.rng.sample(grids, 2)
            w = self.choose(u, v)
            return self.choose(
                f"{u}[1:-1] = 0.5 * {self.function_of(f'{w}[:-2]', f'{v}[2:]')}",
                f"{u}[1:-1, 1:-1] += 0.2 * np.sin({w}[:-2, 1:-1] * {v}[1:-1, 2:])",
                f"{u} = 0.5 * {self.function_of(u, self.choose(v, 'y', 's'))}",
                f"{u}, {v} = {v}, {u}",
                f"{u}, {v} = {v}, np.tanh({u} - s * {v})",
                f"{u} = np.tanh(0.3 * {w} @ c @ {v})",
                f"{u} = np.roll({u}, 1, axis={self.choose(0, 1)}) * np.cos({w}[picks])",
                f"{u}[step % n] *= np.cos({w}[-1])",
                f"{total} {self.choose('+=', '*=')} np.cos(({u} * {v}).sum())",
                f"if {u}[0, 0] > {v}[-1, -1]:\n    {u} *= np.cos({w})",
                f"for i in range(n):\n    {u}[i, 0] = np.sin({u}[i - 1, 0] * {v}[i, -1])",
            )

        body = [line() for _ in range(self.rng.randint(1, 4))]
        if self.rng.random() < 0.25:
            body.insert(self.rng.randrange(len(body)), self.inner())
        if self.rng.random() < 0.2:
            jump = f"if step > 3 and {grids[0]}[0, 0] > 0:\n    {self.choose('break', 'continue')}"
            body.insert(self.rng.randrange(len(body) + 1), jump)
        turns, turn = self.choose("5", "10", "4 * k", "n + k + 2"), f"round{self.name()}"
        counting = f"step, {turn} = {turn}, {turn} + 1"
        loop = self.choose(
            indented(f"for step in range({turns}):", *body),
            indented(f"for step in range({turns}, 0, -{self.choose(1, 2)}):", *body),
            lines(f"{turn} = 0", indented(f"while {turn} < {turns}:", counting, *body)),
        )
        return lines(f"{first}, {second}, {total} = a * s, np.sin(b), x.sum()", loop)

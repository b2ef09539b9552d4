"""Programs of any length, written as source: each generator takes a size and gives a module."""

import random

import numpy as np

_FORMULAS = (
    "{0} / (1 + {1} * {1})",
    "np.sqrt(np.abs({0} - {1}) + 0.1)",
    "np.where({0} > {1}, {0}, {2})",
    "0.5 * ({0} + {1} * {2})",
)


def _function(parameters, lines):
    return "\n    ".join([f"import numpy as np\ndef program({parameters}):", *lines]) + "\n"


def _vectors(count):
    return tuple(np.random.default_rng(0).random((count, 11)))


def _formulas(size, is_chained=False):
    choices = random.Random(0)
    for k in range(3, size + 3):
        recent = [f"v{choices.randrange(max(k - 10, 0), k)}" for _ in range(3)]
        recent[0] = f"v{k - 1}" if is_chained else recent[0]
        yield f"v{k} = {_FORMULAS[k % 4].format(*recent)}"


def formulas(size):
    """Statements that use recent temporaries again. Some are never used."""
    lines = [*_formulas(size), f"return v{size + 2} + v{size + 1} + v{size}"]
    return _function("v0, v1, v2", lines), _vectors(3)


def formulas_with_many_results(size):
    """Each statement is used, and every fifth is returned."""
    results = ", ".join(f"v{k}" for k in range(size + 2, 2, -5))
    return _function("v0, v1, v2", [*_formulas(size, True), f"return {results}"]), _vectors(3)


def updates(size):
    lines = [f"{'ab'[k % 2]} += {k + 1} * c - 0.5 * {'ba'[k % 2]}" for k in range(size)]
    return _function("a, b, c", lines), _vectors(3)


def scalar_statements(size):
    lines = [f"a[{k % 7}] = a[{(k + 3) % 7}] * 0.5 + b[{k % 5}]" for k in range(size)]
    return _function("a, b", lines), _vectors(2)


def terms(size):
    products = (f"{k + 0.5} * u**{k % 3} * v**{k % 4} * w**{k % 5}" for k in range(size))
    return _function("u, v, w", [f"return {' + '.join(products)}"]), _vectors(3)


def stencils(size):
    lines = [f"a = np.pad(a[2:] + {k + 1} * a[:-2], 1) / {k + 2}" for k in range(size)]
    return _function("a", [*lines, "return a"]), _vectors(1)


def written_layers(size):
    layer = ["x = np.tanh(x @ w)", "x = x - x.mean(-1, keepdims=True)"]
    x, w = np.random.default_rng(0).random((2, 11, 11))
    return _function("x, w", [*layer * size, "return x"]), (x, w)


def listed_layers(size):
    lines = ["for w, b in layers:", "    x = np.tanh(x @ w + b)", "return x"]
    x, *weights = np.random.default_rng(0).random((size + 1, 11, 11))
    return _function("x, layers", lines), (x, [(w, w[0].copy()) for w in weights])


def listed_numbers(size):
    lines = ["y = np.zeros_like(x)", "for c in numbers:", "    y = y * x + c", "return y"]
    return _function("x, numbers", lines), (*_vectors(1), [k + 0.5 for k in range(size)])


GENERATORS = (
    *(formulas, formulas_with_many_results, updates, scalar_statements, terms, stencils),
    *(written_layers, listed_layers, listed_numbers),
)

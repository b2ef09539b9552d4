"""Writes transformations.md, and the end of supported.md, from the registries."""

import difflib
import inspect
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import scipy

import dataflow as df
from dataflow.support import machine
from dataflow.transformations.framework.registry import REGISTRY
from dataflow.transformations.pipelines.simplify import PASSES
from docs.functions import GENERAL, NUMERICAL, functions_of
from tests.transformations.test_library import RULES

PAGE = Path(__file__).with_name("transformations.md")
OPENING = """# Transformations

<!-- Written by `python -m docs.generate`. Edit the docstrings, not this page. -->

`g.matches(name)` lists where one applies, `g.explain(name)` says why not elsewhere, and
`g.apply(name, at=..., **options)` gives a new graph or raises `df.Refused`.
You can also [write your own](writing-transformations.md).

Each example is the change that the transformation makes to the [text form](ir.md) of a small
program: `-` marks a line before, `+` a line after, and `...` what is left out. The programs take
two matrices, `a` and `b`, of shape `[N, M]`. They are in
[test_library.py](../tests/transformations/test_library.py), which checks their results. The
examples are for four threads and AVX2."""

# The title of the section for each subpackage of transformations/, in the order of the page.
GROUPS = {
    "simplify": "Simplification",
    "loops": "Loops",
    "memory": "Memory",
    "algebra": "Algebra",
    "cpu": "CPU schedules",
    "gpu": "GPU schedules",
    "distribution": "Distribution",
    "differentiation": "Differentiation",
    "lower": "Lowering",
}
MOST_LINES, MOST_COLUMNS = 12, 110  # of the removed or the added lines of an example


def excerpt(before, after):
    """Return the lines that differ between two texts, shortened, in the style of a diff."""
    old, new = before.splitlines(), after.splitlines()
    room = {"-": MOST_LINES, "+": MOST_LINES}
    lines = []
    for line in list(difflib.unified_diff(old, new, n=1))[3:]:
        mark, text = line[0], line[1:]
        if mark in room:
            room[mark] -= 1
        if mark == "@" or room.get(mark, min(room.values())) < 0:
            line = "  ..."
        elif len(text) > MOST_COLUMNS:
            line = f"{mark} {text[: MOST_COLUMNS - 3]}..."
        else:
            line = f"{mark} {text}"
        if line != "  ..." or lines[-1:] != [line]:
            lines.append(line)
    return "\n".join(lines)


def example(name):
    """Apply a transformation to its test program, and return the call and what it changes."""
    rule = RULES[name]
    processor = mock.patch.multiple(
        machine, _features=lambda: frozenset(["SSE2", "AVX", "FMA3"]), _caches=dict
    )
    with processor, df.config.override(threads=4):
        before = rule.applies()
        after = before.apply(name, **rule.options)
    options = "".join(f", {option}={value!r}" for option, value in rule.options.items())
    return f"```diff\n# g.apply({name!r}{options})\n{excerpt(repr(before), repr(after))}\n```"


def section(transformation):
    kinds = (
        " or ".join(f"`{each.__name__}`" for each in getattr(kind, "__args__", [kind]))
        for kind in transformation.kinds
    )
    facts = [f"Applies to: {', then '.join(kinds) or 'the whole graph'}."]
    options = {k: str(v) if isinstance(v, str) else v for k, v in transformation.options.items()}
    if options:
        facts.append(f"Options: {', '.join(f'`{k}={v!r}`' for k, v in options.items())}.")
    name, description = transformation.name, inspect.getdoc(transformation.function)
    if name in PASSES:
        facts.append("Part of `simplify()`.")
    shown = example(name) if transformation.keeps_result else "See [gradients.md](gradients.md)."
    return f"### {name}\n\n{description}\n\n{' '.join(facts)}\n\n{shown}"


def page():
    groups = {package: [] for package in GROUPS}
    for name, transformation in sorted(REGISTRY.items()):
        path = transformation.function.__module__.split(".")
        if path[0] == "dataflow":
            groups[path[2]].append(name)
    contents, sections = ["| Purpose | Transformations |", "|---|---|"], []
    for package, names in groups.items():
        title = GROUPS[package]
        contents.append(f"| {title} | {', '.join(f'[{name}](#{name})' for name in names)} |")
        summary = inspect.getdoc(sys.modules[f"dataflow.transformations.{package}"])
        sections += [f"## {title}\n\n{summary}", *(section(REGISTRY[name]) for name in names)]
    return "\n\n".join([OPENING, "\n".join(contents), *sections]) + "\n"


SUPPORTED = PAGE.with_name("supported.md")
MARK = "<!-- The rest is written by `python -m docs.generate`. -->\n"
REFUSED = {"as_strided", "isnat"}  # registered only to say why
VERSIONS = "Python {}.{}, NumPy {} and SciPy {}".format(
    *sys.version_info[:2], np.__version__, scipy.__version__
)


def supported_page():
    parts = [
        SUPPORTED.read_text().partition(MARK)[0] + MARK.strip(),
        f"As of {VERSIONS}.\nNumPy's ufuncs come with `reduce`, `accumulate`, `reduceat`, `outer` "
        "and `at`.",
    ]
    for path in (*NUMERICAL, *GENERAL):
        names = ", ".join(f"`{name}`" for name in functions_of(path) if name not in REFUSED)
        parts.append(textwrap.fill(f"**{path}**: {names}", 100))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    SUPPORTED.write_text(supported_page())

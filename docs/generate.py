"""Writes transformations.md, and the end of supported.md, from the registries."""

import inspect
import sys
import textwrap
from pathlib import Path

import numpy as np
import scipy

from dataflow.transformations.framework.registry import REGISTRY
from dataflow.transformations.pipelines.simplify import PASSES
from docs.functions import GENERAL, NUMERICAL, functions_of

PAGE = Path(__file__).with_name("transformations.md")
OPENING = """# Transformations

<!-- Written by `python -m docs.generate`. Edit the docstrings, not this page. -->

`g.matches(name)` lists where one applies, `g.explain(name)` says why not elsewhere, and
`g.apply(name, at=..., **options)` gives a new graph or raises `df.Refused`.
You can also [write your own](writing-transformations.md)."""


def section(transformation):
    kinds = (
        " or ".join(f"`{each.__name__}`" for each in getattr(kind, "__args__", [kind]))
        for kind in transformation.kinds
    )
    facts = [f"Applies to: {', then '.join(kinds) or 'the whole graph'}."]
    options = {k: str(v) if isinstance(v, str) else v for k, v in transformation.options.items()}
    if options:
        facts.append(f"Options: {', '.join(f'`{k}={v!r}`' for k, v in options.items())}.")
    if transformation.name in PASSES:
        facts.append("Part of `simplify()`.")
    description = inspect.getdoc(transformation.function)
    return f"## {transformation.name}\n\n{description}\n\n{' '.join(facts)}"


def page():
    own = (t for _, t in sorted(REGISTRY.items()) if t.function.__module__.startswith("dataflow."))
    return "\n\n".join([OPENING, *map(section, own)]) + "\n"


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

"""Resolves a command-line argument to a graph: a saved one, or that of `file.py:function`."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from dataflow.errors import Error
from dataflow.graph import Graph, opened
from dataflow.jit import Program, program
from dataflow.transformations.framework.registry import hint

_ADVICE = "Give example arguments, as in --args 'np.ones((4, 5)), steps=10', or annotate them."


def graph_at(specifier: str, args: str | None) -> Graph:
    """Load or build a graph. A malformed specifier raises ValueError, and any other fault Error."""
    file, colon, name = specifier.rpartition(":")
    if specifier.endswith(".py"):
        raise ValueError(f"name a function in that file, as in {specifier}:FUNCTION")
    if not (colon and file.endswith(".py")):
        if args is not None:
            raise ValueError("--args is for FILE.py:FUNCTION; a saved graph needs none")
        return opened(Path(specifier), None)
    with redirect_stdout(sys.stderr):  # what the file prints must not end up in a picture
        names = vars(_imported(Path(file)))
        found = _named(names, name, file)
        if isinstance(found, Graph):
            return found
        given, keywords = _evaluated(args or "", names)
        try:
            return found.graph(*given, **keywords)
        except (TypeError, NameError, OverflowError) as error:
            raise Error(f"No graph of {name} can be built: {error}.", advice=_ADVICE) from None


def _imported(path: Path) -> ModuleType:
    """Import a file with its folder on `sys.path`. Its `__main__` block does not run."""
    if not path.is_file():
        raise Error(f"There is no file {path}.")
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_file"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    with _users_code(f"Importing {path}"):
        spec.loader.exec_module(module)
    return module


def _named(names: dict[str, Any], name: str, file: str) -> Program | Graph:
    usable = [
        key for key, value in names.items() if isinstance(value, FunctionType | Program | Graph)
    ]
    if name not in usable:
        raise Error(f"{file} has no function or graph {name!r}{hint(name, usable) or '.'}")
    return program(names[name]) if isinstance(names[name], FunctionType) else names[name]


def _evaluated(args: str, names: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Evaluate the text of --args as a call's arguments, with the file's globals and `np`.

    The user typed it, so it is trusted.
    """
    with _users_code("--args"):
        return eval(
            compile(f"(lambda *a, **k: (a, k))({args}\n)", "--args", "eval"), {"np": np} | names
        )


@contextmanager
def _users_code(what: str) -> Iterator[None]:
    """Turn an exception of the user's code into an Error that shows only the user's frames."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f
            for f in frames
            if f.filename not in (__file__, "--args") and "<frozen" not in f.filename
        ]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        raise Error(f"{what} failed:\n{''.join(lines)}") from None

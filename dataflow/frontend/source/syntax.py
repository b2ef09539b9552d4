"""The syntax tree of a function, checked to be what Python is really running."""

from __future__ import annotations

import ast
import dis
import inspect
import io
import linecache
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from types import CodeType, FunctionType
from typing import Any

from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.source.desugaring import mangle_private_names, rewrite_matches
from dataflow.support.concurrency import without_warnings
from dataflow.support.pickling import possible_sources
from dataflow.support.source_text import source_text

Definition = ast.FunctionDef | ast.Lambda
_PADDING = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


@dataclass(frozen=True)
class File:
    name: str
    lines: tuple[str, ...]

    def source(self, node: ast.expr | ast.stmt) -> Source:
        line = self.lines[node.lineno - 1].rstrip()
        text, encoded = line.lstrip(), line.encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        start, stop = (
            len(encoded[:offset].decode()) - (len(line) - len(text))
            for offset in (node.col_offset, end)
        )
        return Source(self.name, node.lineno, text, (start, stop))


def definition_of(function: FunctionType) -> tuple[Definition, File]:
    code = function.__code__
    for _ in range(2):
        file = _file(code.co_filename, source_text(function))
        if definition := _find(file, code):
            return definition, file
        linecache.checkcache(code.co_filename)
    for other in starmap(_file, possible_sources(function)):
        if definition := _find(other, code):
            return definition, other
    place = Source(code.co_filename, code.co_firstlineno, f"def {function.__name__}(...)")
    if not file.lines:
        cause = f"Python keeps no source for {function.__name__}."
        raise UnsupportedError(cause, place, "Define it in a file or in a notebook cell.")
    cause = f"The source of {function.__name__} is not the code that Python loaded."
    raise UnsupportedError(cause, place, "If the file was edited, reload its module.")


def _file(name: str, text: str) -> File:
    # Unlike splitlines, this begins no line at a form feed, and nor does Python.
    return File(name, tuple(io.StringIO(text, newline=None)))


@lru_cache(maxsize=512)
def _find(file: File, code: CodeType) -> Definition | None:
    definitions, compiled = _parse(file)
    here = [d for d in definitions if _first_line(d) == code.co_firstlineno]
    if any(name.startswith("@") for name in code.co_names):  # pytest has rewritten its asserts
        return next((d for d in here if getattr(d, "written_name", None) == code.co_name), None)
    if not any(
        c.co_firstlineno == code.co_firstlineno and _gist(c) == _gist(code) for c in compiled
    ):
        return None
    here = [d for d in here if getattr(d, "written_name", "<lambda>") == code.co_name]
    if len(here) > 1:  # lambdas on one line: take the innermost that holds all the code
        spots = [
            (line, a) for line, _, a, b in code.co_positions() if line and a is not None and a != b
        ]
        here = [d for d in here if all(_covers(d, *spot) for spot in spots)]
    return here[-1] if here else None


def _covers(definition: Any, line: int, column: int) -> bool:
    body = definition.body
    return bool(
        (body.lineno, body.col_offset) <= (line, column) < (body.end_lineno, body.end_col_offset)
    )


@lru_cache(maxsize=64)
def _parse(file: File) -> tuple[list[Definition], list[CodeType]]:
    text, flags = "".join(file.lines), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        tree, module = without_warnings(
            lambda: (ast.parse(text), compile(text, file.name, "exec", flags, True))
        )
    except SyntaxError:
        return [], []
    mangle_private_names(tree)
    rewrite_matches(tree)
    return [node for node in ast.walk(tree) if isinstance(node, Definition)], list(_nested(module))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _first_line(definition: Definition) -> int:
    return min(node.lineno for node in (definition, *getattr(definition, "decorator_list", ())))


def _gist(code: CodeType) -> list[Any]:
    """Its parameters and steps: the same whether it was compiled with its whole file or alone."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect_left(offsets, step.argval)
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        return _gist(value) if isinstance(value, CodeType) else _spelled(value)

    # A method of what the file imports is loaded as an attribute.
    names = [step.opname.replace("METHOD", "ATTR").replace("_BORROW", "") for step in steps]
    counts = code.co_posonlyargcount, code.co_argcount
    return [inspect.getargs(code), counts, names, *map(operand, steps)]


def _spelled(value: object) -> object:
    return value if isinstance(value, frozenset) else repr(value)

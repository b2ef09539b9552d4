"""Finds the syntax tree of a function, and verifies it against the bytecode that Python runs."""

from __future__ import annotations

import ast
import dis
import inspect
import io
import linecache
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, starmap
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.source.desugaring import mangle_private_names, rewrite_matches
from dataflow.support.concurrency import without_warnings
from dataflow.support.frozen import Frozen
from dataflow.support.pickling import possible_sources
from dataflow.support.source_text import source_text

Definition = ast.FunctionDef | ast.Lambda
_PADDING = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class File(Frozen, eq=False):
    """A source file or a notebook cell."""

    name: str
    lines: tuple[str, ...]

    @lru_cache(maxsize=4096)  # noqa: B019
    def source(self, node: ast.expr | ast.stmt) -> Source:
        """Return the location of a syntax node, with its columns in characters."""
        line = self.lines[node.lineno - 1].rstrip()
        text, encoded = line.lstrip(), line.encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        start, stop = (
            len(encoded[:offset].decode()) - (len(line) - len(text))
            for offset in (node.col_offset, end)
        )
        return Source(self.name, node.lineno, text, (start, stop))


class Refusal(ast.Name):
    """In a generated definition, an expression that is refused if it is reached."""

    cause: str


class Final(ast.Name):
    """In a generated definition, a read of a variable that gives Unbound if it has no value."""


generated: WeakKeyDictionary[FunctionType, tuple[Definition, File]] = WeakKeyDictionary()


def definition_of(function: FunctionType) -> tuple[Definition, File]:
    """Return a function's syntax tree and its file, or refuse it if the source is not found."""
    if function in generated:
        return generated[function]
    code = function.__code__
    for _ in range(2):
        file = _file(code.co_filename, source_text(function))
        if function.__globals__.get("__name__", "").startswith("dataflow.frontend."):
            file = _excerpt(file, code.co_firstlineno)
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


@lru_cache(maxsize=64)
def _file(name: str, text: str) -> File:
    # Unlike splitlines, this begins no line at a form feed, and nor does Python.
    return File(name, tuple(io.StringIO(text, newline=None)))


@lru_cache(maxsize=512)
def _excerpt(file: File, line: int) -> File:
    """Blank out all of one of our own files but its imports of modules and one definition.

    A program uses few functions of each, and parsing the rest would be a tenth of the frontend's
    work. Our formatter puts two empty lines between definitions.
    """
    ends = [k for k, pair in enumerate(pairwise(file.lines)) if pair == ("\n", "\n")]
    start = max((k for k in ends if k < line), default=0)
    stop = min((k for k in ends if k >= line), default=len(file.lines))
    lines, imports = enumerate(file.lines), ("import ", "from __future__ ")
    kept = (x if start <= k < stop or x.startswith(imports) else "\n" for k, x in lines)
    return File(file.name, tuple(kept))


@lru_cache(maxsize=512)
def _find(file: File, code: CodeType) -> Definition | None:
    """Return the definition of a code object in a file, if it compiles to that very code."""
    definitions, compiled = _statements_at(file, code.co_firstlineno)
    here = [d for d in definitions if _first_line(d) == code.co_firstlineno]
    if any(name.startswith("@") for name in code.co_names):  # pytest has rewritten its asserts
        return next((d for d in here if _written_name(d) == code.co_name), None)
    candidates = [other for other in compiled if other.co_firstlineno == code.co_firstlineno]
    if code not in candidates and _normalized(code) not in map(_normalized, candidates):
        return None
    here = [d for d in here if _written_name(d) == code.co_name]
    return _lambda_of(code, here) if len(here) > 1 else next(iter(here), None)


def _lambda_of(code: CodeType, on_line: list[Any]) -> Definition | None:
    """Choose among the lambdas on one line: the innermost that holds all the code.

    Code may have no columns, as that of a constant in Python 3.12. Then its bytecode must match.
    """
    spots = [
        (line, a) for line, _, a, b in code.co_positions() if line and a is not None and a != b
    ]
    if spots:
        found = [d for d in on_line if all(_covers(d, *spot) for spot in spots)]
    else:
        alone = {d: _compiled_alone(d, code.co_freevars) for d in on_line}
        found = [d for d in on_line if _normalized(alone[d]) == _normalized(code)]
    return found[-1] if found else None


def _compiled_alone(definition: ast.Lambda, free: tuple[str, ...]) -> CodeType:
    """Compile a lambda outside its file, within another that binds its free variables."""
    tree: Any = ast.parse(f"lambda {', '.join(free)}: 0", mode="eval")
    tree.body.body = definition
    code = without_warnings(lambda: compile(tree, "", "eval", 0, True))
    for _ in range(2):  # a lambda's own code comes after any in its defaults
        *_, code = (x for x in code.co_consts if isinstance(x, CodeType))
    return code


def _covers(definition: Any, line: int, column: int) -> bool:
    """Whether a position is inside the body of a lambda."""
    body = definition.body
    return bool(
        (body.lineno, body.col_offset) <= (line, column) < (body.end_lineno, body.end_col_offset)
    )


def _written_name(definition: Definition) -> str:
    """Return a definition's name before mangling."""
    return getattr(definition, "written_name", getattr(definition, "name", "<lambda>"))


@lru_cache(maxsize=64)
def _parse(file: File) -> list[ast.stmt]:
    try:
        return without_warnings(lambda: ast.parse("".join(file.lines))).body
    except SyntaxError:
        return []


def _statements_at(file: File, line: int) -> tuple[list[Definition], list[CodeType]]:
    """Return the definitions in the top-level statements on a line, and their code objects.

    The rest of the file is not looked at, since a program uses few of its functions.
    """
    spans = ((_first_line(x), x.end_lineno or line) for x in _parse(file))
    parts = [_compiled(file, k) for k, (first, last) in enumerate(spans) if first <= line <= last]
    return [d for part, _ in parts for d in part], [code for _, part in parts for code in part]


@lru_cache(maxsize=512)
def _compiled(file: File, position: int) -> tuple[list[Definition], list[CodeType]]:
    """Compile one statement after the imports, which affect its bytecode. Then desugar it."""
    statement = _parse(file)[position]
    imports = [x for x in _parse(file) if isinstance(x, ast.Import | ast.ImportFrom)]
    module, flags = ast.Module([*imports, statement], []), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        code = without_warnings(lambda: compile(module, file.name, "exec", flags, True))
    except SyntaxError:
        return [], []
    except RecursionError:  # a tree is converted with less stack than a text is parsed
        code = without_warnings(
            lambda: compile("".join(file.lines), file.name, "exec", flags, True)
        )
    text = "".join(file.lines[_first_line(statement) - 1 : statement.end_lineno])
    if re.search(r"\b(class|match)\b", text):
        # Another thread may compile the same tree, so it must not change.
        statement = _parse.__wrapped__(file)[position]
        mangle_private_names(statement)
        rewrite_matches(statement)
    return [x for x in ast.walk(statement) if isinstance(x, Definition)], list(_nested(code))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _first_line(statement: ast.stmt | Definition) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _normalized(code: CodeType) -> list[Any]:
    """Return a form of bytecode that is the same whether it was compiled alone or in its file."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect_left(offsets, step.argval)
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        return _normalized(value) if isinstance(value, CodeType) else _spelled(value)

    # A method of what the file imports is loaded as an attribute.
    names = [step.opname.replace("METHOD", "ATTR").replace("_BORROW", "") for step in steps]
    counts = code.co_posonlyargcount, code.co_argcount
    return [inspect.getargs(code), counts, names, *map(operand, steps)]


def _spelled(value: object) -> object:
    return value if isinstance(value, frozenset) else repr(value)

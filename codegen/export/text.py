"""Utilities for C text: safe quoting of the user's strings, and removal of unused variables."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dataflow.codegen.c.printer import braces

WIDTH = 100
_WORD = re.compile(r"[A-Za-z_]\w*")
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_DECLARATION = re.compile(r"(?!return |goto )(?:const )?(?:struct )?\w+ \*?(\w+)(?: = |\[|;)")
_ASSIGNED = re.compile(r"\w+(\[.*\])?(\.\w+)? = ")
_PARAMETER = re.compile(r"(\w+)(?=,|\) \{$)")
_LABEL = re.compile(r"\} (\w+):;")


def comment(text: str) -> str:
    """Return a one-line C comment.

    A trailing backslash, or its trigraph, would continue the comment, so a full stop follows it.
    """
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return re.sub(r"(\\|\?\?/)$", r"\1.", f"// {shown}".rstrip())


def paragraph(text: str, indent: str = "") -> list[str]:
    """Wrap text into comment lines."""
    lines = textwrap.wrap(text, WIDTH - 3, initial_indent=indent, subsequent_indent=indent * 2)
    return list(map(comment, lines))


def string(text: str) -> str:
    """Return a C string literal."""
    plain = {ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\"}
    escaped = "".join(
        plain.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in text.encode(errors="backslashreplace")
    )
    return '"{}"'.format(re.sub(r"(?<=\?)\?", r"\\?", escaped))  # two would begin a trigraph


def literal(value: np.generic) -> str:
    """Spell a NumPy scalar as a C constant expression."""
    if isinstance(value, np.complexfloating):
        return braces(map(literal, (value.real, value.imag)))
    if not isinstance(value, np.floating):
        number = int(value.item())
        if number == -(2**63):
            return "INT64_MIN"
        return f"{number}u" if number >= 2**63 else str(number)
    if np.isfinite(value):
        suffix = "f" if value.itemsize == 4 else ""
        return repr(float(np.format_float_scientific(value))) + suffix
    sign = "-" if np.signbit(value) else ""
    return sign + ("NAN" if np.isnan(value) else "INFINITY")


def prototype(head: str, parameters: Sequence[str]) -> str:
    """Return a function prototype, with one parameter a line if it is too long."""
    line = f"{head}({', '.join(parameters)})"
    return line if len(line) < WIDTH - 2 else f"{head}(\n    " + ",\n    ".join(parameters) + ")"


def tidied(lines: Sequence[str]) -> list[str]:
    """Remove unused variables and labels from printed functions, so they compile without warnings.

    Unused parameters and variables that are only assigned are cast to void. The scan goes
    backwards, and matches each declaration with the pending uses of its name in its block.
    """
    targets = set(re.findall(r"goto (\w+);", "\n".join(lines)))
    uses: dict[str, list[tuple[int, bool]]] = defaultdict(list)  # where, and whether it reads
    ends: dict[int, int] = {}  # of the enclosing blocks, by the indent of the closing brace
    kept: list[str] = []

    def take_uses(name: str, end: int) -> list[bool]:
        found = []
        while uses[name] and uses[name][-1][0] < end:
            found.append(uses[name].pop()[1])
        return found

    for place, line in reversed(list(enumerate(lines))):
        code, indent = _STRING.sub("", line).lstrip(), len(line) - len(line.lstrip())
        if code.startswith("//"):
            if kept and not kept[-1].lstrip().startswith(("//", "}")):
                kept.append(line)
            continue
        if code.startswith("}"):
            ends[indent] = place
            if (label := _LABEL.match(code)) and label[1] not in targets:
                line = " " * indent + "}"
        elif not indent and code.endswith(") {"):
            unused = [x for x in _PARAMETER.findall(code) if not take_uses(x, ends[0])]
            if unused:
                kept.append("    " + " ".join(f"(void){x};" for x in unused))
        elif indent and (declared := _DECLARATION.match(code)):
            reads, code = take_uses(declared[1], ends[indent - 4]), code[declared.end(1) :]
            if not reads:  # another statement may follow on its line
                if not (code := code.partition("; ")[2]):
                    continue
                line = " " * indent + code
            elif not any(reads):
                kept.append(f"{' ' * indent}(void){declared[1]};")
        for word in _WORD.finditer(code):
            uses[word[0]].append((place, bool(word.start() or not _ASSIGNED.match(code))))
        kept.append(line)
    return kept[::-1]

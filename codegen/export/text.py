"""A user's words as C that means nothing else, and functions without what they never use."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100
_WORD = re.compile(r"[A-Za-z_]\w*")
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_DECLARATION = re.compile(r"(?!return |goto )(const )?(?:struct )?\w+ \*?(\w+)(?: = |\[|;)")
_ASSIGNED = re.compile(r"^\w+(?=(\[.*\])?(\.\w+)? = )")
_PARAMETER = re.compile(r"(\w+)(?=,|\) \{$)")
_LABEL = re.compile(r"\} (\w+):;")


def comment(text: str) -> str:
    """One line. A backslash at its end, or the trigraph for one, would take in the next."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return re.sub(r"(\\|\?\?/)$", r"\1.", f"// {shown}".rstrip())


def paragraph(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(text, WIDTH - 3, initial_indent=indent, subsequent_indent=indent * 2)
    return list(map(comment, lines))


def string(text: str) -> str:
    plain = {ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\"}
    escaped = "".join(
        plain.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in text.encode(errors="backslashreplace")
    )
    return '"{}"'.format(re.sub(r"(?<=\?)\?", r"\\?", escaped))  # two would begin a trigraph


def braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def prototype(head: str, parameters: Sequence[str]) -> str:
    line = f"{head}({', '.join(parameters)})"
    return line if len(line) < WIDTH - 2 else f"{head}(\n    " + ",\n    ".join(parameters) + ")"


def tidied(lines: Sequence[str]) -> list[str]:
    """Printed functions without unused constants and labels. Other unused names are cast to void.

    It goes backwards, and knows where each name is next mentioned and where each block ends.
    """
    targets = set(re.findall(r"goto (\w+);", "\n".join(lines)))
    mentioned: dict[str, int] = {}
    read: dict[str, int] = {}
    ends: dict[int, int] = {}  # by the indent of the closing brace
    kept: list[str] = []
    for place, line in reversed(list(enumerate(lines))):
        code = _STRING.sub("", line).lstrip()
        indent = len(line) - len(line.lstrip())
        if code.startswith("//"):
            if kept and not kept[-1].lstrip().startswith(("//", "}")):
                kept.append(line)
            continue
        if code.startswith("}"):
            ends[indent] = place
            if (label := _LABEL.match(code)) and label[1] not in targets:
                line = " " * indent + "}"
        elif not indent and code.endswith(") {"):
            names = _PARAMETER.findall(code)
            unused = [x for x in names if mentioned.get(x, len(lines)) > ends[0]]
            kept += ["    " + " ".join(f"(void){x};" for x in unused)] * bool(unused)
        elif indent and (declared := _DECLARATION.match(code)):
            is_constant, name = declared.groups()
            if (mentioned if is_constant else read).get(name, len(lines)) > ends[indent - 4]:
                if is_constant:
                    continue
                kept.append(f"{' ' * indent}(void){name};")
        mentioned |= dict.fromkeys(_WORD.findall(code), place)
        read |= dict.fromkeys(_WORD.findall(_ASSIGNED.sub("", code)), place)
        if declared := _DECLARATION.match(code):
            read.pop(declared[2], None)  # an outer variable of this name is another
        kept.append(line)
    return kept[::-1]

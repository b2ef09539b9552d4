"""A user's words as C that means nothing else, and functions without what they never use."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence

WIDTH = 100
_WORD = re.compile(r"[A-Za-z_]\w*")
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_DECLARATION = re.compile(r"(?!return |goto )(?:const )?(?:struct )?\w+ \*?(\w+)(?: = |\[|;)")
_ASSIGNED = re.compile(r"\w+(\[.*\])?(\.\w+)? = ")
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
    """Printed functions without unused variables and labels. What must stay is cast to void.

    It goes backwards, with the uses of each name that no declaration has claimed yet.
    """
    targets = set(re.findall(r"goto (\w+);", "\n".join(lines)))
    uses: dict[str, list[tuple[int, bool]]] = defaultdict(list)  # where, and whether it reads
    ends: dict[int, int] = {}  # of the blocks at hand, by the indent of the closing brace
    kept: list[str] = []

    def claimed(name: str, end: int) -> list[bool]:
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
            unused = [x for x in _PARAMETER.findall(code) if not claimed(x, ends[0])]
            kept += ["    " + " ".join(f"(void){x};" for x in unused)] * bool(unused)
        elif indent and (declared := _DECLARATION.match(code)):
            reads, code = claimed(declared[1], ends[indent - 4]), code[declared.end(1) :]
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

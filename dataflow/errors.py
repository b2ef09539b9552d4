"""The errors that the compiler raises, and the place in the user's code that they point to."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from pathlib import PurePath

# The file of a notebook's cell is a number that means nothing to its reader.
_CELL = re.compile(r"ipykernel_\d+/\d+\.py$|ipython-input-\d")
# A note on the exception of a signal, such as KeyboardInterrupt.
HALF_WRITTEN = "Compiled code was stopped in mid-statement, so its arguments may be half-written."


@dataclass(frozen=True)
class Source:
    """One line of the user's code, and the columns of `text` that a node came from."""

    file: str
    line: int
    text: str = ""
    columns: tuple[int, int] = (0, 0)

    @property
    def place(self) -> str:
        """The file's name and the line number, as a message shows them."""
        if _CELL.search(self.file):
            return f"line {self.line}"
        return f"{PurePath(self.file).name}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}    {self.text}"

    def underlined(self) -> str:
        """Return the line, with carets under the columns unless they span all of it."""
        start, end = self.columns
        if not 0 < end - start < len(self.text):
            return f"  {self}"
        return f"  {self}\n  {' ' * (len(self.place) + 4 + start)}{'^' * (end - start)}"


class Error(Exception):
    """The base of every error of the compiler: a cause, where it lies, and what to do next."""

    def __init__(self, cause: str, source: Source | None = None, advice: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.source = source
        self.advice = advice

    def __str__(self) -> str:
        excerpt = f"\n\n{self.source.underlined()}" if self.source else ""
        return f"{self.cause}{excerpt}{self._details()}\n\n{self.advice}".rstrip()

    def _details(self) -> str:
        return ""


class UnsupportedError(Error):
    """The function uses something that cannot be compiled. Nothing has run."""

    calls: tuple[Source, ...] = ()  # the calls that led to `source`, from the innermost
    others: tuple[UnsupportedError, ...] = ()  # the function's other blockers

    def __str__(self) -> str:
        return "\n\nAlso: ".join([super().__str__(), *map(str, self.others)])

    def _details(self) -> str:
        return "".join(f"\n\ncalled from\n{call.underlined()}" for call in self.calls)


class PastLimit(UnsupportedError):
    """The function is too large for a limit, so no other way of compiling it is tried."""


class HugeInteger(UnsupportedError, OverflowError):
    """An argument is a Python integer that does not fit in 64 bits."""


def too_deep(source: Source | None) -> PastLimit:
    """Make the error for a program that exhausts Python's recursion limit."""
    cause = (
        "Calls, branches or operators are nested too deeply to compile within Python's recursion "
        f"limit of {sys.getrecursionlimit()}."
    )
    return PastLimit(cause, source, "Flatten this code, or raise that with sys.setrecursionlimit.")


class Refused(Error):
    """A transformation does not apply, or could not be proved to keep the result."""

    def __init__(
        self, cause: str, source: Source | None = None, advice: str = "", dependence: object = None
    ) -> None:
        super().__init__(cause, source, advice)
        self.dependence = dependence

    def _details(self) -> str:
        return f"\n\n{self.dependence}" if self.dependence else ""


class CompileError(Error):
    """The generated code could not be built."""


class DeviceError(Error):
    """No device could be used, or it failed."""


class FormatError(Error):
    """A saved file cannot be read."""


class GuardError(Error, TypeError, ValueError):
    """The arguments are not of the kind that a graph was built for."""


class InvalidGraph(Error):
    """A graph breaks an invariant of the IR."""


class PerformanceWarning(UserWarning):
    """A program gives the right answer, but at the speed of Python."""

"""The text of a C program, which can be divided into translation units."""

from collections.abc import Iterable
from typing import NamedTuple

from dataflow.codegen.c.sources import packaged

HEADERS = ("cpu/call.h", "cpu/services.h", "cpu/support.h")


class Function(NamedTuple):
    """The text of a C function, which can be compiled apart from the others."""

    text: str
    is_demanding: bool  # whether it gains from the C compiler's costliest optimisations


class CFile(NamedTuple):
    declarations: str  # that every function needs, after the headers
    functions: tuple[Function, ...]

    @property
    def text(self) -> str:
        """The whole program, as one translation unit."""
        return self.unit(self.functions, HEADERS)

    def unit(self, functions: Iterable[Function], headers: Iterable[str] = HEADERS[:-1]) -> str:
        """A translation unit with some functions. By default it lacks what support.h defines."""
        parts = [*map(packaged, headers), self.declarations, *(x.text for x in functions)]
        return "\n\n".join(parts) + "\n"

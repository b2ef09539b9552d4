"""The text of a C program, which can be divided into translation units."""

from collections.abc import Iterable
from pkgutil import get_data
from typing import NamedTuple

HEADERS = ("call.h", "services.h", "support.h")


def header(name: str) -> str:
    return (get_data("dataflow.codegen.cpu", name) or b"").decode()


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
        parts = [*map(header, headers), self.declarations, *(x.text for x in functions)]
        return "\n\n".join(parts) + "\n"

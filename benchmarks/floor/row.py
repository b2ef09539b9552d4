"""A row of the table: one call, as source text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.floor.operands import NAMES, SCALARS

SETTINGS = ("contiguous", "strided", "loop")


@dataclass(frozen=True)
class Row:
    """A call on names from `operands`, `np`, `poly` (`np.polynomial`) and the Generator `rng`."""

    call: str
    is_constant_time: bool = False
    is_in_place: bool = False  # its result is its first operand
    # Puts a result in one order, where NumPy leaves the order along the last axis open.
    canonical: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def operands(self) -> list[str]:
        names = re.findall(r"(?<![\w.'])[A-Za-z_]\w*\b(?!=)", self.call)
        return [name for name in dict.fromkeys(names) if name in NAMES]

    @property
    def function(self) -> str:
        """The full name of the first NumPy function or method in the call."""
        call = re.sub(r"RandomState\(\w+\)", "RandomState", self.call)
        owner, name = re.findall(r"(\w*)\.([\w.]+)\(", call)[0]
        paths = {"np": "numpy", "poly": "numpy.polynomial", "rng": "numpy.random.Generator"}
        return f"{paths.get(owner, 'numpy.ndarray')}.{name}"

    @property
    def settings(self) -> tuple[str, ...]:
        if self.is_constant_time:
            return ("loop",)
        return ("contiguous", "loop") if set(self.operands) <= SCALARS else SETTINGS


def calls(text: str) -> list[str]:
    """The calls in a text that has semicolons or line breaks between them."""
    return [call.strip() for call in re.split(r"[;\n]", text) if call.strip()]


def family(forms: str, names: str) -> list[str]:
    """Each of the forms, with each of the names in place of `{}`."""
    return [form.replace("{}", name) for name in names.split() for form in calls(forms)]

"""Type annotations with symbolic sizes, such as `df.float64[N, M]`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.ir.index import Index
from dataflow.ir.memory import Shape


def symbol(name: str) -> Any:
    """Return a sympy symbol that stands for an array size."""
    from dataflow.analysis.symbolic_cost import size_symbol  # sympy is slow to import

    if not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"a symbol's name must be an identifier, not {name!r}")
    return size_symbol(name)


def as_index(size: Any) -> Index:
    """Convert an integer or a sympy expression to an Index."""
    if isinstance(size, Index | int | np.integer):
        return Index.of(size)  # type: ignore[arg-type]
    from dataflow.analysis.symbolic_cost import from_sympy

    return from_sympy(size)


@dataclass(frozen=True)
class Type:
    """A NumPy scalar type. Subscripted with sizes, it is the type of a C-contiguous array."""

    dtype: np.dtype[Any]
    shape: Shape | None = None

    def __getitem__(self, sizes: Any) -> Type:
        shape = tuple(map(as_index, sizes if isinstance(sizes, tuple) else [sizes]))
        if any(extent.constant is not None and extent.constant < 0 for extent in shape):
            raise ValueError(f"a size must not be negative: {list(shape)}")
        return Type(self.dtype, shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{'' if self.shape is None else list(self.shape)}"


bool_, int8, int16, int32, int64 = (Type(np.dtype(code)) for code in ("?", "i1", "i2", "i4", "i8"))
uint8, uint16, uint32, uint64 = (Type(np.dtype(f"u{size}")) for size in (1, 2, 4, 8))
float16, float32, float64 = (Type(np.dtype(f"f{size}")) for size in (2, 4, 8))
complex64, complex128 = (Type(np.dtype(f"c{size}")) for size in (8, 16))

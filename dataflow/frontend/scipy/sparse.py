"""SciPy's CSR, CSC and COO matrices: their arrays, and their products with dense arrays.

The products are SciPy's own loops, written in the compiled subset. Like SciPy's, they report no
invalid index in the matrix. They skip it, so as to touch no other memory.
"""

from __future__ import annotations

import operator
import sys
from types import ModuleType
from typing import Any

import numpy as np

from dataflow.calling.encodings.sparse import SparseMatrix
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded, Operation
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import Array, Method, Value, is_number
from dataflow.frontend.numpy.primitives.intrinsics import refuse, require_same
from dataflow.frontend.numpy.primitives.unchecked import for_each, unchecked
from dataflow.frontend.registry import decodes, implements, intrinsic
from dataflow.ir.expr import all_of, at_most, equal

_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


def _is_index(index: Any, array: Any) -> Any:
    return np.uint64(np.int64(index)) < np.uint64(len(array))


def _entries(indptr: Any, i: int, data: Any, indices: Any) -> range:
    """Return the positions of the entries of one row of CSR, or of one column of CSC."""
    return range(max(int(indptr[i]), 0), min(int(indptr[i + 1]), len(data), len(indices)))


def _add_multiple(result: Any, i: int, entry: Any, x: Any, j: int) -> None:
    """Add the term of the entry at `(i, j)` to a product."""
    factor = result.dtype.type(entry)
    if x.ndim == 1:
        result[i] += factor * x[j]
    else:
        for column in range(x.shape[1]):
            result[i, column] += factor * x[j, column]


def _gather(result: Any, data: Any, indptr: Any, indices: Any, x: Any) -> None:
    """Compute each row of a CSR product on its own."""

    def row(i: int) -> None:
        for k in _entries(indptr, i, data, indices):
            if _is_index(j := indices[k], x):
                _add_multiple(result, i, data[k], x, j)

    for_each((min(len(result), max(len(indptr) - 1, 0)),), row)


def _scatter_columns(result: Any, data: Any, indptr: Any, indices: Any, x: Any) -> None:
    for j in range(min(len(x), len(indptr) - 1)):
        for k in _entries(indptr, j, data, indices):
            if _is_index(i := indices[k], result):
                _add_multiple(result, i, data[k], x, j)


def _scatter_entries(result: Any, data: Any, row: Any, col: Any, x: Any) -> None:
    for k in range(min(len(data), len(row), len(col))):
        if _is_index(i := row[k], result) & _is_index(j := col[k], x):
            _add_multiple(result, i, data[k], x, j)


_KERNELS = {"csr": _gather, "csc": _scatter_columns, "coo": _scatter_entries}


def _product(kernel: Any, parts: Any, x: Any, dtype: Any) -> Any:
    rows, columns, data, major, minor = parts
    require_same(len(x), columns, "matmul: dimension mismatch")
    result = np.zeros((rows, *x.shape[1:]), dtype)
    unchecked(kernel, result, data, major, minor, x.astype(dtype, copy=False))
    return result


def _compressed_diagonal(rows: int, columns: int, data: Any, indptr: Any, indices: Any) -> Any:
    result = np.zeros(min(rows, columns), data.dtype)

    def entry(i: int) -> None:
        for k in _entries(indptr, i, data, indices):
            if indices[k] == i:
                result[i] += data[k]

    for_each((min(len(result), max(len(indptr) - 1, 0)),), entry)
    return result


class Sparse(Encoded, eq=False):
    """A sparse matrix, whose `data` is its two extents and its three arrays.

    The arrays of a transpose or a multiple are hidden, since SciPy may convert or trim them.
    """

    name: str  # of its class
    is_derived: bool = False
    priority = 3

    @property
    def kind(self) -> Any:  # type: ignore[override]
        return getattr(sys.modules["scipy.sparse"], self.name)

    @property
    def format(self) -> str:
        return self.name[:3]

    @property
    def description(self) -> str:
        return f"this {self.name}"

    def transposed(self) -> Sparse:
        rows, columns, data, *indices = self.data
        indices = indices[::-1] if self.format == "coo" else indices
        name = _TRANSPOSED[self.format] + self.name[3:]
        return Sparse((columns, rows, data, *indices), name, is_derived=True)

    def attribute(self, emitter: Emitter, name: str) -> Value:
        rows, columns, data, major, minor = self.data
        is_coo = self.format == "coo"
        known = {"shape": (rows, columns), "ndim": 2, "dtype": data.dtype, "format": self.format}
        if not self.is_derived:
            known["data"] = data
            known |= {"row": major, "col": minor} if is_coo else {"indptr": major, "indices": minor}
        if name in known:
            return known[name]
        if name == "T":
            return self.transposed()
        if name == "nnz":
            return emitter.call(_stored_count, [data, major, is_coo], {})
        if name in ("dot", "transpose") or (name == "diagonal" and not is_coo):
            return Method(Method(_call_method, name), self)
        raise self.refusal(f"The attribute `{name}`")

    def apply(self, emitter: Emitter, operation: Operation) -> Value:
        if operation.name == "issparse":
            return True
        if operation.function in (operator.mul, operator.neg):
            if (
                all(x is self or is_number(x) for x in operation.args)
                and self.data[2].dtype != bool
            ):
                return self._scaled(emitter, operation)
        is_matrix_product = operation.function is operator.mul and self.name.endswith("matrix")
        if not (operation.function is operator.matmul or is_matrix_product):
            return super().apply(emitter, operation)
        left, right = operation.args
        if left is self:
            return self.times(emitter, right)
        dense = emitter.call(np.transpose, [self._dense(emitter, left)], {})
        return emitter.call(np.transpose, [self.transposed().times(emitter, dense)], {})

    def _scaled(self, emitter: Emitter, operation: Operation) -> Sparse:
        """Negate the matrix, or multiply it by a number."""
        rows, columns, data, *indices = self.data
        if sum(x is self for x in operation.args) > 1:
            raise self.refusal("A product with itself")
        data = operation.run(*(data if x is self else x for x in operation.args))
        if data.dtype == np.float16:
            raise self.refusal("A multiple in float16")
        return Sparse((rows, columns, data, *indices), self.name, is_derived=True)

    def _dense(self, emitter: Emitter, value: Value) -> Array:
        """Return the other operand of a product as a plain array. COO would keep its class."""
        if isinstance(value, Encoded) and (self.format != "coo" or value.kind is np.ndarray):
            value = value.as_array(emitter)
        if not (isinstance(value, Array) and value.ndim in (1, 2)):
            raise self.refusal("A product with anything but a dense array of one or two axes")
        return value

    def times(self, emitter: Emitter, other: Value) -> Value:
        """Emit `self @ other`."""
        x, (rows, _, data, *_) = self._dense(emitter, other), self.data
        if (
            self.name == "coo_array"
            and emitter.decide(equal(as_index(emitter, rows), 1)) is not False
        ):
            raise self.refusal("A product with one row, which SciPy makes a scalar,")
        dtype = np.result_type(data.dtype, x.dtype)
        dtype = np.dtype(np.float32) if dtype == np.float16 else dtype
        return emitter.call(_product, [_KERNELS[self.format], self.data, x, dtype], {})


def _stored_count(data: Any, indptr: Any, is_coo: bool) -> int:
    return len(data) if is_coo else int(indptr[-1])


@intrinsic
def _call_method(emitter: Emitter, name: str, matrix: Sparse, *args: Value) -> Value:
    match name, args:
        case "dot", (other,):
            return matrix.times(emitter, other)
        case "transpose", ():
            return matrix.transposed()
        case "diagonal", ():
            return emitter.call(_compressed_diagonal, matrix.data, {})
    raise matrix.refusal(f"This call of `{name}`")


@decodes(SparseMatrix)
def _decode(emitter: Emitter, given: SparseMatrix) -> Sparse:
    extents = (as_index(emitter, extent) for extent in (given.rows, given.columns))
    emitter.specialise(all_of(*(at_most(0, extent) for extent in extents)))
    return Sparse(tuple(given[1:]), given.name)


def _is_sparse(x: Any) -> bool:
    """Implement `issparse` for all but a `Sparse`, which answers for itself."""
    if not isinstance(x, np.ndarray):
        refuse("`issparse` takes an array or a sparse matrix.", "Test that outside.")
    return False


def register(module: ModuleType) -> None:
    implements(module.issparse)(_is_sparse)

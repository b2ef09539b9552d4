"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy.elementwise import as_array, broadcast_shapes, decayed, into, stretch
from dataflow.frontend.numpy.ufuncs import call_ufunc, result_type
from dataflow.frontend.registry import implements, primitive
from dataflow.frontend.values import Raises, Value
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet, Shape, positions


@primitive(np.matmul)
def matmul(emitter: Emitter, x1: Value, x2: Value, /, out: Value = None) -> Value:
    a, b = as_array(emitter, x1), as_array(emitter, x2)
    if not (a.ndim and b.ndim):
        raise Raises(ValueError, "matmul: an operand does not have enough dimensions")
    dtype = result_type(a, b)
    a, b = as_array(emitter, a, dtype), as_array(emitter, b, dtype)
    emitter.require_same(a.shape[-1], b.shape[-2:][0], "matmul: the core dimensions do not match")
    batch = broadcast_shapes(emitter, [a.shape[:-2], b.shape[:-2]])
    operands = [stretch(emitter, x.memlet, batch + x.shape[-2:]) for x in (a, b)]
    result = emitter.allocate(dtype, batch + a.shape[-2:-1] + b.shape[-2:][1:])

    def multiply(index: Shape) -> None:
        def matrix(memlet: Memlet) -> Memlet:
            core = memlet.shape[len(batch) :]
            return memlet.at((*index, *positions(len(core))), core)

        emitter.emit(n.Library("matmul", matrix(result.memlet), tuple(map(matrix, operands))))

    emitter.map(batch, multiply)
    return into(emitter, out, decayed(emitter, result))


@primitive(np.dot)
def dot(emitter: Emitter, a: Value, b: Value, out: Value = None) -> Value:
    a, b = as_array(emitter, a), as_array(emitter, b)
    if not (a.ndim and b.ndim):
        return into(emitter, out, call_ufunc(np.multiply, emitter, a, b))
    if b.ndim > 2 and a.ndim > 1:
        cause = "np.dot with a second operand of more than two axes is not supported."
        raise UnsupportedError(cause, advice="Use `@`, which broadcasts the leading axes.")
    return matmul(emitter, a, b, out)


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return np.asarray(a).flatten()[:, None] * np.asarray(b).flatten()

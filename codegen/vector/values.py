"""Builds vector values with NumPy's meaning from the few kinds that the IR has."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.codegen.vector import ir
from dataflow.ir.expr import BOOL, Const, constant
from dataflow.ir.operators import result_dtype

FLOAT16, FLOAT32, INT32 = map(np.dtype, ("f2", "f4", "i4"))


def filled(kind: ir.Type, number: Any) -> ir.Value:
    return ir.Broadcast(kind, constant(number, kind.dtype))


def applied(operator: str, *args: ir.Value, exponent: Const | None = None) -> ir.Value:
    """Apply an operator to vectors of one type. float16 is computed in float32, and rounded."""
    kind = args[0].type
    if kind.dtype == FLOAT16:
        wide = None if exponent is None else constant(exponent.value, FLOAT32)
        assert wide is None or isinstance(wide, Const)
        result = applied(operator, *(converted(x, FLOAT32) for x in args), exponent=wide)
        return result if result.type.is_mask else converted(result, FLOAT16)
    is_test = result_dtype(operator, kind.dtype) == BOOL
    return ir.Apply(kind.mask if is_test else kind, operator, args, exponent)


def as_mask(value: ir.Value, width: int | None = None) -> ir.Value:
    """Return whether each lane is nonzero, as a mask of `width` bytes a lane, or of its own."""
    kind = value.type
    if kind.dtype == BOOL and width:  # one instruction loads and widens bytes
        value = ir.Convert(kind.of(f"u{width}"), value) if width > 1 else value
    if not kind.is_mask:
        value = applied("not_equal", value, filled(value.type, 0))
    wanted = value.type if width is None else kind.of(f"i{width}").mask
    return value if value.type == wanted else ir.Convert(wanted, value)


def as_stored(value: ir.Value) -> ir.Value:
    """Return a value as it is in memory, where a true boolean is a byte of 1."""
    return converted(value, BOOL) if value.type.is_mask else value


def reinterpreted(value: ir.Value, kind: ir.Type) -> ir.Value:
    return value if value.type == kind else ir.Reinterpret(kind, value)


def selected(test: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
    if yes.type != no.type:  # two booleans, which are held in different ways
        width = max(x.type.dtype.itemsize for x in (yes, no))
        are_masks = yes.type.is_mask and no.type.is_mask
        yes, no = (as_mask(x, width) if are_masks else as_stored(x) for x in (yes, no))
    return ir.Apply(yes.type, "select", (as_mask(test, yes.type.dtype.itemsize), yes, no))


def converted(value: ir.Value, dtype: np.dtype[Any]) -> ir.Value:
    """Cast as NumPy does, in steps that processors have. Nothing is rounded twice."""
    old, new = value.type, value.type.of(dtype)
    if old.is_mask or old.dtype == BOOL:
        mask = as_mask(value, dtype.itemsize)
        one = reinterpreted(filled(new, 1), mask.type)
        return reinterpreted(applied("bitwise_and", mask, one), new)
    if old == new:
        return value
    if FLOAT16 in (old.dtype, dtype) and FLOAT32 not in (old.dtype, dtype):
        return converted(converted(value, FLOAT32), dtype)
    if (old.dtype.kind == "f") != (dtype.kind == "f"):
        integer = dtype if old.dtype.kind == "f" else old.dtype
        wide = np.dtype("i8") if integer == np.uint32 or integer.itemsize == 8 else INT32
        if integer != wide:
            return converted(converted(value, wide), dtype)
    if old.dtype.itemsize == dtype.itemsize and "f" not in (old.dtype.kind, dtype.kind):
        return ir.Reinterpret(new, value)
    return ir.Convert(new, value)

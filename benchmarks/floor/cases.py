"""Turns a row and a setting into a plain function and its arguments."""

import hashlib
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.floor.operands import draw, strided_copy
from benchmarks.floor.row import Row

SMALL_SIDE = 4
INPUTS = 32  # that a loop takes in turn
HEADER = "import numpy as np\nimport numpy.polynomial as poly\n\n\n"


@dataclass(frozen=True)
class Case:
    """A function, and how to make its arguments. The size is a side, or a loop's iterations."""

    function: Callable[..., Any]
    inputs: Callable[[int], Callable[[], list[Any]]]  # for a size, gives those of each call


def build(row: Row, setting: str, folder: Path) -> Case:
    """The function's source goes in `folder`, since the compiler reads it from a file."""
    return _in_loop(row, folder) if setting == "loop" else _alone(row, setting, folder)


def leaves(value: Any, path: str = "result") -> Iterator[tuple[str, Any]]:
    """The arrays and numbers in a result, each with the expression that selects it."""
    is_numbers = isinstance(value, list) and all(isinstance(item, float) for item in value)
    if isinstance(value, tuple | list) and not is_numbers:
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def _alone(row: Row, setting: str, folder: Path) -> Case:
    """The function makes the call and returns its result."""
    copy = strided_copy if setting == "strided" else np.copy

    def inputs(side: int) -> Callable[[], list[Any]]:
        values = [draw(name, side)[0] for name in row.operands]
        if setting == "strided":
            values = [copy(value) if np.ndim(value) else value for value in values]
        if row.is_in_place:
            return lambda: [copy(values[0]), *values[1:], *_generators(row)]
        return lambda: [*values, *_generators(row)]

    return Case(_define(row, row.operands, [*_statements(row), "return result"], folder), inputs)


def _in_loop(row: Row, folder: Path) -> Case:
    """Each iteration takes the next inputs, and stores all of the result. For `np.add(x, y)`:

        for step in range(steps):
            k = step % len(out0)
            x = x_all[k]
            y = y_all[k]
            result = np.add(x, y)
            out0[k] = result

    A store costs NumPy far less than a sum would. Reusing the slots keeps the loop sequential.
    """
    stacks = [np.array(draw(name, SMALL_SIDE, INPUTS)) for name in row.operands]
    body = ["k = step % len(out0)", *(f"{name} = {name}_all[k]" for name in row.operands)]
    if row.is_in_place:
        body[1] += ".copy()"
    body += _statements(row)

    # A trial in NumPy gives the dtypes and the largest shapes of the results.
    once = _alone(row, "contiguous", folder).function
    trials = [
        dict(leaves(once(*(stack[k].copy() for stack in stacks), *_generators(row))))
        for k in range(INPUTS)
    ]
    outputs = {}
    for index, path in enumerate(trials[0]):
        results = [np.asarray(trial[path]) for trial in trials]
        shapes = {result.shape for result in results}
        largest = map(max, zip(*shapes, strict=True))
        outputs[f"out{index}"] = np.zeros((INPUTS, *largest), np.result_type(*results))
        axes = range(results[0].ndim if len(shapes) > 1 else 0)
        slices = "".join(f", : {path}.shape[{axis}]" for axis in axes)
        body.append(f"out{index}[k{slices}] = {path}")

    def inputs(steps: int) -> Callable[[], list[Any]]:
        return lambda: [steps, *stacks, *map(np.copy, outputs.values()), *_generators(row)]

    parameters = ["steps", *(f"{name}_all" for name in row.operands), *outputs]
    lines = ["for step in range(steps):", *(f"    {line}" for line in body)]
    return Case(_define(row, parameters, [*lines, f"return {', '.join(outputs)}"], folder), inputs)


def _statements(row: Row) -> list[str]:
    if row.is_in_place:
        return [row.call, f"result = {row.operands[0]}"]
    return [f"result = {row.call}"]


def _generators(row: Row) -> list[np.random.Generator]:
    """Start the row's random stream again, and return the argument that it needs, if any."""
    if row.call.startswith("np.random."):
        np.random.seed(0)
    return [np.random.default_rng(0)] if row.call.startswith("rng.") else []


def _define(row: Row, parameters: list[str], body: list[str], folder: Path) -> Callable[..., Any]:
    signature = ", ".join(parameters + ["rng"] * row.call.startswith("rng."))
    source = f"{HEADER}def call({signature}):\n" + textwrap.indent("\n".join(body), "    ") + "\n"
    path = folder / f"call_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py"
    path.write_text(source)
    exec(compile(source, path, "exec"), namespace := {"__name__": path.stem})
    return namespace["call"]

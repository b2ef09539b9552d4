"""scipy.spatial.distance. The metrics that are plain sums are compiled, and SciPy does the rest."""

from __future__ import annotations

import math
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from dataflow.frontend.core.values import Value
from dataflow.frontend.numpy.primitives.intrinsics import require_same
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.scipy.arguments import Call
from dataflow.frontend.scipy.calls import Rule, Shapes, register_rules
from dataflow.ir.index import Index

_SUMS = ("euclidean", "sqeuclidean", "cityblock")


def _distances(gaps: Any, axis: int, metric: str) -> Any:
    sums = np.sum(np.abs(gaps) if metric == "cityblock" else gaps * gaps, axis)
    return np.sqrt(sums) if metric == "euclidean" else sums


def _all_pairs(xa: Any, xb: Any, metric: str) -> Any:
    require_same(xa.shape[1], xb.shape[1], "XA and XB differ in their number of columns")
    rows, columns = xa.astype(np.float64, order="C"), xb.T.astype(np.float64, order="C")
    return np.ascontiguousarray(_distances(rows[:, :, None] - columns, 1, metric))


def _later_pairs(x: Any, metric: str) -> Any:
    """Return the distances from each point to those after it, one point after another."""
    columns, n = x.T.astype(np.float64, order="C"), len(x)
    result = np.empty(n * (n - 1) // 2)

    def fill(i: int) -> None:
        later = _distances(columns[:, i + 1 :] - columns[:, i, None], 0, metric)
        start = i * n - i * (i + 1) // 2
        for j in range(len(later)):
            result[start + j] = later[j]

    for_each((n,), fill)
    return result


def _expand(function: Any, names: tuple[str, ...], call: Call) -> Value:
    operands = [call[name] for name in names]
    is_plain = call["metric"] in _SUMS and call.given.keys() <= {*names, "metric"}
    if not is_plain or any(x.dtype.kind == "c" for x in operands):
        return None
    return call.inline(function, *operands, call["metric"])


def _pair_count(points: Index) -> Index:
    return points * (points - 1) // 2


def _point_count(condensed: Any) -> int:
    """Invert `_pair_count`."""
    return (1 + math.isqrt(1 + 8 * len(condensed))) // 2


def _other_form(call: Call) -> Shapes:
    x = call["X"]
    if x.ndim == 2:
        return [(_pair_count(x.shape[0]),)]
    return [(call.index(call.inline(_point_count, call.inline(np.atleast_1d, x))),) * 2]


def _any_metric(trial: dict[str, Any]) -> None:
    """Keep only the shapes. Every metric gives float64, but some reject so few points."""
    shapes = {name: np.shape(trial[name]) for name in ("X", "XA", "XB") if name in trial}
    trial.clear()
    trial.update({name: np.zeros(shape) for name, shape in shapes.items()})


def _valid_distances(trial: dict[str, Any]) -> None:
    x = trial["X"]
    trial["X"] = np.zeros(3 if x.shape == (2,) else x.shape, x.dtype)


_RULES = {
    "cdist": Rule(
        lambda call: [(call["XA"].shape[0], call["XB"].shape[0])],
        _any_metric,
        partial(_expand, _all_pairs, ("XA", "XB")),
    ),
    "pdist": Rule(
        lambda call: [(_pair_count(call["X"].shape[0]),)],
        _any_metric,
        partial(_expand, _later_pairs, ("X",)),
    ),
    "squareform": Rule(_other_form, _valid_distances),
}


def register(module: ModuleType) -> None:
    register_rules(module, _RULES)

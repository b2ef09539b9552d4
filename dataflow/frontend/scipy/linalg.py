"""scipy.linalg's solvers and factorisations: the shapes of their results, and `pinv`."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from dataflow.frontend.numpy.primitives.elementwise import broadcast_shapes
from dataflow.frontend.numpy.primitives.intrinsics import refuse, static
from dataflow.frontend.registry import implements
from dataflow.frontend.scipy.arguments import Call
from dataflow.frontend.scipy.calls import Rule, Shapes, register_rules
from dataflow.ir.index import Index, minimum
from dataflow.ir.memory import Shape


def _stack(call: Call, name: str = "a") -> tuple[Shape, Index, Index]:
    """Return the batch shape of a stack of matrices, and their rows and columns."""
    shape = call[name].shape
    if len(shape) < 2:
        raise call.refusal(f"if `{name}` has fewer than two axes", "Use `np.atleast_2d`.")
    return shape[:-2], shape[-2], shape[-1]


def _same(name: str, call: Call) -> Shapes:
    batch, m, n = _stack(call, name)
    return [(*batch, m, n)]


def _solution(matrix: str, call: Call) -> Shapes:
    b = call["b"].shape
    batches = [_stack(call, matrix)[0], b[:-2]]
    if matrix == "lu":
        batches.append(call["piv"].shape[:-1])
    return [(*broadcast_shapes(call.emitter, batches), *b[-2:])]


def _cho_factor(call: Call) -> Shapes:
    batch, m, n = _stack(call)
    return [(*batch, m, n), batch or None]


def _lu_factor(call: Call) -> Shapes:
    batch, m, n = _stack(call)
    return [(*batch, m, n), (*batch, minimum(m, n))]


def _eigenvalues(call: Call) -> Shapes:
    batch, _, count = _stack(call)
    if call["b"] is not None:
        batch = broadcast_shapes(call.emitter, [batch, _stack(call, "b")[0]])
    if call["subset_by_index"] is not None:
        first, last = (call.index(call.inline(int, x)) for x in call["subset_by_index"])
        count = minimum(last - first + 1, count)
    return [(*batch, count)]


def _eigh(call: Call) -> Shapes:
    (values,) = _eigenvalues(call)
    assert values is not None
    vectors = (*values[:-1], call["a"].shape[-1], values[-1])
    return [values] if call["eigvals_only"] else [values, vectors]


def _svd(call: Call) -> Shapes:
    batch, m, n = _stack(call)
    k = minimum(m, n)
    if not call["compute_uv"]:
        return [(*batch, k)]
    left, right = (m, n) if call["full_matrices"] else (k, k)
    return [(*batch, m, left), (*batch, k), (*batch, right, n)]


def _qr(call: Call) -> Shapes:
    batch, m, n = _stack(call)
    k = minimum(m, n) if call["mode"] in ("economic", "raw") else m
    q: dict[str, list[Shape]] = {"r": [], "raw": [(m, n), (k,)]}
    cores = [*q.get(call["mode"], [(m, k)]), (k, n), *([(n,)] if call["pivoting"] else [])]
    return [(*batch, *core) for core in cores]


def _lower_bands(trial: dict[str, Any]) -> None:
    """Make the bands those of a lower triangle of ones."""
    trial["ab"][...] = 1
    trial["l_and_u"] = (np.atleast_2d(trial["ab"]).shape[-2] - 1, 0)


def _valid_pivots(trial: dict[str, Any]) -> None:
    """Keep the pivots in bounds, which LAPACK does not check."""
    trial["piv"][...] = 0


def _all_eigenvalues(trial: dict[str, Any]) -> None:
    """Ask for every vector, since one alone would not show the layout."""
    if isinstance(subset := trial.get("subset_by_index"), tuple) and trial["a"].ndim:
        trial["subset_by_index"] = (*subset[:-1], trial["a"].shape[-1] - 1)


def _pseudoinverse(
    svd: Any,
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    """Invert the singular values above a cutoff. Only the decomposition calls SciPy."""
    a = np.asarray(a)
    if a.ndim != 2:
        refuse("`pinv` is not supported unless `a` has two axes.", "Take one matrix at a time.")
    left, values, right = svd(a, full_matrices=False, check_finite=check_finite)
    absolute = 0.0 if atol is None else atol
    relative = max(a.shape) * np.finfo(values.dtype).eps if rtol is None else rtol
    if absolute < 0 or relative < 0:
        raise ValueError("atol and rtol values must be positive.")
    rank = np.sum(values > absolute + relative * np.max(values, initial=0))
    inverse = np.conj((left[:, :rank] / values[:rank]) @ right[:rank]).T
    return (inverse, rank) if static(return_rank, "`return_rank`") else inverse


_RULES = {
    "solve": Rule(partial(_solution, "a")),
    "solve_triangular": Rule(partial(_solution, "a")),
    "solve_banded": Rule(partial(_solution, "ab"), _lower_bands),
    "cho_solve": Rule(partial(_solution, "c")),
    "lu_solve": Rule(partial(_solution, "lu"), _valid_pivots),
    "inv": Rule(partial(_same, "a")),
    "cholesky": Rule(partial(_same, "a")),
    "expm": Rule(partial(_same, "A")),
    "det": Rule(lambda call: [_stack(call)[0]]),
    "cho_factor": Rule(_cho_factor),
    "lu_factor": Rule(_lu_factor),
    "eigh": Rule(_eigh, _all_eigenvalues),
    "eigvalsh": Rule(_eigenvalues, _all_eigenvalues),
    "svd": Rule(_svd),
    "svdvals": Rule(_svd),
    "qr": Rule(_qr),
}


def register(module: ModuleType) -> None:
    register_rules(module, _RULES)
    implements(module.pinv)(partial(_pseudoinverse, module.svd))

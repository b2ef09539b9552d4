"""Detects a NumPy error state that acts on floating-point errors, which compiled code cannot do."""

from __future__ import annotations

from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError

# NumPy puts a new object here for each `np.seterr` and `np.errstate`.
STATE: ContextVar[Any] = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]
_PASSIVE = ("ignore", "warn")
# The latest state that was found to be passive, for dispatch.c and for `active` to compare with.
passive: list[Any] = [None]


def active() -> str | None:
    """Describe the modes that ask for more than a warning, as in "divide='raise'", if any."""
    if (state := STATE.get()) is passive[0]:
        return None
    modes = np.geterr().items()
    if found := [f"{error}={mode!r}" for error, mode in modes if mode not in _PASSIVE]:
        return ", ".join(found)
    passive[0] = state
    return None


def require_no_new_modes(earlier: Any) -> None:
    """Raise if the error state has become active since it was `earlier`."""
    (context := copy_context()).run(STATE.set, earlier)
    if (modes := active()) and not context.run(active):
        raise refusal(modes)


def refusal(modes: str) -> UnsupportedError:
    cause = f"NumPy's error state has {modes}, and compiled code reports no floating-point errors."
    advice = "Put `with np.errstate(all='ignore'):` around the call, and test with np.isfinite."
    return UnsupportedError(cause, advice=advice)

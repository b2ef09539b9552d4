"""The state of a random generator that compiled code has made, as an array of bytes.

Compiled code draws from it in place: codegen/runtime/cpu/generators.c has the same layouts. For
any other draw, Python loads it into a generator of NumPy's and stores it again.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from dataflow.support import concurrency

MAKERS: dict[type, Any] = {Generator: np.random.default_rng, RandomState: RandomState}
_PCG64, _TWISTER = struct.Struct("6Q"), struct.Struct("2496sqi4xd")
SIZES: dict[type, int] = {Generator: _PCG64.size, RandomState: _TWISTER.size}
_SCRATCH = {kind: make(0) for kind, make in MAKERS.items()}
_SCRATCH_LOCK = concurrency.lock()


def seeded(create: Callable[..., Any], seed: Any, state: Any) -> None:
    """At run time, create a generator and store its initial state."""
    if create is not RandomState:
        return _store(create(seed), state)
    with _SCRATCH_LOCK:  # seeding one again is far quicker than making one
        _SCRATCH[RandomState].seed(seed)
        _store(_SCRATCH[RandomState], state)


def resumed(
    kind: type, method: Callable[..., Any], state: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """At run time, load a generator from `state`, call a method, and store the state again."""
    with _SCRATCH_LOCK:
        _load(generator := _SCRATCH[kind], state)
        result = method(generator, *args, **kwargs)
        _store(generator, state)
        return result


def _store(generator: Any, state: Any) -> None:
    if isinstance(generator, RandomState):
        own: Any = generator.get_state(legacy=False)
        words, position = own["state"]["key"].tobytes(), own["state"]["pos"]
        _TWISTER.pack_into(state, 0, words, position, own["has_gauss"], own["gauss"])
    else:
        own = generator.bit_generator.state
        words = [
            word for key in ("state", "inc") for word in divmod(own["state"][key], 2**64)[::-1]
        ]
        _PCG64.pack_into(state, 0, *words, own["has_uint32"], own["uinteger"])


def _load(generator: Any, state: Any) -> None:
    if isinstance(generator, RandomState):
        words, position, has_spare, spare = _TWISTER.unpack_from(state)
        key = struct.unpack("624I", words)  # NumPy reads a tuple faster than an array
        generator.set_state(("MT19937", key, position, has_spare, spare))  # type: ignore[arg-type]
    else:
        low, high, low_step, high_step, has_half, half = _PCG64.unpack_from(state)
        generator.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": high << 64 | low, "inc": high_step << 64 | low_step},
            "has_uint32": has_half,
            "uinteger": half,
        }

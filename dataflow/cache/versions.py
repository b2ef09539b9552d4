"""From a call straight to a library that an earlier process built, with no frontend."""

from __future__ import annotations

import inspect
import io
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from dataflow.cache import disk
from dataflow.cache.fingerprint import Fingerprint, Opaque, is_constant, is_named
from dataflow.cache.global_guards import Watches
from dataflow.calling import arguments
from dataflow.calling.arguments import SHORT_AXIS, fixed_extents
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.toolchain import compilers
from dataflow.errors import GuardError
from dataflow.ir.signature import Signature
from dataflow.settings import config, has_recipes

_SLOTS = 8  # under one key, for versions that differ only in their guards


class VersionCache:
    """The versions on disk for one function, with its globals and settings as they are now.

    They are as good as this process's own versions: the key stands for their watches, and each
    has its guards.
    """

    def __init__(self, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]):
        python = inspect.signature(function, follow_wrapped=False)
        structure, leaves = arguments.split(python, args, kwargs)
        if len(leaves) > config.max_arguments:  # the frontend says so
            raise Opaque
        self._call, self._reach = (args, kwargs), Fingerprint(function, structure)
        self._of_call: dict[str, Any] = {"python": python, "structure": structure}
        self.watches = self._reach.watches
        scipy = getattr(sys.modules.get("scipy"), "__version__", None)
        outside = sys.getrecursionlimit(), scipy, compilers.identity()
        described = self._reach.description, _outline(leaves), outside, disk.compiler_context()
        self._key = repr(described).encode()
        self._slot = 0

    @staticmethod
    def of(function: FunctionType, args: Sequence[Any], kwargs: Any) -> VersionCache | None:
        """None if the function is opaque, or if a setting needs the compiler to run."""
        if (
            has_recipes()
            or config.debugprint
            or config.validate
            or config.dump_ir
            or config.dump_code
        ):
            return None
        try:
            return VersionCache(function, args, kwargs)
        except (Opaque, RecursionError):
            return None

    def load(self) -> tuple[Signature, Callable[..., Any]] | None:
        """A version that fits the call."""
        while self._slot < _SLOTS and (data := disk.found(".version", self._slot_key())):
            kept, binary = _Unpickler(data, self._reach).load()
            signature = replace(kept, **self._of_call)
            with suppress(GuardError):
                leaves = arguments.leaves_for(signature, *self._call)
                arguments.bind(signature, arguments.realigned(leaves, signature.parameters))
                return signature, entry.function(signature, binary)
            self._slot += 1
        return None

    def store(self, signature: Signature, binary: entry.Binary, read: Watches) -> None:
        """Keep what `load` did not find, provided that the key has all that the frontend read."""
        if self._slot < _SLOTS and read.keys <= self.watches.keys and self.watches.unchanged():
            left_out: dict[str, Any] = dict.fromkeys(self._of_call)
            kept, data = replace(signature, **left_out), io.BytesIO()
            with suppress(Opaque, pickle.PicklingError, AttributeError):  # as for a local function
                _Pickler(data, self._reach).dump((kept, binary))
                disk.store(".version", self._slot_key(), data.getvalue())

    def _slot_key(self) -> bytes:
        return b"%d%b" % (self._slot, self._key)


def _outline(leaves: Sequence[Any]) -> list[Any]:
    """Enough of the arguments that a version seldom stands in the way of a faster one."""
    seen: dict[int, int] = {}

    def size(value: int) -> int:
        return value if 0 <= value <= SHORT_AXIS else seen.setdefault(value, -1 - len(seen))

    def array(x: arguments.Array) -> tuple[Any, ...]:
        return x.dtype, x.flags.c_contiguous, *map(size, x.shape)

    forms = [array(leaf) if type(leaf) is np.ndarray else type(leaf) for leaf in leaves]
    return [*forms, *sorted(fixed_extents(leaves))]


class _Pickler(pickle.Pickler):
    """What the function reaches goes by its place. Nothing else with a state of its own may go."""

    def __init__(self, file: io.BytesIO, reach: Fingerprint) -> None:
        super().__init__(file)
        self.places = reach.places

    def persistent_id(self, value: Any) -> int | None:
        return self.places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        is_ours = type(value).__module__.startswith("dataflow.") or type(value) is partial
        if not (is_ours or is_constant(value) or is_named(value)):
            raise Opaque
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, reach: Fingerprint) -> None:
        super().__init__(io.BytesIO(data))
        self.things = reach.things

    def persistent_load(self, place: int) -> Any:
        return self.things[place]

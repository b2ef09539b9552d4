"""The version cache: loads what an earlier process compiled for a call, without the frontend."""

from __future__ import annotations

import hashlib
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
from dataflow.calling.flattening import split
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.toolchain import compilers
from dataflow.errors import GuardError
from dataflow.ir.signature import Signature
from dataflow.settings import config, has_recipes

_SLOTS = 8  # under one key, for versions that differ only in their guards or classes


class VersionCache:
    """The versions on disk for one function, with its current globals and settings.

    They are as safe as this process's own: the key covers their watches, and each keeps its guards.
    """

    def __init__(
        self,
        function: FunctionType,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        variant: object,
    ):
        python = inspect.signature(function, follow_wrapped=False)
        structure, leaves = split(python, args, kwargs)
        if len(leaves) > config.max_arguments:  # the frontend reports it
            raise Opaque
        self._call = args, kwargs
        self._new_fingerprint = partial(Fingerprint, function, structure)
        self._fingerprint = self._new_fingerprint()
        self._of_call: dict[str, Any] = {"python": python, "structure": structure}
        scipy = getattr(sys.modules.get("scipy"), "__version__", None)
        outside = sys.getrecursionlimit(), scipy, compilers.identity()
        described = (
            self._fingerprint.description,
            _outline(leaves),
            outside,
            variant,
            disk.compiler_context(),
        )
        self._key = repr(described).encode()
        self._slot = 0

    @staticmethod
    def of(
        function: FunctionType, args: Sequence[Any], kwargs: Any, variant: object
    ) -> VersionCache | None:
        """Return the cache, or None if the function is opaque or a setting needs the compiler."""
        if has_recipes() or disk.compiler_must_run() or config.dump_code:
            return None
        try:
            return VersionCache(function, args, kwargs, variant)
        except (Opaque, RecursionError):
            return None

    def load(self) -> tuple[Signature, Callable[..., Any], Watches] | None:
        """Return a stored version whose classes and guards fit the call, or None."""
        while self._slot < _SLOTS and (data := disk.found(".version", self._slot_key())):
            lookups, digest, version = pickle.loads(data)
            with suppress(GuardError, Opaque):
                fingerprint = self._with_lookups(lookups, digest)
                kept, binary = _Unpickler(version, fingerprint).load()
                signature = replace(kept, **self._of_call)
                leaves = arguments.leaves_for(signature, *self._call)
                arguments.bind(signature, arguments.realigned(leaves, signature.parameters))
                return signature, entry.function(signature, binary), fingerprint.watches
            self._slot += 1
        return None

    def _with_lookups(self, lookups: list[tuple[int, str]], digest: bytes) -> Fingerprint:
        """Repeat a version's lookups in classes, and raise Opaque unless they find the same."""
        fingerprint = self._new_fingerprint() if lookups else self._fingerprint
        for place, name in lookups:
            fingerprint.add_lookup(place, name)
        if _digest(fingerprint) != digest:
            raise Opaque
        return fingerprint

    def store(self, signature: Signature, binary: entry.Binary, read: Watches) -> None:
        """Store a new version, provided that its description covers all that the frontend read."""
        if signature.structure != self._of_call["structure"]:  # aliases change it
            return
        left_out: dict[str, Any] = dict.fromkeys(self._of_call)
        fingerprint = self._fingerprint
        # Pickling fails for a local function, for example.
        with suppress(Opaque, RecursionError, pickle.PicklingError, AttributeError):
            lookups, version = fingerprint.cover(read), io.BytesIO()
            _Pickler(version, fingerprint).dump((replace(signature, **left_out), binary))
            if fingerprint.watches.unchanged() and read.unchanged():
                self._slot = min(self._slot, _SLOTS - 1)
                data = pickle.dumps((lookups, _digest(fingerprint), version.getvalue()))
                disk.store(".version", self._slot_key(), data)

    def _slot_key(self) -> bytes:
        return b"%d%b" % (self._slot, self._key)


def _digest(fingerprint: Fingerprint) -> bytes:
    return hashlib.sha256(repr(fingerprint.description).encode()).digest()


def _outline(leaves: Sequence[Any]) -> list[Any]:
    """Summarise the arguments for the key, so that a general version seldom hides a faster one."""
    seen: dict[int, int] = {}

    def size(value: int) -> int:
        return value if 0 <= value <= SHORT_AXIS else seen.setdefault(value, -1 - len(seen))

    def array(x: arguments.Array) -> tuple[Any, ...]:
        return x.dtype, x.flags.c_contiguous, *map(size, x.shape)

    forms = [array(leaf) if type(leaf) is np.ndarray else type(leaf) for leaf in leaves]
    return [*forms, *sorted(fixed_extents(leaves))]


class _Pickler(pickle.Pickler):
    """Pickles the fingerprint's objects by position, and refuses any other stateful object."""

    def __init__(self, file: io.BytesIO, fingerprint: Fingerprint) -> None:
        super().__init__(file)
        self.places = fingerprint.places

    def persistent_id(self, value: Any) -> int | None:
        return self.places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        is_ours = type(value).__module__.startswith("dataflow.") or type(value) is partial
        if not (is_ours or is_constant(value) or is_named(value)):
            raise Opaque
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Resolves the positions that _Pickler wrote to this process's objects."""

    def __init__(self, data: bytes, fingerprint: Fingerprint) -> None:
        super().__init__(io.BytesIO(data))
        self.objects = fingerprint.objects

    def persistent_load(self, place: int) -> Any:
        return self.objects[place]

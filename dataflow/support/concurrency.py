"""Keeps what a process shares whole, whatever other threads, Ctrl-C or a fork do meanwhile."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

# A fork waits for these. Else a module stays half imported in the child, or warnings stay off, or
# the child holds a compiler's pipe open and the parent waits for its end.
_INDIVISIBLE = ("_find_and_load", "without_warnings", "Popen.__init__")
_PATIENCE = 10  # seconds: they may need a lock that the forking thread holds

_locks: WeakSet[Any] = WeakSet()
_pauses: set[object] = set()


def lock() -> threading.RLock:
    """One that a forked child finds free. So what it guards must be usable at any moment."""
    _locks.add(new := threading.RLock())
    return new


_filters = lock()


def without_warnings(function: Callable[[], T]) -> T:
    """One thread at a time: two that overlap would leave the process's warnings off for good."""
    with _filters, warnings.catch_warnings(action="ignore"):
        return function()


def import_whole(name: str) -> ModuleType:
    """On a thread that Ctrl-C does not reach, since few modules can be imported a second time."""

    def attempt() -> None:
        with suppress(Exception):  # the caller meets it again
            import_module(name)

    if name not in sys.modules and threading.current_thread() is threading.main_thread():
        with suppress(RuntimeError):  # no thread can be started
            (other := threading.Thread(target=attempt)).start()
            other.join()
    return import_module(name)


def pause_collector(pause: object) -> None:
    """Until `resume_collector` gets the same object. One that is off already is left alone."""
    if gc.isenabled():
        _pauses.add(pause)
        gc.disable()


def resume_collector(*ended: object) -> None:
    if not _pauses.isdisjoint(ended):
        gc.enable()
        _pauses.difference_update(ended)


def _let_others_finish() -> None:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        others = sys._current_frames()
        del others[threading.get_ident()]
        if not any(map(_is_amid_our_step, others.values())):
            return
        time.sleep(0.002)


def _is_amid_our_step(frame: FrameType | None) -> bool:
    """Whether a thread does something indivisible that this package has asked for."""
    while frame and frame.f_code.co_qualname not in _INDIVISIBLE:
        frame = frame.f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith("dataflow."):
        frame = frame.f_back
    return frame is not None


def _free_locks() -> None:
    for each in _locks:
        if each.acquire(blocking=False):  # the thread that forked goes on, and keeps its own
            each.release()
        else:
            each._at_fork_reinit()


os.register_at_fork(before=_let_others_finish, after_in_child=_free_locks)
os.register_at_fork(after_in_child=lambda: resume_collector(*_pauses))  # their threads are lost

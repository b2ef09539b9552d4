"""Keeps process-wide state consistent under threads, Ctrl-C and `os.fork`."""

from __future__ import annotations

import gc
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_FORK_TIMEOUT = 10  # seconds: another thread may need a lock that the forking thread holds

_fork_lock = threading.RLock()  # held across a fork; it guards `_delaying`
_delay_ended = threading.Condition(_fork_lock)
_delaying: list[int] = []  # the threads that are inside `delaying_forks`, once for each entry
_locks: WeakSet[_Lock] = WeakSet()
_pauses: set[object] = set()


class _Lock:
    """A context manager around an `RLock`, which a forked child can replace."""

    def __init__(self) -> None:
        self.inner = threading.RLock()

    # These are the RLock's own methods. Ctrl-C could interrupt ones written in Python, and so
    # leave the lock held.
    __enter__: Any = property(attrgetter("inner.__enter__"))
    __exit__: Any = property(attrgetter("inner.__exit__"))


def lock() -> _Lock:
    """Return a reentrant lock that is free in a forked child, even if another thread held it.

    So the state that it guards must be usable at any point of an update.
    """
    _locks.add(new := _Lock())
    return new


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Make a fork on another thread wait for the end of the block. Blocks may overlap.

    It is for work that a child must not inherit half done: an import, a change to the warning
    filters, or the start of a subprocess, whose pipe the child would hold open.
    """
    thread = threading.get_ident()
    with _fork_lock:
        _delaying.append(thread)
    try:
        yield
    finally:
        with _fork_lock:
            _delaying.remove(thread)
            _delay_ended.notify_all()


_filters = lock()


def without_warnings(function: Callable[[], T]) -> T:
    """Call a function with warnings ignored.

    Threads take turns, since two overlapping `catch_warnings` would leave warnings off for good.
    """
    with _filters, delaying_forks(), warnings.catch_warnings(action="ignore"):
        return function()


def _on_another_thread(function: Callable[[], object]) -> None:
    """Call a function where Ctrl-C cannot reach it, and wait. Without a thread it is not called."""
    with suppress(RuntimeError):
        (other := threading.Thread(target=function)).start()
        other.join()


def uninterrupted(function: Callable[[], T]) -> T:
    """Call a function so that, if Ctrl-C comes, it has either not begun or is left to finish."""
    futures = import_whole("concurrent.futures")
    outcome = futures.Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

    try:
        _on_another_thread(run)
        return outcome.result() if outcome.done() else function()
    finally:
        if not outcome.cancel():
            futures.wait([outcome])


_imports = threading.RLock()  # held only while forks are delayed, so a child finds it free


def import_whole(name: str) -> ModuleType:
    """Import a module so that neither Ctrl-C, a fork nor another thread leaves it half imported.

    Few modules can be imported a second time. So the main thread, which alone receives Ctrl-C,
    hands the import to another thread. Threads take turns, since Python locks a module before its
    package, and two that enter one package by different modules can deadlock.
    """

    def attempt() -> None:
        with suppress(Exception), delaying_forks(), _imports:  # the import below raises it again
            import_module(name)

    if name in sys.modules:
        return import_module(name)
    if threading.current_thread() is threading.main_thread():
        _on_another_thread(attempt)
    else:
        attempt()
    with delaying_forks():
        return import_module(name)


def pause_collector(pause: object) -> None:
    """Disable the garbage collector, if it is on, until `resume_collector` gets the same token."""
    if gc.isenabled():
        _pauses.add(pause)
        gc.disable()


def resume_collector(*ended: object) -> None:
    """Enable the garbage collector if one of these tokens disabled it."""
    if not _pauses.isdisjoint(ended):
        gc.enable()
        _pauses.difference_update(ended)


def collect_if_paused() -> None:
    """Do now the collection that would otherwise start as soon as the collector is resumed.

    On the main thread, a finaliser that it runs would swallow a `KeyboardInterrupt`.
    """
    if _pauses:
        _on_another_thread(partial(gc.collect, 0))


def _before_fork() -> None:
    _fork_lock.acquire()
    _delay_ended.wait_for(lambda: set(_delaying) <= {threading.get_ident()}, _FORK_TIMEOUT)


def _after_fork_in_child() -> None:
    """Give up whatever the parent's other threads held, since the child lacks those threads."""
    global _fork_lock, _delay_ended
    _delay_ended = threading.Condition(_fork_lock := threading.RLock())
    _delaying[:] = [thread for thread in _delaying if thread == threading.get_ident()]
    for each in _locks:
        if each.inner.acquire(blocking=False):  # it is free, or this thread holds it
            each.inner.release()
        else:
            each.inner = threading.RLock()
    resume_collector(*_pauses)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _fork_lock.release(),
    after_in_child=_after_fork_in_child,
)

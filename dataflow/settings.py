"""Typed settings: an override, else the variable DATAFLOW_<NAME>, else the default."""

from __future__ import annotations

import difflib
import json
import operator
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from dataflow.errors import FormatError, too_deep
from dataflow.support import concurrency, machine, progress

T = TypeVar("T")

overrides: ContextVar[Mapping[str, Any]] = ContextVar("overrides", default=MappingProxyType({}))


class Setting(Generic[T]):
    """One setting. It is looked up at each read, so an override affects existing objects."""

    def __init__(self, parse: Callable[[Any], T], default: Any, changes_code: bool = True) -> None:
        self._parse = parse
        self._default = default
        self.changes_code = changes_code

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.variable = f"DATAFLOW_{name.upper()}"

    def __get__(self, config: object, owner: type) -> T:
        if self.name in (current := overrides.get()):
            return current[self.name]
        if text := os.environ.get(self.variable):
            return self.parse(text, self.variable)
        return self._parse(self._default() if callable(self._default) else self._default)

    def __set__(self, config: object, value: object) -> None:
        raise AttributeError(
            f"use `with df.config.override({self.name}=...)` or set {self.variable}"
        )

    def parse(self, value: object, given_as: str) -> T:
        try:
            return self._parse(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{given_as}={value!r} is not valid: {error}") from None


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"choose one of {', '.join(map(repr, choices))}")
        return str(value)

    return parse


def _switch(value: Any) -> bool:
    on, off = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    return _one_of(*on, *off)(str(value).lower()) in on


def _positive(value: Any) -> int:
    if int(value) < 1:
        raise ValueError("it must be at least 1")
    return int(value)


def _natural(value: Any) -> int:
    if int(value) < 0:
        raise ValueError("it must not be negative")
    return int(value)


def _flags(value: Any) -> tuple[str, ...]:
    flags = tuple(shlex.split(value) if isinstance(value, str) else value)
    if not all(isinstance(flag, str) for flag in flags):
        raise TypeError("give a list of strings")
    return flags


def _path(value: Any) -> Path | None:
    return None if value is None else Path(value).expanduser().absolute()


class JsonText(str):
    """A recipe that was given as a dict, frozen at that moment."""


def _recipe(value: Any) -> Path | JsonText | None:
    if not isinstance(value, dict):
        return value if isinstance(value, JsonText) else _path(value)
    try:
        return JsonText(json.dumps(value, default=operator.index))
    except (TypeError, ValueError, RecursionError) as error:
        advice = "Use dicts, lists, strings, integers and booleans."
        raise FormatError(f"The recipe is no JSON value: {error}.", advice=advice) from None


def _cores() -> int:
    if (asked := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdigit() and int(asked):
        return int(asked)
    return machine.cores()


def _cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dataflow"


class Config:
    """The settings. docs/settings.md describes each."""

    __slots__ = ()

    math = Setting(_one_of("strict", "default", "fast"), "default")
    python_steps = Setting(_switch, True, changes_code=False)
    disable = Setting(_switch, False, changes_code=False)
    threads = Setting(_positive, _cores)
    cc = Setting(str, lambda: os.environ.get("CC", ""))
    opencl_device = Setting(str, "")
    cpu_flags = Setting(_flags, ())
    opencl_flags = Setting(_flags, ())
    cuda_flags = Setting(_flags, ())
    enable_atomic_add = Setting(_switch, False)
    int64_atomics = Setting(_switch, True)
    native_float64 = Setting(_switch, True)
    shared_inversed_thread_map = Setting(_switch, False)
    shared_vector_align = Setting(_natural, 0)
    force_swizzle = Setting(_switch, False)
    disable_swizzle = Setting(_switch, False)
    recipe = Setting(_recipe, None)
    recipe_dir = Setting(_path, None)
    use_recipes = Setting(_switch, True)
    # These count as changes to the code, so that no compiled version hides them.
    dump_ir = Setting(_switch, False)
    dump_code = Setting(_switch, False)
    dump_dir = Setting(lambda path: Path(path).expanduser(), "dataflow-dumps")
    cache_dir = Setting(lambda path: Path(path).expanduser(), _cache_home, changes_code=False)
    max_cache_bytes = Setting(_positive, 2**30, changes_code=False)
    max_file_bytes = Setting(_positive, 2**28, changes_code=False)
    max_recipe_bytes = Setting(_positive, 2**20, changes_code=False)
    max_file_nesting = Setting(_positive, 160, changes_code=False)
    max_arguments = Setting(_positive, 1024, changes_code=False)
    max_nodes = Setting(_positive, 20_000)
    max_tape_bytes = Setting(_positive, 2**28)
    max_unroll = Setting(_positive, 256)
    max_versions = Setting(_positive, 256, changes_code=False)
    debugprint = Setting(_switch, False, changes_code=False)
    validate = Setting(_switch, False, changes_code=False)

    @contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Change settings inside a `with` block, for this thread or task only."""
        token = overrides.set({**overrides.get(), **parse_settings(values)})
        try:
            yield
        finally:
            overrides.reset(token)

    def __repr__(self) -> str:
        return f"config({', '.join(f'{name}={getattr(self, name)!r}' for name in _SETTINGS)})"


_SETTINGS = {name: value for name, value in vars(Config).items() if isinstance(value, Setting)}
config = Config()
_THREAD_VARIABLES = ("DATAFLOW_THREADS", "OMP_NUM_THREADS")


def parse_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate and convert settings by name. An unknown name raises TypeError."""
    if name := min(values.keys() - _SETTINGS.keys(), default=None):
        close = difflib.get_close_matches(name, _SETTINGS, 1) or _SETTINGS
        raise TypeError(f"there is no setting {name!r}; did you mean {' or '.join(close)}?")
    return {name: _SETTINGS[name].parse(value, name) for name, value in values.items()}


def has_recipes() -> bool:
    """Return whether the settings name any recipe to use."""
    return bool(config.use_recipes and (config.recipe or config.recipe_dir))


def has_chosen_threads() -> bool:
    """Return whether the user has set the number of threads."""
    return "threads" in overrides.get() or any(map(os.environ.get, _THREAD_VARIABLES))


def limit(name: str) -> str:
    """Describe a limit and the setting that holds it, for a message."""
    return f"the limit of {getattr(config, name)} (the setting {name})"


def past_the_stack() -> str:
    """Explain a RecursionError that came from reading a file."""
    return (
        f"it is nested deeper than {limit('max_file_nesting')}, or than Python's recursion limit "
        "allows (see sys.setrecursionlimit)"
    )


def code_settings() -> tuple[Any, ...]:
    """Return the current value of every setting that can change what is compiled."""
    return tuple(getattr(config, name) for name, s in _SETTINGS.items() if s.changes_code)


@contextmanager
def compiling(settings: Mapping[str, Any]) -> Iterator[None]:
    """Put settings in force for a compilation, and report a RecursionError as a limit.

    The garbage collector is paused meanwhile, since it would scan the nodes over and over.
    """
    pause = object()
    try:
        concurrency.pause_collector(pause)
        with config.override(**settings), progress.reporting():
            yield
    except RecursionError as error:
        if hasattr(error, "__notes__"):  # the line of a program that a tool has run
            raise
        raise too_deep(None) from None
    finally:
        concurrency.resume_collector(pause)


WATCHED_PREFIXES = (b"DATAFLOW_", b"CC", b"OMP_NUM_THREADS")
# os.environ decodes all that it returns, which would cost more than a whole call.
_ENVIRONMENT: Mapping[bytes, bytes] = getattr(os.environb, "_data", os.environb)


def raw_settings() -> tuple[Mapping[str, Any], bytes]:
    """Return the unparsed inputs of `code_settings`, which are much quicker to read."""
    items = [item for item in list(_ENVIRONMENT.items()) if item[0].startswith(WATCHED_PREFIXES)]
    return overrides.get(), b"".join([b"%b=%b\0" % item for item in items])

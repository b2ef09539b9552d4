"""Optimises a graph, generates its code and wraps that in a callable."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from dataflow.cache import disk

# Importing a package by name waits for a thread that is importing it. Importing a module does not.
from dataflow.calling import arguments
from dataflow.codegen.cpu.program import c_file
from dataflow.codegen.runtime.cpu import binary, entry
from dataflow.errors import UnsupportedError
from dataflow.ir.nodes import Return
from dataflow.ir.pytree import Static
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.settings import compiling, config, overrides
from dataflow.support import concurrency
from dataflow.transformations.framework.dumps import dumped_source
from dataflow.transformations.pipelines.optimize import optimize
from dataflow.transformations.recipes.files import current_recipes
from dataflow.transformations.recipes.search import optimize_with_recipes, recipe_flags


def _on_device() -> Any:
    """Import all that only a GPU needs, which a program for the CPU should not wait for."""
    return concurrency.import_whole("dataflow.calling.on_device")


def source_of(scheduled: SDFG, target: str) -> str:
    """Generate the source code of a scheduled graph, and dump it if the settings ask for that."""
    if target != "cpu":
        return _on_device().source_of(scheduled, target)
    return dumped_source(scheduled.name, target, c_file(scheduled).text)


def device_settings(target: str, leaves: Sequence[Any]) -> dict[str, Any]:
    """Return the settings that keep a graph within the limits of the arguments' device."""
    return {} if target == "cpu" else _on_device().settings_for(target, leaves)


class Executable:
    """A compiled graph. It takes the function's own arguments."""

    def __init__(self, scheduled: SDFG, target: str, leaves: Sequence[Any] = ()) -> None:
        """Compile a graph for the device that holds `leaves`, or else for the default one."""
        self._signature = scheduled.signature
        self._origin = scheduled, target, dict(overrides.get())
        for result in self._signature.results:
            if isinstance(result.structure, Static) and result.structure.value is NotImplemented:
                returns = (node for node in scheduled.walk() if isinstance(node, Return))
                cause = "A compiled function cannot return NotImplemented."
                raise UnsupportedError(cause, next(returns).source, "Decide that in its caller.")
        self._description = f"<{scheduled.name} compiled for {target}>"
        if target == "cpu" and config.dump_code:
            source_of(scheduled, target)
        # It takes one value for each parameter, and gives NotImplemented if a guard fails.
        self._run: Callable[..., Any]
        with recipe_flags(scheduled, target):
            if target == "cpu":
                self._binary = binary.binary(scheduled)
                self._run = entry.function(self._signature, self._binary)
            else:
                self._run = _on_device().OnDevice(scheduled, target, leaves)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return arguments.checked_call(self._signature, self._run, args, kwargs)

    def __repr__(self) -> str:
        return self._description

    def __reduce__(self) -> tuple[Any, ...]:
        return _compiled_again, self._origin


def _compiled_again(scheduled: SDFG, target: str, settings: dict[str, Any]) -> Executable:
    """Unpickle an Executable by compiling it for this machine."""
    with compiling(settings):
        return Executable(scheduled, target)


def optimized(sdfg: SDFG, target: str, skip: tuple[str, ...] = ()) -> SDFG:
    """Run the automatic pipeline on a graph, or load its result from the disk cache."""
    recipes = () if skip else current_recipes()

    def work() -> SDFG:
        if skip:
            return optimize(sdfg, Target.of(target), skip)
        return optimize_with_recipes(sdfg, Target.of(target), recipes)[0]

    if disk.compiler_must_run() or not all(recipe.may_cache for recipe in recipes):
        return work()
    key = io.BytesIO()
    pickler = pickle.Pickler(key)
    pickler.fast = True  # equal graphs must give equal bytes, however their parts are shared
    described = sdfg.signature.parameters, sdfg.signature.guards, sdfg.arguments, sdfg.body
    pickler.dump((described, target, skip, disk.compiler_context()))
    pickler.dump(list(sdfg.signature.callbacks))  # new names must differ from these
    pickler.dump([(sdfg.name, recipe.is_passed, repr(recipe.data)) for recipe in recipes])

    if stored := disk.found(".graph", key.getvalue()):
        return SDFG(sdfg.name, sdfg.signature, *pickle.loads(stored))
    done = work()
    disk.store(".graph", key.getvalue(), pickle.dumps((done.arguments, done.body)))
    return done

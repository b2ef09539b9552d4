"""Public names that are imported on first use, so that a cached program starts quickly."""

from __future__ import annotations

from typing import Any

from dataflow.support.concurrency import import_whole


def import_on_use(package: dict[str, Any], *modules: str, also: tuple[str, ...] = ()) -> None:
    """Take each name in a package's `__all__` from the first of its `modules` that has it.

    `dir` shows those, and `also` the public names that a star import leaves out.
    """

    def find(name: str) -> Any:
        for module in modules if name in package["__all__"] else ():
            if name in (found := vars(import_whole(f"{package['__name__']}.{module}"))):
                return package.setdefault(name, found[name])
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    def listed() -> list[str]:
        """Without the inner modules, which importing makes attributes of their package."""
        return [*(name for name in package if name.startswith("__")), *package["__all__"], *also]

    package.update(__getattr__=find, __dir__=listed)

"""Public names that are imported on first use, so that a cached program starts quickly."""

from __future__ import annotations

from typing import Any

from dataflow.support.concurrency import import_whole


def import_on_use(package: dict[str, Any], *modules: str, also: tuple[str, ...] = ()) -> None:
    """Make a package import each name in its `__all__` when that is first used.

    The name comes from the first of `modules` that has it. `dir` shows those names, and `also` the
    public names that a star import leaves out.
    """

    def find(name: str) -> Any:
        if name in package["__all__"]:
            for module in modules:
                found = vars(import_whole(f"{package['__name__']}.{module}"))
                if name in found:
                    return package.setdefault(name, found[name])
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    def listed() -> list[str]:
        """List the public names, without the submodules that importing adds to a package."""
        return [*(name for name in package if name.startswith("__")), *package["__all__"], *also]

    package.update(__getattr__=find, __dir__=listed)

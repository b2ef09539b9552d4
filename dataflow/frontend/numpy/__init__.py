"""NumPy's functions, one family to a module. Importing a module registers its functions."""

import importlib
import pkgutil
from types import ModuleType


def families() -> list[ModuleType]:
    """Import every module of this package, which registers its functions, and return them."""
    modules = pkgutil.walk_packages(__path__, f"{__name__}.")
    return [importlib.import_module(module.name) for module in modules]

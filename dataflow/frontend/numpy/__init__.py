"""NumPy's functions, a family to a file. Importing a family registers it."""

import importlib
import pkgutil
from types import ModuleType


def families() -> list[ModuleType]:
    """Every module here. Importing one registers its functions."""
    modules = pkgutil.walk_packages(__path__, f"{__name__}.")
    return [importlib.import_module(module.name) for module in modules]

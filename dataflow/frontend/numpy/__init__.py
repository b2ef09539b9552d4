"""NumPy's functions, a family to a file. Importing a family registers it."""

import importlib
import pkgutil
from types import ModuleType


def families() -> list[ModuleType]:
    """Every module here. Importing one registers its functions."""
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}") for name in names]

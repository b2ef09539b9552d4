"""A virtual environment with only some of this one's packages, as a machine with a GPU may have."""

import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

# Those that docs/testing.md asks for. CuPy is left out, since the emulator stands in for it.
DOCUMENTED = ("numpy", "scipy", "networkx", "sympy", "islpy", "pytest")


def with_only(names, folder):
    """Link these distributions and what they require into a new environment. Give its Python."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for distribution in _with_requirements(names):
        for entry in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (packages / entry).symlink_to(distribution.locate_file(entry))
    return folder / "bin" / "python"


def _with_requirements(names):
    found, pending = {}, list(names)
    while pending:
        distribution = metadata.distribution(pending.pop())
        if distribution.name not in found:
            found[distribution.name] = distribution
            for required in map(Requirement, distribution.requires or ()):
                if not required.marker or required.marker.evaluate({"extra": ""}):
                    pending.append(required.name)
    return found.values()

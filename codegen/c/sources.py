"""Reads the C files that are installed with the package."""

from pkgutil import get_data


def packaged(path: str) -> str:
    """Return the text of a C file, by its path under codegen/. The package may be in a zip file."""
    return (get_data("dataflow.codegen", path) or b"").decode()

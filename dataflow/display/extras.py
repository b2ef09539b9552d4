"""The packages of the extra `notebook`, which may be missing."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from dataflow.errors import Error


class MissingExtra(Error):
    """An optional package is missing, so only the text form can be shown."""


def needed(module: str, purpose: str) -> Any:
    """Import an optional module, or raise `MissingExtra` with advice on installing it."""
    try:
        return import_module(module)
    except ImportError as error:
        cause = f"{purpose} needs {module.partition('.')[0]} ({error})."
        advice = 'Install the extra `notebook`: pip install "dataflow-sdfg[notebook]"'
        raise MissingExtra(cause, advice=advice) from None

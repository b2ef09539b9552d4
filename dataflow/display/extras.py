"""The packages of the extra `notebook`, which may be missing."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from dataflow.errors import Error


class MissingExtra(Error):
    """Only the text form can be shown."""


def needed(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        cause = f"{purpose} needs {module.partition('.')[0]} ({error})."
        advice = 'Install the extra `notebook`: pip install "dataflow-sdfg[notebook]"'
        raise MissingExtra(cause, advice=advice) from None

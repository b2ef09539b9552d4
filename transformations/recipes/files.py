"""Loading recipes from files. A file is untrusted data, so reading it runs nothing."""

from __future__ import annotations

import json
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from dataflow.errors import FormatError
from dataflow.settings import JsonText, config, limit, past_the_stack
from dataflow.transformations.recipes.format import Field, Recipe, parse

UNREADABLE = (OSError, ValueError, RecursionError, MemoryError)  # what reading JSON may raise


def current_recipes() -> list[Recipe]:
    """Load the recipes that the settings name, in the order in which they are tried."""
    if not config.use_recipes:
        return []
    found = [load(config.recipe, is_passed=True)] if config.recipe else []
    try:
        paths = sorted(config.recipe_dir.iterdir()) if config.recipe_dir else []
    except OSError as error:
        warnings.warn(f"dataflow cannot read recipe_dir: {error}", stacklevel=1)
        paths = []
    for path in (path for path in paths if path.suffix.lower() == ".json"):
        try:
            found.append(load(path, is_passed=False))
        except FormatError as error:
            skip(error)
    return found


def skip(error: FormatError) -> None:
    """Warn that a malformed recipe is skipped."""
    warnings.warn(f"dataflow skips a recipe. {error.cause}", stacklevel=1)


def load(given: Path | JsonText, is_passed: bool) -> Recipe:
    """Read and validate a recipe. `is_passed` says that it is the setting `recipe`."""
    place, name = (str(given), given.stem) if isinstance(given, Path) else ("The recipe", "recipe")
    root = Field(None, place)
    try:
        text = _read(given, root) if isinstance(given, Path) else given
        if len(text) > config.max_recipe_bytes:
            root.fail(f"it has more bytes than {limit('max_recipe_bytes')}")
        root = Field(json.loads(text, object_pairs_hook=_Object), place)
        _check_structure(root, config.max_file_nesting)
    except UNREADABLE as error:
        root.fail(why_unreadable(error))
    return parse(root, name, is_passed)


def why_unreadable(error: Exception) -> str:
    """Describe a failure to read or parse a JSON file."""
    if isinstance(error, json.JSONDecodeError):
        return _why_not_json(error)
    if isinstance(error, UnicodeError):
        return f"it is not text in UTF-8 or UTF-16 ({error})"
    if isinstance(error, RecursionError):
        return past_the_stack()
    return f"it cannot be read ({str(error) or type(error).__name__})"


def _why_not_json(error: json.JSONDecodeError) -> str:
    """Describe a JSON syntax error by what was found, where the parser says what it expected."""
    before, rest = error.doc[: error.pos].strip(), error.doc[error.pos :].rstrip()
    if not rest:
        cause = "the text is cut short" if before else "the text is empty"
    elif error.msg.startswith("Unterminated string"):
        cause = "the text is cut short"
    elif rest.startswith(("//", "/*", "#")):
        cause = "it allows no comments"
    elif "trailing comma" in error.msg or (before.endswith(",") and rest[0] in "]}"):
        cause = "it allows no comma after the last item"
    else:
        cause = f"{error.msg.removesuffix(' at')} at {rest[:20]!r}"
    return f"line {error.lineno}, column {error.colno} is not JSON: {cause}"


def _read(path: Path, root: Field) -> bytes:
    if not path.is_file():  # a pipe would never answer
        root.fail("there is no such file")
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, config.max_recipe_bytes + 1))


class _Object(dict[str, Any]):
    """A JSON object that records its repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(k for k, _ in pairs).items() if count > 1]


def _check_structure(field: Field, room: int) -> None:
    """Reject repeated keys, and nesting deeper than `room`."""
    if room < 0:
        Field(None, field.file).fail(f"it is nested deeper than {limit('max_file_nesting')}")
    if isinstance(field.value, _Object) and field.value.repeated:
        field.fail(f"the key {field.value.repeated[0]!r:.60} occurs twice")
    if isinstance(field.value, dict | list):
        for key in field.value if isinstance(field.value, dict) else range(len(field.value)):
            _check_structure(field[key], room - 1)

"""Saves a graph's history as a JSON file, and loads it.

Files are untrusted: loading runs no code.
"""

from __future__ import annotations

import json
import os
import shutil
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataflow.errors import FormatError
from dataflow.serialize import schema, validate
from dataflow.serialize.codec import Malformed, Reader, Writer, require_keys
from dataflow.serialize.external_refs import Binder
from dataflow.serialize.schema import Stage
from dataflow.settings import JsonText, config, limit, parse_settings, past_the_stack
from dataflow.transformations.recipes import files as recipe_files

FORMAT = "dataflow graph"
_PER_BYTE, _PER_NODE = 50, 100  # the reader's budget, per byte and per unit of max_nodes
_UNSAVED_SETTINGS = ("cc", "cpu_flags", "opencl_flags", "cuda_flags", "opencl_device", "recipe_dir")


def save(path: Path, stages: Sequence[Stage]) -> None:
    """Write a history atomically, through a temporary file."""
    data, _ = encoded(stages, str(path))
    if (path := path.resolve()).exists() and not path.is_file():
        raise FileExistsError(f"{path} is there already, and is not a file")
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def encoded(stages: Sequence[Stage], file: str) -> tuple[bytes, dict[str, Any]]:
    """Return the document, and the objects that it holds only by name.

    The document is decoded again as a check, so it is known to load.
    """
    if missed := [name for name in _UNSAVED_SETTINGS if any(s.settings.get(name) for s in stages)]:
        cause = f"A file holds no commands, flags, paths or devices: {file} leaves out"
        warnings.warn(f"{cause} {', '.join(missed)}. Give that again after loading.", stacklevel=4)
    writer = Writer()
    try:
        history = [writer.written(_with_settings(stage, _portable), Stage) for stage in stages]
        head = json.dumps({"format": FORMAT, "version": schema.VERSION, "history": history})
        objects = ",\n".join(writer.entries)
        data = f'{head[:-1]}, "objects": [\n{objects}\n]}}\n'.encode()
        _decoded(data, Binder(writer.namer.things))
    except (Malformed, RecursionError) as error:
        cause = error.args[1] if isinstance(error, Malformed) else past_the_stack()
        advice = "Nothing was written. docs/reliability.md gives the limits."
        raise FormatError(
            f"This graph cannot be saved: {cause.rstrip('.')}.", None, advice
        ) from None
    return data, writer.namer.things


def load(path: Path, callbacks: Mapping[str, Any] | None) -> list[Stage]:
    """Read a history.

    If `callbacks` is None, a missing object is an error only once it is called.
    """
    binder = Binder(callbacks or {})
    try:
        stages = _decoded(_contents(path), binder)
    except Malformed as fault:
        # Either may quote the file, whose lone surrogates could not be printed.
        place, cause = (text.encode(errors="backslashreplace").decode() for text in fault.args)
        advice = "If the file is damaged, save the graph again. docs/files.md gives the format."
        where = f"{path}, at {place}" if place else path
        raise FormatError(f"{where}: {cause.rstrip('.')}.", None, advice) from None
    if binder.missing and callbacks is not None:
        names = ", ".join(dict.fromkeys(repr(reference.name) for reference in binder.missing))
        raise FormatError(f"{path} needs {names}, which it holds by name.", None, binder.advice())
    return stages


def _contents(path: Path) -> bytes:
    try:
        if not path.is_file():  # a pipe would never answer
            raise Malformed("", "there is no such file")
        _check_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise Malformed("", recipe_files.why_unreadable(error)) from None


def _check_size(size: int) -> None:
    if size > config.max_file_bytes:
        raise Malformed("", f"its {size} bytes are past {limit('max_file_bytes')}")


def _decoded(data: bytes, binder: Binder) -> list[Stage]:
    """Parse, migrate and validate a document."""
    _check_size(len(data))
    document = _migrated(_parsed(data))
    budget = _PER_NODE * config.max_nodes + _PER_BYTE * len(data)
    reader, stages = Reader(binder, budget), list[Stage]()
    for entry in document["objects"]:
        reader.add(entry)
    for k, reference in enumerate(document["history"]):
        try:
            stage = reader.whole(reference, Stage)
            validate.check_step(stages[-1] if stages else None, stage)
        except (ValueError, RecursionError) as error:
            raise Malformed(f"history[{k}]", str(error)) from None
        stages.append(_with_settings(stage, _restored))
    return stages


def _parsed(data: bytes) -> Any:
    """Parse JSON, and reject repeated keys."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise Malformed("", f"the key {key!r:.60} occurs twice in one object")
        return found

    try:
        return json.loads(data, object_pairs_hook=unique)
    except recipe_files.UNREADABLE as error:
        raise Malformed("", recipe_files.why_unreadable(error)) from None


def _migrated(document: Any) -> dict[str, Any]:
    """Check a document's header, and migrate it to the current version."""
    if type(document) is not dict or document.get("format") != FORMAT:
        raise Malformed("format", f"this is no saved graph, which would say {FORMAT!r} here")
    if type(version := document.get("version")) is not int or version < 1:
        raise Malformed("version", f"expected an integer from 1, not {version!r:.60}")
    if version > schema.VERSION:
        cause = f"it has version {version}, and this release reads up to {schema.VERSION}: upgrade"
        raise Malformed("version", cause)
    try:
        for migration in schema.MIGRATIONS[version - 1 :]:
            document = migration(document)
        require_keys(document, ["format", "version", "history", "objects"])
    except Exception as error:  # a migration meets the document before any check does
        raise Malformed("", str(error)) from None
    for key in ("history", "objects"):
        if type(document[key]) is not list or not document[key]:
            raise Malformed(key, "expected a list that is not empty")
    return document


def _with_settings(stage: Stage, change: Callable[[Mapping[str, Any]], dict[str, Any]]) -> Stage:
    """Apply `change` to a stage's settings, including those among its options."""
    given = stage.given_settings
    options = {name: value for name, value in stage.options.items() if name not in given}
    return replace(stage, settings=change(stage.settings), options=options | change(given))


def _portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a file may hold, with a recipe as text."""
    kept = parse_settings({k: value for k, value in settings.items() if k in validate.SETTINGS})
    if isinstance(given := kept.get("recipe"), Path):
        recipe = recipe_files.load(given, is_passed=True)
        kept["recipe"] = json.dumps({"name": recipe.name, **recipe.data})
    elif given:
        kept["recipe"] = str(given)
    return kept


def _restored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the settings that a file holds."""
    recipe = settings.get("recipe")
    return parse_settings({**settings, **({} if recipe is None else {"recipe": JsonText(recipe)})})

"""The objectives: functions with a scalar result, differentiated by their first argument."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[2] / "tests" / "cases" / "gradients"
OBJECTIVES = {path.stem: path for path in sorted(FOLDER.glob("*.py"))}


def leaves(tree: Any) -> list[Any]:
    """The arrays and scalars in nested tuples and dicts. A dict's are in the order of its keys."""
    if isinstance(tree, dict):
        tree = tuple(tree[key] for key in sorted(tree))
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def with_leaves(tree: Any, new: Iterator[Any]) -> Any:
    """The same structure around other leaves."""
    if isinstance(tree, dict):
        return {key: with_leaves(tree[key], new) for key in sorted(tree)}
    return tuple(with_leaves(item, new) for item in tree) if isinstance(tree, tuple) else next(new)

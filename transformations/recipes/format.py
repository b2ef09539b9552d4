"""The recipe format: its records, and the validating parser."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from dataflow.errors import FormatError
from dataflow.transformations.framework.registry import REGISTRY, hint, keeping_result
from dataflow.transformations.pipelines import optimize, simplify

VERSION = 1
AXES = "ijklmnopqrstuvwxyzabcdefgh"  # a kernel's axes, in program order
KINDS = ("map", "reduce", "loop")
ROLES = ("blocks", "threads", "swizzle")
ATTRS = {
    "enable_atomic_add": False,
    "shared_inversed_thread_map": False,
    "shared_vector_align": 0,
    "force_swizzle": False,
    "disable_swizzle": False,
}
FLAGS = {
    "-ffp-contract=fast": "cpu",
    "-funroll-loops": "cpu",
    "-cl-fast-relaxed-math": "opencl",
    "-cl-mad-enable": "opencl",
    "--use_fast_math": "cuda",
}
PIPELINES: dict[str, Any] = {
    "lower": {},
    "simplify": {"skip": ()},
    "optimize": {"target": "cpu", "skip": (), **ATTRS},
}
_FIELDS = ("version", "name", "operator", "pattern", "schedule", "soft", "gpu", "steps")
_LARGEST, _LONGEST = 2**31 - 1, 1000  # a number; a list
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NUMBER = "[1-9][0-9]{0,8}"
_PART = re.compile(rf"(?:([a-z])(?:%({_NUMBER}))?|\(([a-z])%({_NUMBER})\))(?://({_NUMBER}))?")


@dataclass(frozen=True)
class Field:
    """A JSON value with its path in the file. Its methods validate it, or raise `FormatError`."""

    value: Any
    file: str
    path: str = ""

    def __getitem__(self, key: str | int) -> Field:
        step = f"[{key}]" if isinstance(key, int) else f".{repr(key)[1:-1]:.60}"
        return Field(self.value[key], self.file, self.path + step)

    def fail(self, cause: str) -> NoReturn:
        place = f"{self.file}, at {self.path.lstrip('.')}" if self.path else self.file
        advice = "docs/recipes.md gives the format, and `graph.recipe(at=...)` a template."
        message = f"{place}: {cause.rstrip('.')}.".replace("?.", "?")
        raise FormatError(message, None, advice) from None

    def expect(self, holds: object, what: str) -> Any:
        return self.value if holds else self.fail(f"expected {what}, not {self.value!r:.60}")

    def members(self, known: Collection[str], required: str = "") -> dict[str, Field]:
        for key in self.expect(isinstance(self.value, dict), "an object"):
            Field(key, self.file, self.path).choice(known, "key")
        if required and required not in self.value:
            self.fail(f"the key {required!r} is missing")
        return {key: self[key] for key in self.value}

    def listed(self, key: str) -> list[Field]:
        """Give the items of an object's member, which may be left out."""
        return self[key].items() if key in self.value else []

    def items(self) -> list[Field]:
        fits = isinstance(self.value, list) and len(self.value) <= _LONGEST
        return [self[k] for k in range(len(self.expect(fits, f"a list of at most {_LONGEST}")))]

    def text(self) -> str:
        fits = isinstance(self.value, str) and 0 < len(self.value) <= 200
        return self.expect(fits and not _CONTROL.search(self.value), "a short line of text")

    def integer(self, least: int = 0, most: int = _LARGEST) -> int:
        fits = type(self.value) is int and least <= self.value <= most
        return self.expect(fits, f"an integer from {least} to {most}")

    def choice(self, known: Collection[str], what: str) -> str:
        if (text := self.text()) not in known:
            self.fail(f"the {what} {text!r} is not known{hint(text.lower(), known)}")
        return text


class Part(NamedTuple):
    """A piece of a strip-mined axis: `(axis % modulus) // divisor`, counting iterations from 0.

    A modulus of 0 means none.
    """

    axis: str
    modulus: int = 0
    divisor: int = 1

    def __str__(self) -> str:
        text = f"{self.axis}%{self.modulus}" if self.modulus else self.axis
        text = f"({text})" if self.modulus and self.divisor > 1 else text
        return f"{text}//{self.divisor}" if self.divisor > 1 else text


class Pattern(NamedTuple):
    """A loop nest to match. An extent of None matches any."""

    kind: str
    extents: tuple[int | None, ...]
    body: tuple[Pattern, ...]


class SoftConstraint(NamedTuple):
    """What a recipe prefers for an axis: a position, split sizes, or an axis to fuse with."""

    at: int | None = None
    split: tuple[int, ...] = ()
    tie: str | None = None


class Step(NamedTuple):
    """A recorded transformation, with its places and options."""

    name: str
    at: tuple[str, ...]
    options: Mapping[str, Any]
    field: Field


@dataclass(frozen=True)
class Recipe:
    """A validated recipe. docs/recipes.md describes the fields."""

    data: Mapping[str, Any]  # as it was read
    is_passed: bool
    name: str
    operator: str | None
    pattern: tuple[Pattern, ...]
    schedule: tuple[Part, ...]
    soft: Mapping[str, SoftConstraint]
    roles: Mapping[Part, str]
    flags: tuple[str, ...]
    steps: tuple[Step, ...]
    attrs: Mapping[str, Any]
    disable: tuple[str, ...]

    @property
    def may_cache(self) -> bool:
        """Whether a graph that this recipe shaped can be cached.

        No cache key covers a user's own transformation, and no entry holds a changed signature.
        """
        used = {step.name for step in self.steps if step.name not in PIPELINES}
        modules = (REGISTRY[name].function.__module__ for name in used)
        return "distribute" not in used and all(x.startswith("dataflow.") for x in modules)


def parts_of(axis: str, split: Collection[int]) -> list[Part]:
    """Cut an axis at some run lengths, and list its parts from the most significant."""
    cuts = sorted(set(split) - {0, 1}, reverse=True)
    return [Part(axis, *pair) for pair in zip([0, *cuts], [*cuts, 1], strict=True)]


def parse(root: Field, name: str, is_passed: bool) -> Recipe:
    """Validate a recipe's JSON. `name` is the default for its name."""
    if isinstance(root.value, dict) and "version" in root.value:
        if (version := root["version"].integer(1)) > VERSION:
            root.fail(f"it has version {version}, and this release reads {VERSION}: upgrade")
    fields = root.members([*_FIELDS, "attrs", "disable"])
    gpu = fields.get("gpu", Field({}, root.file))
    gpu.members([*ROLES, "flags"])
    schedule = tuple(map(_part, root.listed("schedule")))
    for axis in dict.fromkeys(part.axis for part in schedule):
        own = [part for part in schedule if part.axis == axis]
        if sorted(own) != sorted(whole := parts_of(axis, [c for p in own for c in p[1:]])):
            fields["schedule"].fail(f"{axis} needs just these parts: {', '.join(map(str, whole))}")
    soft: dict[str, SoftConstraint] = {}
    for field in root.listed("soft"):
        axis, constraint = _soft_constraint(field)
        field.expect(axis not in soft, "one constraint for each axis")
        soft[axis] = constraint
    roles: dict[Part, str] = {}
    for role, field in [(key, x) for key in ROLES for x in gpu.listed(key)]:
        field.expect((part := _part(field)) not in roles, "a part that has no role yet")
        field.expect(part in schedule or soft or not schedule, "a part of the schedule")
        roles[part] = role
    return Recipe(
        root.value,
        is_passed,
        fields["name"].text() if "name" in fields else name,
        fields["operator"].text() if "operator" in fields else None,
        tuple(map(_pattern, root.listed("pattern"))),
        schedule,
        soft,
        roles,
        tuple(field.choice(FLAGS, "compiler flag") for field in gpu.listed("flags")),
        tuple(map(_step, root.listed("steps"))),
        _options(fields["attrs"], ATTRS) if "attrs" in fields else {},
        tuple(map(_disabled, root.listed("disable"))),
    )


def _part(field: Field) -> Part:
    found = _PART.fullmatch("".join(field.text().split()))
    field.expect(found, "a part of an axis, such as i, i//64, (i%64)//4 or i%4")
    assert found
    part = Part(found[1] or found[3], int(found[2] or found[4] or 0), int(found[5] or 1))
    divides = part.modulus % part.divisor == 0 and part.modulus != part.divisor
    field.expect(divides, "a modulus that is a larger multiple of the divisor")
    return part


def _pattern(field: Field) -> Pattern:
    fields = field.members([*KINDS, "body"])
    kinds = [kind for kind in KINDS if kind in fields]
    field.expect(len(kinds) == 1 and fields[kinds[0]].items(), "one of map, reduce and loop")
    extents = tuple(None if x.value == "*" else x.integer() for x in fields[kinds[0]].items())
    return Pattern(kinds[0], extents, tuple(map(_pattern, field.listed("body"))))


def _soft_constraint(field: Field) -> tuple[str, SoftConstraint]:
    fields = field.members(["axis", *SoftConstraint._fields], required="axis")
    axis = fields["axis"].choice(list(AXES), "axis")
    if "tie" in fields:
        field.expect(len(fields) == 2, "no other constraint beside a tie")
        earlier = list(AXES[: AXES.index(axis)])
        return axis, SoftConstraint(tie=fields["tie"].choice(earlier, "earlier axis"))
    split = tuple(x.integer(2) for x in field.listed("split"))
    if any(a % b or a == b for a, b in zip(split, split[1:], strict=False)):
        fields["split"].fail("each length must be a larger multiple of the next")
    at = fields["at"].integer(-len(AXES), len(AXES)) if "at" in fields else None
    return axis, SoftConstraint(at, split)


def _step(field: Field) -> Step:
    fields = field.members(["apply", "at", "options"], required="apply")
    name = fields["apply"].choice([*PIPELINES, *keeping_result()], "transformation")
    known = PIPELINES[name] if name in PIPELINES else REGISTRY[name].options
    at = tuple(x.text() for x in field.listed("at"))
    if len(at) != (count := 0 if name in PIPELINES else len(REGISTRY[name].kinds)):
        field.fail(f"{name} takes {count} places in `at`, not {len(at)}")
    return Step(name, at, _options(fields["options"], known) if "options" in fields else {}, field)


def _options(field: Field, defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _option(x, key, defaults[key]) for key, x in field.members(defaults).items()}


def _option(field: Field, name: str, default: Any) -> Any:
    """Validate the value of an option against the type of its default."""
    if isinstance(default, bool):
        return field.expect(isinstance(field.value, bool), "true or false")
    if name in ATTRS:
        return field.integer(0, 1024)
    if name == "target":
        return field.choice(FLAGS.values(), "target")
    if isinstance(field.value, list) and not isinstance(default, int):
        return tuple(_option(item, name, None) for item in field.items())
    if isinstance(default, int) or type(field.value) is int:
        return field.integer(-_LARGEST)
    if isinstance(field.value, str | dict):
        return field.text()
    if isinstance(field.value, float):
        field.expect(math.isfinite(field.value), "a finite number")
    return field.expect(default is None or isinstance(default, float), "another type")


def _disabled(field: Field) -> str:
    lowerings = ["remove_views", *(step.__name__ for step in simplify.LOWERINGS)]
    if field.text() in ("lower", "verify", "validate", *lowerings):
        field.fail("lowering and verification cannot be disabled")
    return field.choice([*optimize.FORMING_PASSES, *optimize.LATER_PASSES], "pass")

"""The public API, one fact a line. Run as a module, it adds what is new to api.txt."""

import dataclasses
import enum
import inspect
from pathlib import Path

import dataflow as df
from dataflow import __main__ as command
from dataflow import analysis, history, ir, jit, matching, mpi, settings
from dataflow.analysis.dependences import Dependence
from dataflow.analysis.legality import Legality
from dataflow.analysis.symbolic_cost import Cost
from dataflow.api import proxies
from dataflow.display.explorer import Explorer
from dataflow.display.profiles import Profile
from dataflow.errors import Source
from dataflow.ir.verify import Unreduced
from dataflow.mpi.volumes import Traffic
from dataflow.steps import report
from dataflow.tools import check
from dataflow.tools.profiling.kernels import Kernel
from dataflow.transformations.framework.registry import REGISTRY
from dataflow.transformations.pipelines import optimize
from dataflow.transformations.recipes import format as recipes

PINNED = Path(__file__).with_name("api.txt")
# Each name in their `__all__` is public.
MODULES = {"df": df, "analysis": analysis, "ir": ir, "mpi": mpi}
# Every attribute of these is public, unless it begins with an underscore.
WHOLE = [df.Graph, df.Builder, jit.Program, proxies.Handle, Explorer, Cost, Unreduced]
WHOLE += [report.Report, report.CompiledPart, report.PythonStep]
WHOLE += [matching.Match, matching.Explanation, history.Step, mpi.DistributedArray, Traffic]
# Of these, only what the docs mention. The fields of the IR's classes come on top.
PARTS = {
    settings.Config: "override",
    check.Verdict: "difference step failed_pass",
    Profile: "sdfg kernels seconds",
    Kernel: "node id sources calls seconds operations bytes_moved share_of_peak bound",
    Source: "file line text",
    ir.SDFG: "walk replace ancestors fresh_names state_machine",
    ir.Node: "but reads writes",
    ir.Loop: "axis",
    ir.Axis: "over but size index",
    ir.Index: "of",
    Dependence: "kind distance",
    Legality: "dependence",
}


def facts():
    exports = (fact for each in MODULES.items() for fact in _exports(*each))
    return sorted({*exports, *_attributes(), *_choices(), *_command()})


def _call(name, function):
    """A position counts only for what may be passed by it, and a name likewise."""
    yield name
    parameters = inspect.signature(function).parameters.values()
    for position, p in enumerate(p for p in parameters if p.name != "self"):
        spelled = {
            p.POSITIONAL_ONLY: f"{position}",
            p.POSITIONAL_OR_KEYWORD: f"{position} or {p.name}",
            p.VAR_POSITIONAL: "*",
            p.KEYWORD_ONLY: p.name,
            p.VAR_KEYWORD: "**",
        }[p.kind]
        default = "" if p.default is p.empty else f" = {p.default!r}"
        yield f"{name}({spelled}{default})"


def _exports(prefix, module):
    for name in [*module.__all__, *(["ir", "map"] if module is df else [])]:
        thing, name = getattr(module, name), f"{prefix}.{name}"
        is_made_by_users = thing in (df.Builder, df.Graph, df.Refused)
        if inspect.isfunction(thing) or is_made_by_users or _is_record(thing):
            yield from _call(name, thing)
        yield name
        if isinstance(thing, enum.EnumType):
            yield from (f"{name}.{member.name} = {member.value!r}" for member in thing)
        elif isinstance(thing, type):
            bases = (b for b in thing.__mro__[1:] if getattr(module, b.__name__, None) is b)
            yield from (f"{name} is a {base.__name__}" for base in bases)


def _is_record(thing):
    return isinstance(thing, type) and dataclasses.is_dataclass(thing) and dataclasses.fields(thing)


def _attributes():
    yield from (f"Error.{name}" for name in vars(df.Error("")))
    yield from (f"Refused.{name}" for name in vars(df.Refused("")))
    for kind in (*WHOLE, *PARTS):
        fields = [field.name for field in dataclasses.fields(kind)] if _is_record(kind) else []
        has = {*fields, *dir(kind)} - set(dir(tuple) if issubclass(kind, tuple) else ())
        for name in has.intersection(PARTS[kind].split()) if kind in PARTS else has:
            member = getattr(kind, name, None)
            if name[0] != "_" and (inspect.isfunction(member) or inspect.ismethod(member)):
                yield from _call(f"{kind.__name__}.{name}", member)
            elif name[0] != "_":
                yield f"{kind.__name__}.{name}"


def _choices():
    """The strings that users write."""
    yield from (f"setting {name}" for name in dir(df.config) if name in settings._SETTINGS)
    for name, each in REGISTRY.items():
        if each.function.__module__.startswith("dataflow."):
            yield f"transformation {name} takes {len(each.kinds)}"
            yield from (f"transformation {name}({option})" for option in each.options)
    yield from (f"pass {name}" for name in (*optimize.FORMING_PASSES, *optimize.LATER_PASSES))
    for kind in ("_FIELDS", "ATTRS", "FLAGS", "KINDS", "ROLES"):
        yield from (f"recipe {kind.strip('_').lower()} {word}" for word in getattr(recipes, kind))


def _command():
    (verbs,) = (action.choices for action in command._parser()._actions if action.choices)
    for verb, parser in verbs.items():
        for action in parser._actions:
            for word in action.option_strings or [action.dest.upper()]:
                takes = " VALUE" * (bool(action.option_strings) and action.nargs != 0)
                yield f"dataflow {verb} {word}{takes}"
                yield from (f"dataflow {verb} {word} {x}" for x in action.choices or ())


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted({*PINNED.read_text().splitlines(), *facts()})) + "\n")

"""The `dataflow` command. docs/command.md describes it."""

from __future__ import annotations

import argparse
import inspect
import io
import os
import runpy
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from dataflow import jit
from dataflow.cache import disk
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.runtime.gpu.devices import listing
from dataflow.display.markup import counted
from dataflow.display.tables import Table
from dataflow.errors import Error
from dataflow.graph import Graph
from dataflow.history import target_of
from dataflow.settings import config
from dataflow.tools.graph_spec import graph_at
from dataflow.transformations.framework import registry


def _show(options: argparse.Namespace) -> None:
    """draw a graph as SVG, or as an HTML page that pans, zooms and searches"""
    from dataflow.display.drawing import Drawing  # networkx is slow to import
    from dataflow.display.page import page

    graph = _graph(options)
    drawing = Drawing(graph.sdfg)
    if options.output:
        is_page = options.output.suffix.lower() == ".html"
        options.output.write_text(page(drawing) if is_page else drawing.svg(), "utf-8")
    elif sys.stdout.isatty():
        print(f"{graph}\n\nFor a picture, add -o graph.svg or -o graph.html.")
    else:
        sys.stdout.buffer.write(f"{drawing.svg()}\n".encode())


def _lower(options: argparse.Namespace) -> None:
    """print the Reduced IR, or save it"""
    graph = _graph(options).lower()
    if options.output:
        graph.save(options.output)
    else:
        print(graph)


def _export(options: argparse.Namespace) -> None:
    """write a C project that needs no Python"""
    graph = _graph(options)
    graph.export(options.folder, target_of(graph.history, options.target), name=options.name)


def _transformations(options: argparse.Namespace) -> None:
    """list the transformations, or where they apply in a graph"""
    if options.graph:
        graph = _graph(options)
        print(graph.explain(options.explain) if options.explain else graph.matches())
    elif options.explain:
        transformation = registry.named(options.explain)
        print(inspect.getdoc(transformation.function))
        for name, default in transformation.options.items():
            print(f"Option: {name}={default!r}")
    else:
        docs = {name: inspect.getdoc(each.function) for name, each in registry.REGISTRY.items()}
        rows = [(name, (docs[name] or "").partition("\n")[0]) for name in sorted(docs)]
        print(Table(("Name", "What it does"), rows))


def _report(options: argparse.Namespace) -> None:
    """run a script, and say what each of its programs was made of"""
    if not options.script.is_file():
        raise Error(f"There is no file {options.script}.")
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    with jit.recording() as programs:
        try:
            runpy.run_path(str(options.script), run_name="__main__")
        except Exception:  # which is the script's, and no fault of the command line
            traceback.print_exc()
            raise SystemExit(1) from None
        finally:
            reports = [x for x in (program.report for program in programs) if x.parts or x.steps]
            print("".join(f"\n{x.name}\n{x}\n" for x in reports) or "No program was called.")


def _devices(options: argparse.Namespace) -> None:
    """list each OpenCL and CUDA device, and whether a trial build works"""
    for target, name, problem in listing():
        verdict = "a trial build fails" if problem else "a trial build works"
        print(f"{target}: {name}: {verdict}" if name else f"{target}: no device")
        if problem:
            print(textwrap.indent(problem, "    "))


def _cache(options: argparse.Namespace) -> None:
    """say where the cache is and how large, or empty it"""
    sizes = {path: status.st_size for path, status in disk.files().items()}
    amount = f"{counted(len(sizes), 'file')}, {sum(sizes.values()) / 1e6:.1f} MB"
    if options.clear:
        for path in sizes:
            path.unlink(missing_ok=True)
        amount = f"removed {amount}"
    print(f"{config.cache_dir}: {amount}")


def _graph(options: argparse.Namespace) -> Graph:
    """Return the graph that the command line names, optimised if it asks for that."""
    graph = graph_at(options.graph, options.args)
    return graph.optimize(target_of(graph.history, options.target)) if options.optimize else graph


def _ending_in(*suffixes: str) -> Callable[[str], Path]:
    """Return an argparse type for a path with one of these suffixes."""

    def path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
        return Path(text)

    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dataflow", description="A compiler for NumPy programs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> Callable[..., object]:
        own = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        return own.add_argument

    def on_graph(add: Callable[..., object], count: str | None = None) -> Callable[..., object]:
        add("graph", nargs=count, help="a saved graph, or FILE.py:FUNCTION")
        add("--args", help="example arguments as in a call, such as 'np.ones((4, 5)), steps=10'")
        add("--optimize", action="store_true", help="run the automatic pipeline first")
        add("--target", choices=DIALECTS, help="by default the last optimised for, else cpu")
        return add

    add = on_graph(command(_show))
    add("-o", "--output", type=_ending_in(".svg", ".html"), help="a .svg or .html file to write")
    add = on_graph(command(_lower))
    add("-o", "--output", type=_ending_in(".json"), help="a .json file to save it in")
    add = on_graph(command(_export))
    add("folder", type=Path, help="where the project goes")
    add("--name", help="the prefix of each C name, by default the function's")
    add = on_graph(command(_transformations), "?")
    add("--explain", metavar="NAME", help="describe one, or say why it applies in the graph or not")
    add = command(_report)
    add("script", type=Path, help="a Python file")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    command(_devices)
    command(_cache)("--clear", action="store_true", help="remove all that was compiled")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Return 0, or 1 if the work fails. A wrong command line exits with 2."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as when piped into `head`. Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError) as error:
        print(f"dataflow: {error}", file=sys.stderr)
        return 1
    except ValueError as error:  # of an option, or of a setting in the environment
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())

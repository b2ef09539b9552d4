"""Whole programs with their arguments, and what it takes to run them on a device.

A case is a function NAME beside `args_NAME()`, which gives a list of argument tuples.
"""

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from dataflow.calling.executable import optimized, source_of
from dataflow.codegen.runtime.gpu.counts import counting
from dataflow.frontend.build_graph import build_graph
from dataflow.settings import compiling
from tests import oclgrind, support


@dataclass(frozen=True)
class Case:
    path: Path
    name: str

    def load(self):
        """The function, and the arguments of each call."""
        if (name := f"case_{self.path.parent.name}_{self.path.stem}") not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, self.path)
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        module = vars(sys.modules[name])
        return module[self.name], module[f"args_{self.name}"]()

    def run(self, backend, raising=()):
        """Assert that each call agrees with NumPy, and give what each asked of the device.

        `raising` holds the types of exception that the plain function may raise.
        """
        if backend == "oclgrind":
            counts, log = oclgrind.run(self.run, "opencl", raising)
            assert not log, log
            return counts
        function, calls = self.load()
        compiled, counts = support.BACKENDS[backend](function), []
        for args in calls:
            # A whole program has sums that cancel, of terms like the results beside them.
            with counting() as counted, support.cancelling(support.largest):
                support.agree_or_raise_with(compiled, raising, function, *args)
            counts.append(counted)
        return counts

    def graphs(self, target):
        """For each call, as the decorator schedules it. They share the cache on disk."""
        function, calls = self.load()
        with compiling({}):
            return [optimized(build_graph(function, args, {}, True).sdfg, target) for args in calls]

    def compile_with_nvrtc(self):
        for source in {source_of(sdfg, "cuda") for sdfg in self.graphs("cuda")}:
            for architecture in support.ARCHITECTURES:
                support.nvrtc_build(source, architecture)


def cases_in(path):
    """Those of a file, or of all the files under a folder."""
    return [
        Case(file.resolve(), name)
        for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])
        for name in re.findall(r"^def args_(\w+)\(\)", file.read_text("utf-8"), re.MULTILINE)
    ]


APPS = {case.name: case for case in cases_in(Path(__file__).with_name("apps"))}
ANALYSES = {case.name: case for case in cases_in(Path(__file__).with_name("analyses"))}
OBJECTIVES = {case.name: case for case in cases_in(Path(__file__).with_name("gradients"))}

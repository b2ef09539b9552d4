"""Compiles a function with Pythran, and keeps the build for later runs: each takes many seconds."""

import hashlib
import inspect
import os
import re
import subprocess
import sysconfig
import time
from collections.abc import Callable
from importlib import metadata
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.kernels import Arguments

CACHE = Path(__file__).parents[1] / ".pythran_cache"
# Only a loop marked `omp simd` may reorder its sums: -fassociative-math breaks xsimd's functions.
FLAGS = ["-O3", "-march=native", "-DUSE_XSIMD", "-g0", "-w"]
FLAGS += ["-fopenmp-simd", "-ffp-contract=fast", "-fno-trapping-math"]
CONFIG = ["compiler.blas=scipy-openblas"]


class Compiled:
    """A function that is built, or found in the cache, for the types of its first call."""

    def __init__(self, function: Callable[..., Any], has_threads: bool) -> None:
        self.function = function
        self.flags = [*FLAGS, "-fopenmp"] if has_threads else FLAGS
        self.native: Callable[..., Any] | None = None
        self.earlier_build = 0.0  # the seconds that the build took, if it came from the cache

    def __call__(self, *arguments: Any) -> Any:
        if self.native is None:
            self.native = self.load(module_text(self.function, arguments))
        return self.native(*arguments)

    def load(self, text: str) -> Callable[..., Any]:
        digest = hashlib.sha256(repr((text, self.flags, CONFIG, toolchain())).encode()).hexdigest()
        name = f"{self.function.__name__}_{digest[:16]}"
        library, record = CACHE / f"{name}.so", CACHE / f"{name}.seconds"
        if library.exists() and record.exists():
            self.earlier_build = float(record.read_text())
        else:
            CACHE.mkdir(exist_ok=True)
            with TemporaryDirectory(dir=CACHE) as folder:  # an interrupted build must not be found
                start, output = time.perf_counter(), Path(folder, library.name)
                build(name, text, self.flags, output)
                record.write_text(str(time.perf_counter() - start))
                output.replace(library)
        spec = spec_from_file_location(name, library)
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, self.function.__name__)


def build(name: str, text: str, flags: list[str], output: Path) -> None:
    import pythran  # the tests run the sources without it

    pythran.compile_pythrancode(
        name,
        text,
        output_file=str(output),
        extra_compile_args=flags,
        extra_link_args=flags,
        config=CONFIG,
    )


def toolchain() -> list[str]:
    """What a build depends on, besides its source and flags."""
    compiler = os.environ.get("CXX") or sysconfig.get_config_var("CXX")
    return [
        machine.cpu_model(),
        subprocess.check_output([*compiler.split(), "--version"], text=True),
        sysconfig.get_path("platlib"),  # a build holds the path of its BLAS
        *map(metadata.version, ["pythran", "numpy", "scipy-openblas64"]),
        *(os.environ.get(name, "") for name in ("CXXFLAGS", "LDFLAGS")),
    ]


def module_text(function: Callable[..., Any], arguments: Arguments) -> str:
    """A module that exports `function` for the types of these arguments."""
    export = f"# pythran export {function.__name__}({', '.join(map(type_name, arguments))})"
    return "\n".join([export, "import numpy as np", *definitions(function).values()])


def definitions(function: Callable[..., Any]) -> dict[str, str]:
    """The source of a function, after that of the global functions and integers that it uses."""
    found = {}
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if inspect.isfunction(value):
            found |= definitions(value)
        elif isinstance(value, int):
            found[name] = f"{name} = {value}"
    undecorated = re.search(r"^def .*", inspect.getsource(function), re.M | re.S)[0]
    return found | {function.__name__: undecorated}


def type_name(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    # Otherwise each matrix would double the build, with a version for its transpose.
    order = " order(C)" if value.ndim == 2 else ""
    return f"{value.dtype}[{', '.join(':' * value.ndim)}]{order}"

"""Everything that can be timed: the kernels, and the apps that the tests also run."""

import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.kernels import KERNELS, Kernel, Work

APPS = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("tests/cases/apps/*.py"))}


def load(name: str) -> Kernel:
    return KERNELS[name] if name in KERNELS else load_case(APPS[name])


def load_case(path: Path) -> Kernel:
    """The file has `bench_NAME()` for large arguments, and `args_NAME()` for small ones."""
    name = path.stem
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    large, small = getattr(module, f"bench_{name}"), getattr(module, f"args_{name}")
    return Kernel(getattr(module, name), lambda rng, make: make(), (large,), (lambda: small()[0],))


def work_of(kernel: Kernel) -> Work:
    return kernel.work(*kernel.large_sizes)


def growth(kernel: Kernel, larger: Kernel) -> float:
    """Of the bytes or of the arithmetic, whichever grew more."""
    return max(new / old for new, old in zip(work_of(larger), work_of(kernel), strict=True))


def tenfold(kernel: Kernel) -> Kernel:
    """The kernel with its first size raised until it has ten times the work."""
    larger = kernel
    while growth(kernel, larger) < 10:
        first, *rest = larger.large_sizes
        larger = replace(kernel, large_sizes=(first + first // 500 + 1, *rest))
    return larger

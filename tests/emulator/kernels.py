"""Compiles CUDA source, unchanged, for the CPU, and runs its kernels on one-dimensional grids.

It finds divergent barriers and shuffles, misaligned accesses and indices outside shared arrays, and
a missing barrier gives wrong numbers. It cannot see races between blocks: Oclgrind does.
"""

import ctypes
import functools
import itertools
import mmap
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
MOST_THREADS, MOST_BLOCKS = 1024, 2**31 - 1
_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\s*\(")
_FLAGS = [
    *("-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-exceptions"),
    *("-nodefaultlibs", "-lm", "-lc", "-lgcc", "-Wl,-z,defs,-Bsymbolic"),
]
CHECKED = ["-Og", "-ffp-contract=off", "-fsanitize=alignment,bounds"]
FAST = ["-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"]


class BuildError(Exception):
    """The source does not compile. It holds the compiler's log."""


class Fault(RuntimeError):
    """A launch or a kernel did what CUDA refuses or leaves undefined."""


def build(source, options=(), flags=CHECKED):
    """A shared library. Of NVRTC's options, only -D has an effect."""
    exports = "".join(
        f"EXPORT({name}, {most or MOST_THREADS})\n" for most, name in _KERNEL.findall(source)
    )
    defines = [option for option in options if option.startswith("-D")]
    return _compile(f"{source}\n{exports}", "-include", "cuda.h", *flags, *defines)


def version():
    """All that a result of `build` depends on, besides its arguments."""
    return _FLAGS, [path.read_text() for path in sorted(HERE.glob("*.h"))]


class _Kernel(ctypes.Structure):
    _fields_ = [("most_threads", ctypes.c_long), ("sizes", ctypes.POINTER(ctypes.c_long))]


class Module:
    """The kernels in a result of `build`. Other bytes are an OSError."""

    def __init__(self, binary):
        self.library = _load(binary)

    def most_threads(self, name):
        """What the kernel's __launch_bounds__ allows."""
        return self._kernel(name).most_threads

    def parameter_sizes(self, name):
        return [abs(size) for size in self._signed_sizes(name)]

    def pointer_parameters(self, name):
        """For each parameter, whether it is a pointer."""
        return [size < 0 for size in self._signed_sizes(name)]

    def _signed_sizes(self, name):
        sizes = self._kernel(name).sizes
        return itertools.takewhile(bool, (sizes[k] for k in itertools.count()))

    def launch(self, name, grid, block, addresses):
        """Run `grid` blocks of `block` threads. Each address is that of an argument's value."""
        most, wanted = min(self.most_threads(name), MOST_THREADS), len(self.parameter_sizes(name))
        if not 0 < block <= most:
            raise Fault(f"{name} takes blocks of 1 to {most} threads, not {block}")
        if not 0 < grid <= MOST_BLOCKS:
            raise Fault(f"{name} takes grids of 1 to {MOST_BLOCKS} blocks, not {grid}")
        if len(addresses) != wanted:
            raise Fault(f"{name} takes {wanted} arguments, not {len(addresses)}")
        given = (ctypes.c_void_p * wanted)(*map(int, addresses))
        if fault := _launcher()(ctypes.byref(self._kernel(name)), int(grid), int(block), given):
            raise Fault(f"{name}, {fault.decode()}")

    def _kernel(self, name):
        try:
            return _Kernel.in_dll(self.library, f"about_{name}")
        except ValueError:
            raise Fault(f"there is no kernel named {name}") from None


@functools.cache
def _launcher(*flags):
    library = _load(
        _compile((HERE / "threads.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE", *flags)
    )
    library.launch.restype = ctypes.c_char_p
    size = ctypes.c_long.in_dll(library, "stack_bytes").value
    stacks = ctypes.byref(ctypes.c_char.from_buffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE)))
    return lambda *arguments: library.launch(*arguments, stacks)


def _compile(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "built.so")
        command = ["g++", "-xc++", "-", f"-I{HERE}", "-o", path, *flags, *_FLAGS]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise BuildError(done.stderr)
        return path.read_bytes()


def _load(binary):
    """PyDLL keeps the GIL, so one launch runs at a time."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "loaded.so")).write_bytes(binary)
        return ctypes.PyDLL(str(path))

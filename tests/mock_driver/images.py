"""What the driver loads: NVRTC's machine code, with the source of dataflow's own kernels."""

import ctypes
import functools
import pickle
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass

from dataflow.cache import disk
from tests.emulator import addresses
from tests.emulator import kernels as emulator
from tests.mock_driver.library import WHEELS

_HEADER, _MAGIC = struct.Struct("4sQ"), b"mock"
_ELF_TABLES = struct.Struct("32xQQ6xHHHH")  # the offsets, then the entry sizes and counts
_REGISTERS, _RESERVED_SHARED = 65536, 1024  # for one block


@dataclass(frozen=True)
class Image:
    """A compiled module. CuPy's own kernels have no `source`."""

    cubin: bytes
    source: str | None = None
    options: tuple[str, ...] = ()

    @classmethod
    def at(cls, address):
        """Read an image that was given to cuModuleLoadData. Other bytes are a ValueError."""
        magic, size = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
        if magic == _MAGIC:
            return cls(*pickle.loads(ctypes.string_at(address + _HEADER.size, size)))
        if magic != b"\x7fELF":
            raise ValueError("the image is not machine code")
        tables = _ELF_TABLES.unpack(ctypes.string_at(address, _ELF_TABLES.size))
        ends = (tables[k] + tables[2 + 2 * k] * tables[3 + 2 * k] for k in range(2))
        return cls(ctypes.string_at(address, max(ends)))

    def __bytes__(self):
        contents = pickle.dumps((self.cubin, self.source, self.options))
        return _HEADER.pack(_MAGIC, len(contents)) + contents

    def listing(self, tool, *options):
        """Return what one of NVIDIA's binary utilities prints about the machine code."""

        def make():
            with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
                file.write(self.cubin)
                return subprocess.check_output([WHEELS / "bin" / tool, *options, file.name])

        return disk.entry(".txt", repr([tool, options]).encode() + self.cubin, make).decode()

    @functools.cached_property
    def elf(self):
        return self.listing("cuobjdump", "-elf")

    @functools.cached_property
    def checked(self):
        return emulator.Module(self._for_emulator(emulator.CHECKED))

    @functools.cached_property
    def fast(self):
        return emulator.Module(self._for_emulator(emulator.FAST))

    @functools.cached_property
    def tracer(self):
        return addresses.Tracer(self._for_emulator(addresses.FLAGS))

    def _for_emulator(self, flags):
        given = self.source, self.options, flags
        key = repr([given, emulator.version()]).encode()
        return disk.entry(".so", key, functools.partial(emulator.build, *given))


@dataclass(frozen=True, eq=False)
class Kernel:
    """One function of an image, and the resources that ptxas gave it."""

    image: Image
    name: str
    sizes: tuple[int, ...]  # of the parameters
    most_threads: int
    registers: int
    shared: int  # bytes
    stack: int  # bytes

    @classmethod
    def find(cls, image, name):
        """Read a kernel's attributes. A name that the image lacks is a LookupError."""

        def number(pattern, text, default=0):
            return int(found[1], 0) if (found := re.search(pattern, text)) else default

        elf, own = image.elf, re.escape(name)
        if not (section := re.search(rf"(?ms)^\.nv\.info\.{own}$.*?(?=^\.|\Z)", elf)):
            raise LookupError(name)
        parameters = re.findall(r"Ordinal : (\w+)\s+Offset  : \w+\s+Size    : (\w+)", section[0])
        sizes = {int(ordinal, 0): int(size, 0) for ordinal, size in parameters}
        registers = number(rf"function: {own}\(\w+\)\s+register count: (\w+)", elf)
        bound = number(r"EIATTR_MAX_THREADS\s+.*\s+Value:\s+(\w+)", section[0], 1024)
        return cls(
            image,
            name,
            sizes=tuple(sizes[k] for k in range(len(sizes))),
            most_threads=min(bound, _REGISTERS // (registers + -registers % 8) // 32 * 32),
            registers=registers,
            shared=max(number(rf"\.text\.{own}\s.*smem=(\w+)", elf) - _RESERVED_SHARED, 0),
            stack=number(rf"function: {own}\(\w+\)\s+min stack size: (\w+)", elf),
        )


def keep_sources(cupy):
    """Make `compile_using_nvrtc` return images that hold their source, as a fat binary may.

    So the source also reaches the driver when the binary comes from the disk cache. The
    machine code also gets a table of source lines.
    """
    real = cupy.cuda.compiler.compile_using_nvrtc

    def compile_using_nvrtc(source, options=(), *args, **kwargs):
        cubin, *rest = real(source, (*options, "-lineinfo"), *args, **kwargs)
        cubin += b"\0"  # CuPy drops the last byte, and the driver reads the terminator of `bytes`
        return bytes(Image(cubin, source, tuple(options))), *rest

    cupy.cuda.compiler.compile_using_nvrtc = compile_using_nvrtc

"""Builds the C part of the mock, and puts it in the place of NVIDIA's libraries."""

import ctypes
import enum
import subprocess
import sysconfig
import tempfile
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_long, c_void_p, py_object
from pathlib import Path

from dataflow.cache import disk

HERE = Path(__file__).parent
WHEELS = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")
_FLAGS = ["-O1", "-Wall", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]

Kind = enum.IntEnum("Kind", "LAUNCH UPLOAD DOWNLOAD COPY FILL LIBRARY GRAPH WAIT ALLOCATE", start=0)


class Status(enum.IntEnum):
    SUCCESS, INVALID_IMAGE, NOT_FOUND, LAUNCH_FAILED, NOT_SUPPORTED = 0, 200, 500, 719, 801


def _longs(names):
    return [(name, c_long) for name in names.split()]


# These mirror mock.h.
class Function(ctypes.Structure):
    _fields_ = [
        *_longs("number most_threads shared registers stack parameters"),
        ("sizes", c_long * 1024),
    ]


class Action(ctypes.Structure):
    _fields_ = [
        *_longs("kind is_replayed stream"),
        ("function", POINTER(Function)),
        *_longs("blocks threads"),
        ("arguments", POINTER(c_void_p)),
        *_longs("to source width rows to_pitch source_pitch value"),
    ]


Load = CFUNCTYPE(c_int, c_void_p, POINTER(c_long))
Find = CFUNCTYPE(c_int, c_long, c_char_p, POINTER(Function))
Observe = CFUNCTYPE(c_int, POINTER(Action))


class Mock(ctypes.Structure):
    _fields_ = [
        *_longs("devices largest_copy"),
        *(("load", Load), ("find", Find), ("observe", Observe)),
        ("counts", c_long * len(Kind)),
        *_longs("tape tape_end"),
    ]


def load():
    """Load the mock under the driver's soname, so that whoever opens libcuda.so.1 gets it."""
    key = repr([_FLAGS, *(path.read_text() for path in sorted(HERE.glob("*.[ch]")))])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")

        def build():
            sources = HERE.glob("*.c")
            command = ["gcc", *_FLAGS, "-isystem", WHEELS / "include", *sources, "-o", path]
            subprocess.run(command, check=True)
            return path.read_bytes()

        path.write_bytes(disk.entry(".so", key.encode(), build))
        return ctypes.CDLL(str(path))


@CFUNCTYPE(c_int)
def _not_supported():
    return Status.NOT_SUPPORTED


def replace_runtime(library):
    """Point the Cython interface of cuda-bindings at the mock's runtime.

    CuPy takes the runtime's functions from there when it is imported. They cannot be replaced by a
    soname, since cuda-bindings links the runtime statically.
    """
    from cuda.bindings import cyruntime

    name_of = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    new = ctypes.PYFUNCTYPE(py_object, *[c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
    exported = cyruntime.__pyx_capi__
    for name, capsule in exported.items():
        if name.startswith("cuda") and name not in ("cudaGetErrorName", "cudaGetErrorString"):
            exported[name] = new(getattr(library, name, _not_supported), name_of(capsule), None)

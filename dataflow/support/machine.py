"""What this machine's processor offers, and how much of it the process may use."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

_ROOT = Path("/")
_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
_IDENTIFYING = ("model name", "flags", "Features", "CPU implementer", "CPU part")
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def cores() -> int:
    """Return the number of usable cores: the process's affinity, capped by its CPU quota."""
    # Not cached: a worker may be pinned after it is forked.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *_quotas()])


def cache_bytes(level: int) -> int:
    """Return the size of one core's L1 or L2 data cache or, for level 3, of the last level."""
    sizes = _caches()
    if level == 3 and max(sizes, default=0) >= 2:
        return sizes[max(sizes)]
    return sizes.get(level, _USUAL_CACHES[level])


def vector_bytes() -> int:
    """Return the SIMD width. On Arm this is NEON's, which is also the least that SVE has."""
    return 64 if "AVX512F" in _features() else 32 if "AVX" in _features() else 16


def vector_registers() -> int:
    return 16 if "SSE2" in _features() and "AVX512F" not in _features() else 32


def has_fma() -> bool:
    return not _features().isdisjoint(["FMA3", "ASIMD"])


def tuning() -> tuple[int, ...]:
    """Return every property of this machine that a cost model may depend on."""
    return cores(), *map(cache_bytes, _USUAL_CACHES), vector_bytes(), vector_registers(), has_fma()


@cache
def identity() -> str:
    """Describe the processor and system, for the keys of a cache that machines may share."""
    first_core = _read(_ROOT / "proc/cpuinfo").partition("\n\n")[0].splitlines()
    lines = [line for line in first_core if line.startswith(_IDENTIFYING)]
    # An emulator or a hypervisor may offer other features than that file lists.
    offered = " ".join(sorted(_features()))
    return "\n".join([sys.platform, os.uname().machine, offered, *(lines or [os.uname().nodename])])


@cache
def _features() -> frozenset[str]:
    """Return the processor's features, as NumPy has detected them on any system."""
    found = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return frozenset(name for name, is_present in found.items() if is_present)


@cache
def _caches() -> dict[int, int]:
    """Return the size of the data cache at each level that the system reports."""
    sizes = {}
    for folder in (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size = _read(folder / "level"), _read(folder / "size")
        if level and size and _read(folder / "type") != "Instruction":
            sizes[int(level)] = int(size.rstrip("KMG")) * _UNITS.get(size[-1], 1)
    if sys.platform == "darwin":
        sizes = dict(enumerate(map(_sysctl, ("l1dcachesize", "l2cachesize", "l3cachesize")), 1))
    return {level: size for level, size in sizes.items() if size}


def _sysctl(name: str) -> int:
    value, length = ctypes.c_int64(), ctypes.c_size_t(8)
    ask = ctypes.CDLL(None).sysctlbyname
    ask(f"hw.{name}".encode(), ctypes.byref(value), ctypes.byref(length), None, ctypes.c_size_t())
    return value.value


@cache
def _quotas() -> list[int]:
    """Return the CPU quota of each enclosing cgroup that has one, rounded up to whole cores."""
    found = []
    for group in _control_groups():
        cgroup_v1 = [_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = _read(group / "cpu.max").split() or cgroup_v1
        if quota.isdigit() and period.isdigit():  # no limit is written "max" or -1
            found.append(math.ceil(int(quota) / int(period)))
    return found


def _control_groups() -> Iterator[Path]:
    """Yield the folders of the process's CPU cgroups and of their ancestors.

    The root is always among them, since a container may see its own cgroup mounted there.
    """
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                yield _ROOT / "sys/fs/cgroup" / ("cpu" if controllers else "") / group


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

"""Describes the hardware and software that a run was measured on."""

import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def describe(packages: Sequence[str]) -> dict[str, str]:
    facts = {
        "CPU": cpu_model(),
        "cores": str(usable_cores()),
        "system": platform.platform(),
        "Python": platform.python_version(),
    }
    # A distribution need not share its package's name, and a bare checkout has no version.
    distributions = metadata.packages_distributions()
    for package in packages:
        if package in distributions:
            facts[package] = metadata.version(distributions[package][0])
    return facts


def cpu_model() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

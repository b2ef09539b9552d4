"""Runs Python with the runtime and all generated C under AddressSanitizer and UBSan.

    python -m tests.sanitizers -m tests.cases tests/cases --backend cpu

The first report ends the process, with a status other than 0.
"""

import os
import subprocess
import sys

_CHECKS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


def variables():
    # Without libstdc++ from the start, an extension module cannot throw.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    return {
        "LD_PRELOAD": " ".join(libraries),
        "DATAFLOW_CC": f"env -u LD_PRELOAD gcc {_CHECKS}",
        "DATAFLOW_CPU_FLAGS": "-O1",  # at -O3 the checks take several times as long to build
        "PYTHONMALLOC": "malloc",  # so that small arguments have ends too
        # Python itself leaks, and a stack for each of its allocations would be slow.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0",
    }


if __name__ == "__main__":
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | variables())

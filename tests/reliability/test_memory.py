"""Memory over many calls and definitions, at great sizes, and on a small stack."""

import ctypes
import gc
import linecache
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from benchmarks import memory
from tests import support
from tests.support import sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")
FULL = os.environ.get("TEST_FULL")


@df.callback
def veto(a, k):
    if k == 1:
        raise KeyError(k)


def eventful(a, k, size):
    """By its arguments it fails in Python, in a thread, in an allocation, or at its end."""
    rows = [a * 2]
    for _ in range(2):
        rows.append(np.cumsum(rows[-1]))
    veto(rows[1], k)
    out = np.empty(len(a))
    for i in df.map[0 : len(a)]:
        out[i] = np.cumsum(rows[2][: i + 1])[-1] + a[i * (k == 2) * 9]
    return np.ones(size), out[::2], a[1:], {"last": np.cumsum(out)[k]}


def test_many_calls_leave_memory_flat():
    count = 100_000 if FULL else 25_000
    program, a = df.program(eventful), sample(20)
    rounds = [(0, 5, None), (1, 5, KeyError), (2, 5, IndexError), (0, 2**50, MemoryError)]
    rounds.append((99, 5, IndexError))

    def held_after(calls):
        for k, size, expected in rounds * (calls // len(rounds)):
            raised = None
            try:
                program(a, k, size)
            except Exception as error:
                raised = type(error)
            assert raised is expected
        return memory.held(), sys.getrefcount(a)

    (before, references), (after, still) = held_after(1000), held_after(count)
    print(f"grew by {after - before} bytes")
    assert still == references
    assert after - before < 2 * count  # the least leak, on one of five paths, would be 3.2 a call


def test_what_is_kept_for_later_calls_is_bounded():
    program, a = df.program(lambda a, n: np.full(n, a[0])), np.ones(1)
    program(a, 9)
    before = memory.held()
    for megabytes in (100, *range(8, 40, 3)):
        program(a, megabytes * 2**17)
    ctypes.CDLL(None).malloc_trim(0)
    kept = memory._status("RssAnon") - before
    assert 2**25 < kept < 2**26 + 2**23  # of 378 MB that were freed; a block is whole huge pages


DEFINITION = """
class Scale:
    serial, factor = {0}, {0} % 3 + 2
def shifted(n, scale):
    serial = {0}
    return n * scale.factor
"""


def held_after_redefining(numbers):
    """Each is traced and loaded anew, though the disk cache spares it the C compiler."""
    for k in numbers:
        text, space = DEFINITION.format(k), {"__name__": "notebook"}
        linecache.cache["<cell>"] = len(text), None, text.splitlines(True), "<cell>"
        exec(compile(text, "<cell>", "exec"), space)
        assert df.program(space["shifted"])(3, space["Scale"]()) == 3 * (k % 3 + 2)
    gc.collect()
    return memory.held(), Path("/proc/self/maps").read_text().count("dataflow (deleted)")


def test_redefinition_leaves_no_code_behind():
    assert held_after_redefining(range(5))[1] >= held_after_redefining(range(5, 20))[1] > 0


@pytest.mark.skipif(not FULL, reason="it takes half a minute; TEST_FULL=1 runs it")
def test_thousands_of_definitions_leave_memory_flat():
    before = held_after_redefining(range(1100))[0]  # which fills the bounded caches
    objects = sys.getallocatedblocks()
    grown = held_after_redefining(range(1100, 3100))[0] - before
    print(f"grew by {grown} bytes")
    assert sys.getallocatedblocks() - objects < 500  # less than one for every fourth definition
    assert grown < 2**21  # Python takes 1 MiB at a time; kept libraries would take 24


@pytest.mark.parametrize("size, error", [(2**50, MemoryError), (2**61, ValueError)])
def test_sizes_that_no_machine_has(size, error):
    for function in (lambda n: np.bincount(np.array([n, 1])), lambda n: np.ones((n, 8), np.int8)):
        for run in (function, df.program(function)):
            with pytest.raises(error):
                run(size)


@pytest.mark.parametrize(
    "function, size, error",
    [
        (lambda a, n: a.reshape(n, 4)[n - 1], 2**62 + 2, ValueError),
        (lambda a, n: a.reshape(n + int(a[0]), 4)[n - 1], 2**62 + 2, ValueError),
        (lambda a, n: np.ones((n, n)).sum(), 2**32, ValueError),
        (lambda a, n: np.ones(abs(n)).sum(), 2**62, ValueError),
        (lambda a, n: len(np.concatenate([np.ones(n)] * 4)), 2**62, ValueError),
        (lambda a, n: np.broadcast_to(a, (n, 8)).size, 2**61, ValueError),
        (lambda a, n: np.repeat(a[:4], np.full(4, n)), 2**62, ValueError),  # this crashes NumPy
        (lambda a, n: len(range(-n, n, n // 2)), 2**62, OverflowError),
        (lambda a, n: len(range(-(2**62), 2**62, n)) if n > 2 else 0, 2**62, OverflowError),
    ],
)
def test_a_size_never_wraps_around(function, size, error):
    program, a = df.program(function), np.arange(8.0)
    support.assert_same(program(a, 2), function(a, 2))
    with pytest.raises(error):
        program(a, size)


def test_a_size_that_overflows_in_a_guard():
    with pytest.raises(OverflowError):
        df.program(lambda a, n: np.pad(a, n))(np.ones(4), 2**63 - 1)


def test_a_failed_allocation_under_a_limit():
    code = """if True:
        import resource, numpy as np, dataflow as df
        from benchmarks import memory
        from tests.reliability.test_memory import eventful
        program, a = df.program(eventful), np.ones(20)
        program(a, 0, 5)
        resource.setrlimit(resource.RLIMIT_AS, (memory._status("VmSize") + 2**28, -1))
        try:
            program(a, 0, 2**26)
        except MemoryError as error:
            print(error, len(program(a, 0, 2**20)[0]))"""
    assert support.python(code) == (
        f"eventful could not allocate 536,870,912 bytes for an array {2**20}\n"
    )


def test_positions_past_32_bits():
    """Pages that are only read stay the system's one page of zeros, so this takes no memory."""

    @df.program
    def survey(a, where):
        a[where] += 3
        grid = a[: 2**32].reshape(2**16, -1)
        return a.sum(), a.argmax(), a[::-1][1], grid[:, -1].sum(), grid[-1].max(), a.size

    a = np.zeros(2**32 + 9, np.uint8)
    a[2**32 - 1], a[-2] = 1, 2
    found = survey(a, np.array([2**31, 2**32 + 7]))
    assert found == (9, 2**32 + 7, 5, 1, 1, 2**32 + 9)


@pytest.mark.skipif(not FULL, reason="it takes 4 GB; TEST_FULL=1 runs it")
def test_temporaries_past_2_to_the_31():
    @df.program
    def running(a):
        sums = np.cumsum(a, dtype=np.uint8)
        return sums[::-1] + 1, np.flatnonzero(sums == 5)

    a = np.zeros(2**31 + 9, np.uint8)
    a[-3] = 5
    result, places = running(a)
    assert places.tolist() == [2**31 + 6, 2**31 + 7, 2**31 + 8]
    assert (result[:4].tolist(), result.sum()) == ([6, 6, 6, 1], len(a) + 15)


SMALL_STACK = """
import threading
import numpy as np
import dataflow as df

def large(a):
    return np.cumsum(np.arange(2**20) * a[0])[a[1]]

def many_results(a):
    return RESULTS

def many_small(a):
    SMALL
    return TOTAL

a = np.array([3, 5])
functions = large, many_results, many_small
runs = [(df.program(f).graph(a).compile(cpu_flags="-O0"), f) for f in functions]
threading.stack_size(2**18)
threading.Thread(target=lambda: print(*(run(a) == f(a) for run, f in runs))).start()
"""


def test_a_small_stack_is_enough(tmp_path):
    names = [f"t{k}" for k in range(150)]  # 2 KB each
    text = SMALL_STACK.replace("RESULTS", "(a[0],) + tuple(len(a) + k for k in range(250))")
    text = text.replace("SMALL", "; ".join(f"{x} = np.full(256, a[0])" for x in names))
    (script := tmp_path / "stack.py").write_text(
        text.replace("TOTAL", " + ".join(f"{x}[9]" for x in names))
    )
    assert support.python(script).split() == ["True"] * 3

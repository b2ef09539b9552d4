"""The model of an H100 passes good kernels, and names the fault in each planted bad one."""

import contextlib
import functools
import io
import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from benchmarks.gpu.model import __main__ as command
from benchmarks.gpu.model import calls, gates, sass
from benchmarks.gpu.model.workloads import WORKLOADS, Workload
from tests.cases import APPS
from tests.gpu.runtimes import on_mock
from tests.mock_driver.library import Kind

SIZE = 2**22
BLOCKS = SIZE // 4 // 256  # if each thread has a vector


@functools.cache
def planted(cupy):
    source = Path(__file__).with_name("planted.cu").read_text()
    module = cupy.cuda.function.Module()
    module.load(cupy.cuda.compiler.compile_using_nvrtc(source, ("--fmad=false",))[0])
    return functools.cache(module.get_function)


def launched(cupy, name, x, blocks=BLOCKS, threads=256, y=None):
    y = cupy.empty_like(x) if y is None else y
    planted(cupy)(name)((blocks,), (threads,), (x.data, y.data, np.int32(x.size)))
    return y


def measured(function, **options):
    return calls.measure(Workload(function, lambda: [np.ones(SIZE, "f")], **options), function)


def missed(function, **options):
    return dict(gates.of_call(measured(function, **options)))


def missed_by(cupy, name, *shape):
    return missed(lambda x: launched(cupy, name, x, *shape))


@on_mock
def test_good_kernels_pass(cupy, device):
    assert missed_by(cupy, "copy") == missed_by(cupy, "padded_tile") == {}
    assert missed_by(cupy, "looping_copy", 1024) == {}


@on_mock
def test_a_copy_has_its_exact_figures(cupy, device):
    measurement = measured(lambda x: launched(cupy, "copy", x))
    (launch,) = measurement.launches
    assert measurement.bytes == measurement.ideal_bytes == 8 * SIZE
    assert (launch.live_threads, launch.sectors) == (SIZE // 4, 1)
    assert launch.in_flight == 16 * 132 * 2048
    opcodes = [x.opcode for block in sass.code_of(launch.kernel).blocks for x in block]
    assert launch.path.instructions == pytest.approx(opcodes.index("EXIT") + 1)


@on_mock
def test_a_loop_runs_as_often_as_its_accesses_say(cupy, device):
    assert missed_by(cupy, "dividing", BLOCKS // 4) == {"divisions": "4/thread"}
    (launch,) = measured(lambda x: launched(cupy, "fused_product", x)).launches
    assert launch.path.products == pytest.approx(4 * 8)


@on_mock
def test_too_few_threads_are_seen(cupy, device):
    assert missed_by(cupy, "looping_copy", 256)["threads"] == "65,536 in 256 blocks"
    assert missed_by(cupy, "looping_copy", 128, 1024)["threads"] == "131,072 in 128 blocks"
    assert missed_by(cupy, "looping_copy", 1, 4)["serial"] == "2.1e+06 accesses in 4 threads"


@on_mock
def test_each_planted_fault_is_named(cupy, device):
    assert missed_by(cupy, "narrow_copy", 4 * BLOCKS) == {"in flight": "1.08 MB"}
    assert missed_by(cupy, "strided_copy") == {"sectors": "1.50x"}
    assert missed_by(cupy, "unaligned_copy") == {"sectors": "2.00x"}
    assert missed_by(cupy, "square_tile") == {"bank conflicts": "16.50x"}
    assert missed_by(cupy, "indexed_privately") == {"stack": "128 B"}
    assert list(missed_by(cupy, "hashing")) == ["instructions"]
    assert missed_by(cupy, "unfused_product")["unfused products"] == "100%"
    assert "unfused products" not in missed_by(cupy, "fused_product")


@on_mock
def test_a_needless_pass_and_its_temporaries_are_seen(cupy, device):
    def thrice(x):
        first = launched(cupy, "copy", x)
        second = launched(cupy, "copy", first)
        return launched(cupy, "copy", second)

    assert missed(thrice, is_memory_bound=True) == {"bytes": "3.00x", "temporaries": "1.50x"}


@on_mock
def test_a_loop_that_data_steer_needs_those_data(cupy, device):
    """The samples must leave no trace, and the timed calls must take the first one's path."""

    def count_to_three(x):
        y = cupy.zeros_like(x)
        for _ in range(5):
            if launched(cupy, "increment", x, y=y)[0].get() == 3:
                return y

    measurement = measured(count_to_three, needs_data=True)
    assert measurement.counts[Kind.LAUNCH] == 3
    assert measurement.bytes - measurement.other_bytes == 3 * 8 * SIZE
    assert not gates.of_call(measurement)
    assert "unsound" in missed(count_to_three)


@on_mock
def test_the_command_judges_what_a_decorated_call_builds(cupy, device):
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.redirect_stdout(io.StringIO()) as printed, device.tracing() as actions:
            small = Workload(WORKLOADS["scale_and_add"].function, small_vectors)
            with mock.patch.dict(WORKLOADS, scale_and_add=small):
                command.main(["-v", "-k", "scale_and_add", "--dump", folder])
        assert Path(folder, "scale_and_add.cu").read_text() == actions[-1].kernel.image.source
        assert "LDG" in Path(folder, "scale_and_add.sass").read_text()
    assert "`return factor * x + y`" in printed.getvalue()
    assert re.search(r"\| scale_and_add \| +1 \| +0 \|.*\| +1.00x \| none \|", printed.getvalue())


def small_vectors():
    return np.ones(SIZE, "f"), np.ones(SIZE, "f"), 1.5


def test_every_app_is_a_workload():
    assert APPS.keys() <= WORKLOADS.keys()

"""`Graph.profile`. Counts are exact. Of times, only those of a made-up clock are asserted."""

import base64
import itertools
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.tools import roofline as peaks
from dataflow.tools.profiling import times
from tests import support

MEASURE = peaks.peak
TOTAL = np.zeros(1)


@pytest.fixture(autouse=True)
def _known_peaks(monkeypatch):
    roofs = {None: 1e9, np.float64: 4e9, np.float32: 8e9}
    monkeypatch.setattr(peaks, "peak", lambda device, dtype=None: roofs[dtype])


def figures(profile):
    """By the busiest line of each kernel."""
    return {k.sources[0].text: (k.calls, k.bytes_moved, k.operations) for k in profile.kernels}


def relax(a, b, steps):
    for _ in range(steps):
        for i in df.map[1 : a.size - 1]:
            b[i] = (a[i - 1] + a[i + 1]) * 0.5
        for i in df.map[0 : a.size]:
            a[i] = b[i] * b[i]


def test_each_kernel_is_counted(target):
    a, b = np.arange(1000.0) / 1000, np.zeros(1000)
    profile = df.program(relax).graph(a, b, 3).profile(a, b, steps=3, target=target)
    assert figures(profile) == {
        "b[i] = (a[i - 1] + a[i + 1]) * 0.5": (3, 3 * 8 * (1000 + 998), 3 * 998 * 2),
        "a[i] = b[i] * b[i]": (3, 3 * 8 * 2000, 3 * 1000),
    }
    nodes = {node.id: node for node in profile.sdfg.walk()}
    assert all(nodes[k.id] is k.node and k.bound == "memory" for k in profile.kernels)
    assert not b.any() and a[1] == 0.001


def test_time_goes_to_the_kernel_that_took_it(monkeypatch):
    ticks, slept = itertools.count(), [0]
    monkeypatch.setattr(times, "perf_counter", lambda: next(ticks) / 1024 + slept[0])

    @df.callback
    def sleep(seconds):
        slept[0] += seconds

    def waiting(a):
        for _ in range(3):
            sleep(1)
            a *= 2
        sleep(5)
        TOTAL[0] += 1

    profile = df.program(waiting).graph(np.ones(9)).profile(np.ones(9))
    found = [(k.sources[0].text, k.seconds) for k in profile.kernels[:3]]
    assert found == [("sleep(5)", 5), ("sleep(1)", 3), ("a *= 2", 0)]
    assert profile.seconds == 8 and TOTAL[0] == 0
    assert re.search(r"1 +5 s +62% +1 .* test_profile.py:\d+ +sleep\(5\)", repr(profile))


def test_work_that_depends_on_the_data():
    def sparse(starts, values, out):
        for row in df.map[0 : out.size]:
            for k in range(starts[row], starts[row + 1]):
                if values[k] < 0:
                    break
                out[row] = out[row] * values[k]

    graph = df.program(sparse).graph(np.zeros(3, int), np.ones(9), np.ones(2))
    values = np.ones(50)

    def operations(*starts):
        (kernel,) = graph.profile(np.array(starts), values, np.ones(2)).kernels
        return kernel.operations

    none, ten = operations(0, 0, 0), operations(0, 4, 10)
    assert operations(0, 30, 40) - none == 4 * (ten - none) >= 80
    values[[4, 30]] = -1
    assert operations(0, 30, 40) < ten


def test_a_loop_of_tiny_kernels_is_timed_whole():
    a, b = np.zeros(8), np.zeros(8)
    (kernel,) = df.program(relax).graph(a, b, 1).profile(a, b, 5000).kernels
    assert isinstance(kernel.node, df.ir.Loop) and len(kernel.sources) == 2
    assert (kernel.calls, kernel.operations, kernel.bytes_moved) == (1, 5000 * 20, 4 * 64)


def test_a_product_against_the_roofline():
    def product(a, b):
        return a @ b

    a, b = np.ones((60, 70), np.float32), np.ones((70, 80), np.float32)
    profile = df.program(product).graph(a, b).profile(a, b)
    (kernel,) = profile.kernels
    assert kernel.operations == 2 * 60 * 70 * 80
    assert kernel.bytes_moved == 4 * (60 * 70 + 70 * 80 + 60 * 80)
    assert kernel.bound == "arithmetic"
    assert kernel.share_of_peak == pytest.approx(kernel.operations / 8e9 / kernel.seconds)
    images = re.findall(r'base64,([^"]+)"', profile._repr_html_())
    roofline, graph = (ElementTree.fromstring(base64.b64decode(image)) for image in images)
    assert len(roofline.findall("{*}circle")) == 1 and "8 Gop/s" in "".join(roofline.itertext())
    assert "#1  " in "".join(graph.itertext())


def test_a_share_above_the_roof_is_explained():
    a, b = np.zeros(1000), np.zeros(1000)
    profile = df.program(relax).graph(a, b, 1).profile(a, b, 1)
    kernel = profile.kernels[0]
    for share in (0.5, 2):
        seconds = kernel.bytes_moved / kernel.peak_bytes / share
        shown = replace(profile, kernels=[replace(kernel, seconds=seconds)], seconds=seconds)
        for text in (repr(shown), shown._repr_html_()):
            assert f"{share:.0%} of memory" in text and ("in a cache" in text) == (share > 1)


def test_a_kernel_that_writes_one_array_twice_is_drawn():
    def binned(where):
        totals = np.zeros(5)
        np.add.at(totals, where, 1.0)
        return totals

    where = np.arange(50) % 5
    assert 'alt="graph"' in df.program(binned).graph(where).optimize().profile(where)._repr_html_()


def test_no_kernel_and_an_error():
    def pick(a, i):
        return a[i]

    graph = df.program(pick).graph(np.ones(3), 0)
    profile = graph.profile(np.ones(3), 0)
    assert not profile.kernels and "outside the kernels" in profile._repr_html_()
    with pytest.raises(IndexError):
        graph.profile(np.ones(3), 3)


@pytest.mark.parametrize("where", ["cpu", "opencl"])
def test_the_peaks_are_measured_once(where, monkeypatch):
    monkeypatch.setattr(peaks, "_measured", {})
    for name, value in {"_LEAST_STREAM": 2**20, "_MOST_STREAM": 2**20, "_ORDER": 64}.items():
        monkeypatch.setattr(peaks, name, value)
    monkeypatch.setattr(peaks, "_BLOCKS", 16)
    device = None if where == "cpu" else support.require("opencl") or device_for(where)
    for dtype in (None, np.float32, np.float64):
        assert 0 < MEASURE(device, dtype) == MEASURE(device, dtype) < np.inf

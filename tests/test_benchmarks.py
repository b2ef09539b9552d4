"""The benchmark's programs are sound, and its harness measures and reports what it says."""

import ctypes
import os
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from importlib.util import spec_from_loader

import numpy as np
import pytest

import dataflow as df
from benchmarks import memory, programs, pythran_builds, report, server, worker
from benchmarks.__main__ import main, matching_programs
from benchmarks.check import Mismatch, check
from benchmarks.implementations import Variant, pythran
from benchmarks.kernels import KERNELS
from benchmarks.measurement import Measurement, Peaks, Run
from tests.support import agree_with, cancelling, largest

FULL = bool(os.environ.get("TEST_FULL"))
MB = 10**6


@pytest.mark.parametrize("name", KERNELS if FULL else ["covariance", "csr_product"])
def test_kernels_compile(name):
    kernel = KERNELS[name]
    with cancelling(largest):
        agree_with(df.program(kernel.function), kernel.function, *kernel.small())


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.sampled(one_in=15)
def test_pythrans_modules_are_right_as_plain_python(name, monkeypatch):
    def load(compiled, text):
        exec(text, namespace := {})
        return namespace[compiled.function.__name__]

    monkeypatch.setattr(pythran_builds.Compiled, "load", load)
    kernel = KERNELS[name]
    arguments = kernel.small()
    expected = kernel.function(*arguments), arguments
    for variant in pythran.variants(kernel):
        worker.checked_call(variant, kernel.small(), expected)


@pytest.mark.slow
def test_a_pythran_build_is_reused_and_its_time_still_counts(tmp_path, monkeypatch):
    built, tools = [], ["g++ 12"]

    def build(name, text, flags, output):
        built.append(name)
        output.write_text(text)

    def as_python(name, path):
        return spec_from_loader(name, SourceFileLoader(name, str(path)))

    monkeypatch.setattr(pythran_builds, "CACHE", tmp_path / "cache")
    monkeypatch.setattr(pythran_builds, "build", build)
    monkeypatch.setattr(pythran_builds, "toolchain", lambda: tools)
    monkeypatch.setattr(pythran_builds, "spec_from_file_location", as_python)
    monkeypatch.setattr(worker, "MIN_SECONDS", 0)
    kernel = replace(KERNELS["scramble"], large_sizes=(5,))
    monkeypatch.setitem(KERNELS, "scramble", kernel)
    # The worker sets these, and `monkeypatch` puts them back.
    monkeypatch.setenv("DATAFLOW_CACHE_DIR", "")
    monkeypatch.setenv("DACE_default_build_folder", "")

    def first_call(implementation):
        job = worker.Job("scramble", False, implementation, tmp_path / "outcome")
        return worker.run(job, 0, tmp_path).first_call

    first_call("numpy")
    assert first_call("pythran") < 1000
    (tmp_path / "cache" / f"{built[0]}.seconds").write_text("1000")
    assert first_call("pythran") > 1000
    assert len(built) == 1
    tools[0] = "g++ 13"
    assert first_call("pythran") < 1000
    assert len(built) == 2


def test_tenfold_sizes_have_ten_times_the_work():
    for kernel in KERNELS.values():
        assert 10 <= programs.growth(kernel, programs.tenfold(kernel)) < 10.5
    assert programs.tenfold(KERNELS["cholesky"]).large_sizes[0] == pytest.approx(2585, abs=10)


def test_every_app_loads():
    assert len(programs.APPS) == 20
    for name in programs.APPS:
        assert programs.load(name).name == name


def test_choosing_programs():
    assert matching_programs("kmeans,_2d") == ["jacobi_2d", "wave_2d", "kmeans"]
    assert matching_programs("apps") == list(programs.APPS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "softmax,nothing"], "'nothing' matches none"),
        (["--peers", "fortran"], "'fortran' is not one of"),
        (["--json", "no/such/run.json"], "there is no folder"),
        (["--load", __file__], "is not a file from --json"),
    ],
)
def test_bad_options(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_memory_that_c_takes_and_frees_is_seen():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    np.ones(100 * MB, np.uint8)  # an earlier and higher peak must not count
    peak = memory.watch()
    block = ctypes.c_void_p(libc.malloc(40 * MB))
    ctypes.memset(block, 1, 40 * MB)
    libc.free(block)
    assert 35 * MB < peak() < 50 * MB


def test_a_wrong_warm_call_gets_no_time():
    answers = iter([1.0, 2.0])
    found = worker.measure(Variant("stale", lambda: next(answers)), (), (1.0, ()))
    assert (found.status, found.seconds) == ("wrong", None)


def test_changes_to_arguments_are_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "MIN_SECONDS", 0)
    kernel, path = KERNELS["gauss_seidel"], tmp_path / "outcome"
    inputs, right = kernel.small(), Variant("right", kernel.function)
    worker.measure_baseline(right, inputs, path)
    expected = worker.load_reference(path, inputs)

    def spoils_an_input(u, source, *rest):
        kernel.function(u, source, *rest)
        source[0, 0] += 1

    assert worker.measure(right, inputs, expected).status == "ok"
    for wrong in (lambda *arguments: None, spoils_an_input):
        assert worker.measure(Variant("wrong", wrong), inputs, expected).status == "wrong"


@pytest.mark.parametrize("expected", [[1e30, 1, 1], [1e-30] * 3, [3e38, 3e38, 3e38], [0, 0, 0]])
def test_no_size_of_the_other_elements_hides_a_wrong_one(expected):
    expected = np.array(expected, np.float32)
    wrong = expected.copy()
    wrong[-1] = wrong[-1] / 2 or 1e-30
    with pytest.raises(Mismatch, match="1 of 3"):
        check(wrong, expected, "result")


def test_a_server_outlives_the_failures_of_its_forks():
    with server.started("math", dict(os.environ)) as call:
        with pytest.raises(ChildProcessError, match="invalid literal"):
            call(int, "x")
        with pytest.raises(ChildProcessError, match="exit status 3"):
            call(os._exit, 3)
        assert call(os.getpid) != call(os.getpid)


@pytest.fixture
def run():
    def ok(seconds, first_call=1.0, peak=0):
        return Measurement("ok", "", seconds, first_call, peak * MB, 0)

    failed = Measurement("failed")
    kernels = {
        "softmax": {"numpy": ok(8, 8, 90), "dataflow": ok(0.096, 1, 50), "dace": ok(0.768, 4)},
        "cholesky": {"numpy": ok(1, 1, 10), "dataflow": ok(2, 3, 17), "dace": failed},
    }
    tenfold = {"softmax": {"numpy": ok(96, 1, 900), "dataflow": ok(1.056, 1, 500)}}
    machine = {"CPU": "A", "cores": "2"}
    return Run(machine, Peaks(4e9, 2e9, 1e9), kernels, {"kmeans": tenfold["softmax"]}, tenfold)


def test_the_figures_of_a_saved_run(run, tmp_path, capsys):
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run
    assert main(["--load", str(tmp_path / "run.json")]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for line in [
        "| Over the fastest peer, geometric mean | 2.00x |",
        "| Over NumPy, least | 0.50x | cholesky |",
        "| Median first call, against DaCe's | 0.50x |",
        "| Peak memory beyond NumPy's, most | 7 MB | cholesky |",
        "| softmax | 8.00x | 31% of flops |",
        "| Over NumPy, least | 90.91x | kmeans |",
        "| softmax | 10.0x | 12.00x | 11.00x | 90 MB to 900 MB | 50 MB to 500 MB |",
    ]:
        assert line in printed
    assert report.share("softmax", 0.096, Peaks(4e9, 2e12, 1e12)) == "25% of bytes"


def test_every_peer_can_be_the_fastest(run):
    for row in run.kernels.values():
        row["pythran"] = Measurement("ok", "", row["dataflow"].seconds / 4, 9.0, 0, 0)
    printed = " ".join(report.markdown(run).split())
    assert "| Kernel | numpy | dataflow | dace | pythran |" in printed
    assert "| Over the fastest peer, geometric mean | 0.25x |" in printed


def test_a_failure_of_the_product_is_an_error(run, tmp_path, capsys):
    run.kernels["softmax"]["dataflow"] = Measurement("wrong")
    run.save(tmp_path / "run.json")
    assert main(["--load", str(tmp_path / "run.json")]) == 1
    assert "error: dataflow softmax: wrong" in capsys.readouterr().err

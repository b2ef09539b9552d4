"""What a user of an export sees: its files, its header's promises, and its refusals."""

import importlib.util
import re
import subprocess

import numpy as np
import pytest

import dataflow as df
from dataflow.support import machine
from tests import support
from tests.export import harness
from tests.support import sample

CALLS = np.zeros(2, np.int64)
RECORDS = np.tile([1.25, 777.5], (40_000, 1))
FEW, FAR_APART = RECORDS[:3, 0], RECORDS[::39_999, 0]


def graph_of(function, *args):
    return df.program(function).graph(*args)


def contents(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def drive(folder, names, main):
    """Build and run a user's `main`, in which CHECK ends it unless a condition holds."""
    head = "#include <stdio.h>\n#include <string.h>\n"
    head += '#define CHECK(x) if (!(x)) return fprintf(stderr, "not %s\\n", #x), 1\n'
    harness.write_project(folder, names, head + main)
    harness.build(folder, "-DCMAKE_BUILD_TYPE=Debug")
    return harness.run(folder / "build" / "driver")


def axpy(y, x, scale=2.0):
    y += scale * x


def test_the_folder_builds_on_its_own_and_the_example_runs(tmp_path):
    def tiles(a, b, repeats):
        return a.reshape(-1, 3).sum(axis=1) @ b[::2] * repeats, a.max()

    graph_of(tiles, sample(30), sample((40, 5))[::-2, ::2], 2).export(tmp_path / "a b", "cpu")
    harness.build(tmp_path / "a b", "-DCMAKE_BUILD_TYPE=Debug")
    assert "tiles_run succeeded" in harness.run(tmp_path / "a b/build/example").stdout
    line = tiles.__code__.co_firstlineno + 1
    source = (tmp_path / "a b/program.c").read_text()
    assert f"// test_project.py:{line}    return a.reshape(-1, 3)" in source
    assert "repeats_" in source
    header = (tmp_path / "a b/program.h").read_text()
    assert re.search(r"item0_; +// allocated by tiles_run, freed by tiles_free", header)
    support.require("g++")
    harness.run("g++", "-xc++", "-fsyntax-only", "-pedantic", "-Werror", tmp_path / "a b/program.h")


def test_guards_and_two_exports_of_one_function(tmp_path):
    support.require("opencl")
    graph_of(axpy, sample(4), sample(4)).export(tmp_path / "axpy", "cpu")
    graph_of(axpy, sample(4, "f"), sample(4, "f")).export(tmp_path / "gpu", "opencl", name="gpu")
    main = """
    #define REFUSED(y, x, text) CHECK(axpy_run(y, x, 1, &error) == DF_BAD_ARGUMENTS); \\
        CHECK(error.status == DF_BAD_ARGUMENTS && strstr(error.message, text))
    static df_float64_1d array(void *data, int64_t size, int64_t stride) {
        return (df_float64_1d){data, {size}, {stride}};
    }
    int main(void) {
        double a[6] = {1, 2, 3, 4, 5, 6};
        float b[4] = {1, 2, 3, 4};
        df_error error;
        REFUSED(array(a, 3, 1), array(a + 3, 2, 1), "x.shape[0] == y.shape[0]");
        REFUSED(array(a, 2, 2), array(a + 4, 2, 1), "y to be C-contiguous");
        REFUSED(array(a, 3, 1), array(a + 2, 3, 1), "y and x not to overlap");
        REFUSED(array(0, 3, 1), array(a, 3, 1), "y to have aligned data");
        REFUSED(array(a, 2, 1), array((char *)(a + 3) + 1, 2, 1), "x to have aligned data");
        REFUSED(array(a, -1, 1), array(a, -1, 1), "possible shape");
        CHECK(a[0] == 1 && axpy_run(array(a, 3, 1), array(a, 3, 1), 1, NULL) == DF_BAD_ARGUMENTS);
        CHECK(!axpy_run(array(a, 3, 1), array(a + 3, 3, 1), 2, &error) && !error.message[0]);
        CHECK(a[0] == 9 && a[2] == 15 && !axpy_run(array(0, 0, 0), array(0, 0, 0), 1, NULL));
        if (gpu_run((df_float32_1d){b, {2}, {1}}, (df_float32_1d){b + 2, {2}, {1}}, 3, &error))
            return puts(error.message), error.status;
        CHECK(b[0] == 10 && b[1] == 14);
    }"""
    drive(tmp_path, ["axpy", "gpu"], main)
    chosen = {"DATAFLOW_OPENCL_DEVICE": "no such device"}
    done = subprocess.run(tmp_path / "build/driver", env=chosen, capture_output=True, text=True)
    assert done.returncode == 3 and "None matches DATAFLOW_OPENCL_DEVICE" in done.stdout


def forcing(a, time, label):
    raise AssertionError("an export must not call Python")


push = df.callback(forcing, returns=lambda a, *_, **__: (0.0, np.empty_like(a)))


def driven(a, steps):
    for step in range(steps):
        CALLS[0] += 1
        scale, extra = push(a, step * 0.5, label="early")
        a += scale * extra
    push(a, 9.0, label="late")
    print(f"sum: {a.sum():.2f}")
    return a * 2


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_callbacks_become_function_pointers(target, tmp_path):
    if target == "opencl":
        support.require(target)
    graph_of(driven, sample(3), 2).export(tmp_path / "driven", target)
    main = """
    static double printed;
    static int push(void *context, df_float64_1d a, double time, const char *label, double *scale,
                    df_float64_1d extra) {
        *scale = time, a.data[2] += label[0] == 'l' ? 100 : 1;
        for (int k = 0; k < extra.shape[0]; k++) extra.data[k] = a.data[k] * 2;
        return --*(int *)context < 0;
    }
    static int print(void *context, double sum) { return (void)context, printed = sum, 0; }
    int main(void) {
        double a[3] = {1, 2, 3};
        int64_t calls[2] = {5, 0};
        int left = 3;
        driven_callbacks callbacks = {.context = &left, .forcing_ = push};
        const df_float64_1d given = {a, {3}, {1}};
        driven_result result;
        df_error error;
        #define RUN(size) \\
            driven_run(given, 2, (df_int64_1d){calls, {size}, {1}}, &callbacks, &result, &error)
        CHECK(RUN(2) == DF_BAD_ARGUMENTS && strstr(error.message, "the callback print_"));
        callbacks.print_ = print;
        CHECK(RUN(1) == DF_BAD_ARGUMENTS && strstr(error.message, "CALLS to have the shape (2,)"));
        CHECK(RUN(2) == DF_OK && left == 0 && calls[0] == 7);
        CHECK(a[0] == 2 && a[1] == 4 && a[2] == 110 && printed == 116);
        CHECK(result.value_.shape[0] == 3 && result.value_.data[2] == 220);
        driven_free(&result), driven_free(&result), driven_free(NULL);
        CHECK(RUN(2) == DF_CALLBACK_ERROR && !result.value_.data);
        CHECK(strstr(error.message, "`forcing` failed") && strstr(error.message, "push(a, step"));
    }"""
    drive(tmp_path, ["driven"], main)
    assert "forcing_ is called" in harness.run(tmp_path / "build/example_driven").stdout


def changes_a_list(items):
    items[0] = items[1] * 2


@pytest.mark.parametrize(
    "function, argument, cause",
    [
        (lambda a: a + np.random.default_rng(1).random(3), sample(3), "needs Python"),
        (lambda a: np.linalg.qr(a), sample((9, 9)), "`qr` needs Python"),
        (lambda a: np.linalg.svd(a, hermitian=True), sample((9, 9)), "`svd` needs Python"),
        (lambda a: (a, np.sin), sample(3), "holds a ufunc"),
        (changes_a_list, [sample(3), sample(3)], "cannot change or return a list"),
    ],
)
def test_what_c_cannot_do_is_refused_before_anything_is_written(
    function, argument, cause, tmp_path
):
    graph = graph_of(function, argument)
    with pytest.raises(df.UnsupportedError, match=cause) as raised:
        graph.export(tmp_path / "out", "cpu")
    assert raised.value.source.file == __file__ and raised.value.advice
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../up", "", "a b", "df_run", "2a", "a\n", 3])
def test_a_name_must_be_an_identifier(name, tmp_path):
    with pytest.raises(ValueError, match="name must be"):
        graph_of(axpy, sample(4), sample(4)).export(tmp_path, "cpu", name=name)
    assert not list(tmp_path.iterdir())


AWKWARD = r"""
def main(int, größe, df, errno, options):
    int += größe  # */ #error \
    df[0] = errno  # ??/
    if df[1] > 0:
        raise ValueError('%n %s "*/" ??) \\ \u202e')
    return {'"; */\n#error': int * options["\n#error\\"], "form": "\n#error %n"}
"""


def test_a_users_words_stay_text(tmp_path):
    (path := tmp_path / "odd *∕ name\\.py").write_text(AWKWARD, "utf-8")
    spec = importlib.util.spec_from_file_location("awkward", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.main.__name__ = "../) message(FATAL_ERROR ${x}\n#error"
    options = {"\n#error\\": 2.0, "mode": "\n#error\\"}
    calls = []
    for k, target in enumerate(["cpu", "opencl"]):
        args = sample(3), sample(3, seed=1), np.array([0.0, 1 - k]), 3, options
        graph = harness.exported(module.main, args, tmp_path / "plain", target, optimize=False)
        graph.export(tmp_path / target, target, name=target)
        calls.append(harness.Call(tmp_path, target, graph, args))
    plain_name = r"(runtime/)?(general_|opencl_)?[a-zA-Z]+\.\w+"
    assert all(re.fullmatch(plain_name, x) for x in contents(tmp_path / "plain"))
    assert (
        "project(df_message_FATAL_ERROR_x_error " in (tmp_path / "plain/CMakeLists.txt").read_text()
    )
    support.require("opencl")
    calls[1].assembled = lambda fields: list(fields.values())  # the sketch shows the odd keys
    raised, fine = harness.outcomes(tmp_path, calls, "-DCMAKE_BUILD_TYPE=Debug")
    assert raised.message.startswith('ValueError: %n %s "*/" ??) \\ \u202e\n  odd *∕ name\\.py:6')
    support.assert_same(fine.value, list(module.main(*args).values()))


def test_only_its_own_untouched_files_are_replaced(tmp_path):
    first, second = (graph_of(axpy, sample(4, x), sample(4, x)) for x in "fd")
    (tmp_path / "notes.txt").write_text("mine")
    first.export(tmp_path, "cpu")
    second.export(tmp_path, "opencl")
    assert "df_float64_1d" in (tmp_path / "program.h").read_text()
    assert (tmp_path / "notes.txt").read_text() == "mine"
    for name in ("main.c", "CMakeLists.txt", "runtime/run.h"):
        written = (tmp_path / name).read_bytes()
        for edited in (b"", b"mine\n", written.replace(b"e", b"E", 1), written + b"\n"):
            (tmp_path / name).write_bytes(edited)
            before = contents(tmp_path)
            with pytest.raises(FileExistsError, match=name) as raised:
                first.export(tmp_path, "cpu")
            assert isinstance(raised.value, df.Error) and contents(tmp_path) == before
        (tmp_path / name).write_bytes(written)


@pytest.mark.parametrize("link", ["program.c", "runtime"])
def test_it_writes_through_no_link_and_over_no_file(link, tmp_path):
    graph = graph_of(axpy, sample(4), sample(4))
    graph.export(tmp_path / "other", "cpu", name="other")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / link).symlink_to(tmp_path / "other" / link)
    before = contents(tmp_path)
    for folder in ("out", "other/main.c"):
        with pytest.raises(FileExistsError, match="Nothing was written"):
            graph.export(tmp_path / folder, "cpu")
    assert contents(tmp_path) == before


def test_it_does_not_depend_on_this_machines_cores(tmp_path, monkeypatch):
    def counts(places):
        return np.bincount(places, minlength=10)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    graph, codes = graph_of(counts, np.arange(9)), set()
    for cores in (2, 7):
        monkeypatch.setattr(machine, "cores", lambda cores=cores: cores)
        codes.add(graph.optimize().code())
        graph.export(tmp_path / f"{cores}" / "plain")
        graph.optimize().export(tmp_path / f"{cores}" / "optimised")
    assert len(codes) == 2 and contents(tmp_path / "2") == contents(tmp_path / "7")


def test_a_loaded_graph_gives_the_same_files(tmp_path):
    def ordered(a):
        return np.sort(np.fft.fft(a)), push(a, 1.0, label="")[0]

    (graph := graph_of(ordered, sample(40))).save(tmp_path / "graph.json")
    graph.export(tmp_path / "first")
    df.load(tmp_path / "graph.json", callbacks={"forcing": forcing}).export(tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


def test_settings_reach_the_build(tmp_path):
    graph = graph_of(axpy, sample(4), sample(4))
    graph.export(tmp_path, math="fast", cpu_flags=['-DSOME="a b"'])
    harness.run(*harness.configure_command(tmp_path, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"))
    commands = (tmp_path / "build/compile_commands.json").read_text()
    assert "-fassociative-math" in commands and re.search(r"-DSOME=\W+a b", commands)


def test_no_static_argument_of_a_routine_becomes_code(tmp_path):
    def factor(a):
        return np.linalg.cholesky(a, upper="0")  # which is true

    harness.agree(tmp_path, "cpu", [(factor, np.eye(12) + 1)], optimize=False)
    graph_of(lambda a: np.fft.fft(a, norm="ortho"), sample(40)).save(path := tmp_path / "g.json")
    path.write_text(path.read_text().replace('"ortho"', '"ortho), abort("'))
    with pytest.raises(df.UnsupportedError, match="`fft` needs Python"):
        df.load(path).export(tmp_path / "out")


def test_what_lies_between_the_elements_of_a_global_array_stays_behind(tmp_path):
    graph_of(lambda x: (FEW, FEW * x, FAR_APART * x), 2.0).export(tmp_path)
    source = (tmp_path / "program.c").read_text()
    assert "1.25, 0.0, 1.25, 0.0, 1.25," in source and source.count("1.25") == 3
    assert "the global array `FAR_APART`" in (tmp_path / "program.h").read_text()

"""Builds exports into one program with CMake, runs that, and puts what it gives back together.

The program is a driver that is written from program.h's own text, as a user's would be.
"""

import ctypes.util
import os
import re
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import arguments, flattening
from dataflow.codegen.export.text import braces
from tests import support

WARNINGS = "-Wall -Wextra -Werror"
_DRIVER = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *out;
static char *memory;
static void put(const void *data, size_t size) { fwrite(data, 1, size, out); }

/* The elements in row-major order, after the shape and how far into the arguments they lie. */
static __attribute__((unused)) void put_array(
    const void *data, int64_t size, int rank, const int64_t *shape, const int64_t *strides) {
    int64_t count = data != 0, distance = (intptr_t)data - (intptr_t)memory;
    for (int k = 0; k < rank; k++) count *= shape[k], put(shape + k, 8);
    put(&count, 8), put(&distance, 8);
    for (int64_t at = 0; at < count; at++) {
        int64_t offset = 0, rest = at;
        for (int k = rank - 1; k >= 0; k--)
            offset += rest % shape[k] * strides[k], rest /= shape[k];
        put((const char *)data + offset * size, size);
    }
}
@CALLS@
int main(int count, char **given) {
    void (*calls[])(void) = {@NAMES@};
    FILE *in = fopen(given[count - 2], "rb");
    fseek(in, 0, SEEK_END);
    const size_t size = ftell(in);
    rewind(in);
    if (fread(memory = aligned_alloc(64, size), 1, size, in) != size) return 2;
    out = fopen(given[count - 1], "wb");
    calls[atoi(given[1])]();
    put(memory, size);
    free(memory);
    return fclose(in) | fclose(out);
}
"""
_NUMBERS = {"bool": "?", "float": "f4", "double": "f8"}
STATUSES = {
    5: IndexError,
    6: ValueError,
    7: ZeroDivisionError,
    8: OverflowError,
    9: AssertionError,
    10: np.linalg.LinAlgError,
    11: Exception,
}


def exported(function, args, folder, target="cpu", name=None, optimize=True):
    graph = df.program(function).graph(*args)
    graph = graph.optimize(target, threads=3) if optimize else graph
    graph.export(folder, target, name=name)
    return graph


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:6000]
    return done


def configure_command(source, *options):
    support.require("cmake")
    command = ["cmake", "-S", source, "-B", source / "build", f"-DCMAKE_C_FLAGS={WARNINGS}"]
    if any(source.rglob("kernels.cu")):
        nvcc = toolkit() / "bin" / "nvcc"
        # NVIDIA's wheels have lib where nvcc looks for lib64.
        flags = f"-L{toolkit() / 'lib'} -Werror all-warnings"
        command += [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_FLAGS={flags}"]
        command.append("-DCMAKE_CUDA_ARCHITECTURES=90-real")
    return [*command, *options]


def build(source, *options):
    """With no warning from CMake or a compiler. It gives what CMake said."""
    steps = (
        run(*configure_command(source, *options)),
        run("cmake", "--build", source / "build"),
    )
    assert not (said := "".join(step.stderr for step in steps)), said
    return steps[0].stdout


def write_project(folder, names, main):
    """A user's project around some exports, each in a folder of its name."""
    (folder / "driver.c").write_text("".join(f'#include "{x}/program.h"\n' for x in names) + main)
    languages = "C CUDA" if any(folder.glob("*/kernels.cu")) else "C"
    lines = ["cmake_minimum_required(VERSION 3.18)", f"project(driver {languages})"]
    lines += [f"add_subdirectory({name})" for name in names]
    lines += ["add_executable(driver driver.c)"]
    lines += [f"target_link_libraries(driver {' '.join(f'df_{name}' for name in names)})"]
    for name in names:
        lines += [f"add_executable(example_{name} {name}/main.c)"]
        lines += [f"target_link_libraries(example_{name} df_{name})"]
    (folder / "CMakeLists.txt").write_text("\n".join(lines))


def _declared(text):
    """The dtype, the rank (None for a number) and the name of a declaration in a header."""
    kind, star, name = re.fullmatch(r"(?:const )?(\w+) (\*?)(\w+)", text.strip()).groups()
    if kind == "char":
        return None, None, name
    element, rank = re.fullmatch(r"(?:df_)?(\w+?)(?:_t|_(\d+)d)?", kind).groups()
    return (
        np.dtype(_NUMBERS.get(element, element)),
        int(rank) if rank else 0 if star else None,
        name,
    )


@dataclass
class Outcome:
    status: int
    message: str
    fields: dict
    value: object  # as Python would give it
    args: tuple  # afterwards


class Call:
    """One call of an export. The arguments lie in one piece of memory, as they overlap here."""

    prelude = ""  # what the driver needs before its calls

    def __init__(self, folder, name, graph, args):
        self.name, self.header = name, (folder / name / "program.h").read_text()
        self.structure, leaves = flattening.split(graph.sdfg.signature.python, args, {})
        arrays = [k for k, x in enumerate(leaves) if isinstance(x, np.ndarray)]
        groups = arguments.overlapping(leaves, arrays)
        groups += [(k,) for k in range(len(leaves)) if not any(k in group for group in groups)]
        declared = re.search(rf"{name}_run\(([^)]*)\);", self.header)[1].split(",")
        self.declared, self.leaves, self.places, self.memory = declared, leaves, {}, bytearray(64)
        for group in groups:
            held = [np.asarray(leaves[k], _declared(declared[k])[0]) for k in group]
            flat, starts = arguments.span(held)
            self.places |= {
                k: len(self.memory) + x * flat.itemsize for k, x in zip(group, starts, strict=True)
            }
            self.memory += flat.tobytes() + bytes(64 - flat.nbytes % 64)
        struct = re.search(rf"typedef struct {{\n([^}}]*)}} {name}_result;", self.header)
        self.has_result, lines = (
            bool(struct),
            re.findall(r"^ +([^;/\n]+);", struct[1] if struct else "", re.M),
        )
        self.fields = [
            _declared(x.replace("int form", "int32_t form")) for x in lines if "owners[" not in x
        ]

    def source(self, number):
        given = []
        for k, leaf in enumerate(self.leaves):
            kind, (dtype, rank, _) = self.declared[k].split()[0], _declared(self.declared[k])
            if rank is None:
                given.append(f"*({kind} *)(memory + {self.places[k]})")
                continue
            steps = (stride // leaf.itemsize for stride in leaf.strides)
            layout = [braces(leaf.shape), braces(steps)] if rank else []
            given.append(self.array(dtype, rank, self.places[k], layout))
        lines = ["df_error error;", *self.run([*given, *["&r"] * self.has_result, "&error"])]
        lines.append("put(&status, 8), put(error.message, strlen(error.message) + 1);")
        for dtype, rank, name in self.fields:
            if dtype is None:
                lines.append(f'put(r.{name} ? r.{name} : "", r.{name} ? strlen(r.{name}) + 1 : 1);')
            elif rank is None:
                lines.append(f"put(&r.{name}, sizeof r.{name});")
            else:
                extents = f"r.{name}.shape, r.{name}.strides" if rank else "0, 0"
                layout = f"{dtype.itemsize}, {rank}, {extents}"
                lines.append(f"put_array({self.data(f'r.{name}', rank, layout)}, {layout});")
        lines += self.free()
        return f"static void call{number}(void) {{\n    " + "\n    ".join(lines) + "\n}\n"

    def array(self, dtype, rank, place, layout):
        """An argument whose first element is `place` bytes into the memory."""
        data = f"(void *)(memory + {place})"
        return f"(df_{dtype.name}_{rank}d){braces([data, *layout])}" if rank else data

    def run(self, given):
        call = f"const int64_t status = {self.name}_run({', '.join(given)});"
        return [*[f"{self.name}_result r;"] * self.has_result, call]

    def data(self, field, rank, layout):
        """The address on the host of a result's first element."""
        return f"{field}.data" if rank else field

    def free(self):
        return [f"{self.name}_free(&r);"] * self.has_result

    def outcome(self, data):
        memory, at = bytearray(data[-len(self.memory) :]), 0

        def take(dtype, count=1):
            nonlocal at
            at += (found := np.frombuffer(data, dtype, count, at)).nbytes
            return found

        def text():
            return take("u1", data.index(0, at) - at + 1)[:-1].tobytes().decode()

        status, message, fields = int(take("i8")[0]), text(), {}
        self.is_view = {}
        for dtype, rank, name in self.fields:
            if rank is None:
                fields[name] = take(dtype)[0] if dtype else text()
                continue
            *shape, count, distance = take("i8", rank + 2)
            fields[name] = take(dtype, count).reshape(shape) if count or rank else None
            self.is_view[name] = bool(count) and 0 <= distance < len(memory)
        leaves = [
            np.ndarray(x.shape, x.dtype, memory, self.places[k], x.strides)
            if isinstance(x, np.ndarray)
            else x
            for k, x in enumerate(self.leaves)
        ]
        return Outcome(status, message, fields, None if status else self.assembled(fields), leaves)

    def assembled(self, fields):
        """By the header's sketch of the result, which is Python but for the names of classes."""
        if not self.has_result:
            return None
        sketch = re.findall(r"^// (?:Form \d+|In Python): (.*)", self.header, re.M)[
            fields.get("form", 0)
        ]
        sketch = re.sub(r"&(\w+)\.data\[(\w+\[k\])\]", r"\1[\2:]", sketch)
        sketch = re.sub(r"(?<![\w\]])\(", "tuple(", sketch)
        names = dict.fromkeys(re.findall(r"(\w+)\(", sketch), lambda *x, **y: (*x, *y.values()))
        names |= {
            "range": range,
            "packed": lambda start, shape: start[: np.prod(shape, dtype=int)].reshape(shape),
        }
        return eval(sketch, names | fields)


def outcomes(folder, calls, *options, builder=build):
    """Build one program for these calls, and run each in a process of its own."""
    sources = [calls[0].prelude, *(call.source(k) for k, call in enumerate(calls))]
    main = _DRIVER.replace("@CALLS@", "\n".join(sources))
    main = main.replace("@NAMES@", ", ".join(f"call{k}" for k in range(len(calls))))
    write_project(folder, [call.name for call in calls], main)
    builder(folder, *options)
    found = []
    for number, call in enumerate(calls):
        (folder / "in").write_bytes(call.memory)
        run(folder / "build" / "driver", number, folder / "in", folder / "out")
        found.append(call.outcome((folder / "out").read_bytes()))
    return found


def _plain(value):
    """With tuples for all groups, which C does not tell apart."""
    return value if (parts := support.parts(value)) is None else tuple(map(_plain, parts))


def _status_of(error):
    """That of its most specific type."""
    statuses = {kind: status for status, kind in STATUSES.items()}
    return next(statuses[kind] for kind in type(error).__mro__ if kind in statuses)


def assert_agrees(function, args, call, outcome, raises=None):
    """The same result, changes to arguments, views of them and exception as in Python."""
    theirs = support.fresh(args)
    with np.errstate(all="ignore"):
        if raises:
            with pytest.raises(raises) as raised:
                function(*theirs)
            assert outcome.status == _status_of(raised.value), (raised.value, outcome)
            assert raised.type.__name__ in outcome.message
            return
        expected = function(*theirs)
    assert outcome.status == 0, outcome.message
    support.assert_same(_plain(outcome.value), _plain(expected))
    given = support.arrays_in(theirs)
    support.assert_same([x for x in outcome.args if isinstance(x, np.ndarray)], given)
    views = [any(np.shares_memory(x, y) for y in given) for x in support.arrays_in(expected)]
    assert any(call.is_view.values()) == any(views)


def agree(folder, target, rows, *options, optimize=True, builder=build, caller=Call):
    """Rows of a function and its arguments, all exported and linked into one program.

    A row that must raise starts with the type of the exception.
    """
    kinds = [row[0] if isinstance(row[0], type) else None for row in rows]
    rows = [row[1:] if kind else row for kind, row in zip(kinds, rows, strict=True)]
    if target == "opencl":
        support.require("opencl")
    calls = []
    for k, (function, *args) in enumerate(rows):
        graph = exported(function, args, folder / f"f{k}", target, f"f{k}", optimize)
        calls.append(caller(folder, f"f{k}", graph, args))
    found = outcomes(folder, calls, *options, builder=builder)
    for (function, *args), call, outcome, kind in zip(rows, calls, found, kinds, strict=True):
        try:
            assert_agrees(function, args, call, outcome, kind)
            if target == "cpu":  # main.c is the same for all. Its made-up data may be unfit.
                done = subprocess.run(folder / f"build/example_{call.name}", capture_output=True)
                assert done.returncode in (0, 1) and b"This program needs" not in done.stderr
        except AssertionError as error:
            error.add_note(f"in {call.name}, from line {function.__code__.co_firstlineno}")
            raise
    return found


def require_lapack():
    _require(ctypes.util.find_library("lapack"), "LAPACK")


def toolkit():
    """That of NVIDIA's wheels if they hold nvcc, since a system's own may lack cuBLAS."""
    support.require("nvcc")
    from_wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvcc")
    home = Path(next(from_wheels, None) or support.find_program("nvcc")).resolve().parents[1]
    _require((home / "include" / "cublas_v2.h").exists(), "nvidia-cublas")
    return home


def _require(found, name):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

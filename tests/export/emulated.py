"""Builds the driver of some CUDA exports without nvcc, so that it runs on the emulator."""

from pathlib import Path

from tests import support
from tests.emulator import kernels
from tests.export.harness import WARNINGS, run, toolkit

HERE = Path(__file__).parent


def build(folder, *definitions):
    support.require("g++")
    headers = "-isystem", toolkit() / "include"
    (built := folder / "build").mkdir()
    sources = HERE / "cudart.cpp", kernels.HERE / "threads.cpp"
    shared = "-shared", "-fPIC", "-O1", "-U_FORTIFY_SOURCE", "-w"
    run("g++", *shared, *headers, *sources, "-o", cudart := built / "cudart.so")
    linked = []
    for source in folder.glob("*/kernels.cu"):
        own, export = built / source.parent.name, source.parent
        for version in (source, source.with_stem("general_kernels")):
            linked.append(library := built / f"{export.name}_{version.stem}.so")
            library.write_bytes(kernels.build(version.read_text()))
        flags = *WARNINGS.split(), *headers, *definitions
        run("gcc", *flags, "-c", export / "program.c", "-o", own.with_suffix(".o"))
        linked.insert(0, own.with_suffix(".o"))
    run("gcc", *headers, folder / "driver.c", *linked, cudart, "-lm", "-o", built / "driver")

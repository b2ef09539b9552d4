"""Builds the driver of some CPU exports for aarch64, so that it runs under qemu-user."""

from tests import support
from tests.export.harness import build as build_natively

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def build(folder):
    """Each program is then replaced by a script that runs it on the emulator."""
    for tool in (COMPILER, EMULATOR):
        support.require(tool)
    system = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"
    build_natively(folder, *system, f"-DCMAKE_C_COMPILER={COMPILER}")
    for program in (folder / "build" / "driver", *(folder / "build").glob("example_*")):
        foreign = program.rename(program.with_suffix(".aarch64"))
        program.write_text(
            f'#!/bin/sh\nexec {EMULATOR} -L /usr/aarch64-linux-gnu "{foreign}" "$@"\n'
        )
        program.chmod(0o755)

"""A process for each implementation. All check a kernel at once, then time it in turn."""

import importlib
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.check import Mismatch, check
from benchmarks.gpu.apps import APPS
from benchmarks.gpu.kernels import KERNELS
from benchmarks.gpu.peers import PRODUCT
from benchmarks.gpu.timing import seconds_per_call

MOST_OVERRUNS = 2  # then a peer is left out, to keep time for the others


@dataclass(frozen=True)
class Options:
    seconds: float = 330  # for the whole run
    step_seconds: float = 70  # for one implementation to compile and check a kernel, or to time it
    small: bool = False
    device: str = "cuda"  # of JAX and PyTorch
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # that each process runs in


@dataclass(frozen=True)
class Timing:
    status: str = "ok"
    detail: str = ""
    seconds: float = 0
    bytes: int = 0  # that a memory-bound kernel must move


Results = dict[str, dict[str, Timing]]  # by kernel, then by implementation


def run(kernels: Sequence[str], peers: Sequence[str], options: Options) -> Results:
    workers, results = [_Worker(peer, options) for peer in peers], {}
    try:
        for kernel in kernels:
            for worker in workers:
                worker.ask(kernel)
            row = results[kernel] = {worker.peer: worker.answer() for worker in workers}
            for worker in workers:
                if row[worker.peer].status == "ok":
                    worker.ask(None)
                    row[worker.peer] = worker.answer()
                found = row[worker.peer]
                outcome = f"{found.seconds * 1e3:.3f} ms" if found.seconds else found.status
                print(f"{kernel}, {worker.peer}: {outcome} {found.detail}", file=sys.stderr)
    finally:
        for worker in workers:
            worker.stop()
    return results


class _Worker:
    """Its process is replaced after any failure, since a CUDA error spoils all later calls."""

    def __init__(self, peer: str, options: Options) -> None:
        self.peer, self.options, self.end = peer, options, time.monotonic() + options.seconds
        self.process: Any = None
        self.overruns, self.dropped = 0, ""

    def ask(self, kernel: str | None) -> None:
        """To check a kernel, or with None to time that one."""
        self.deadline = min(time.monotonic() + self.options.step_seconds, self.end)
        if time.monotonic() >= self.end:
            self.dropped = self.dropped or "out of time"
        if self.dropped:
            return
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.peer, self.options))
            self.process.start()
            theirs.close()
        with suppress(OSError):  # `answer` reports that it died
            self.pipe.send(kernel)

    def answer(self) -> Timing:
        if self.dropped:
            return Timing(self.dropped)
        try:
            is_done = self.pipe.poll(max(self.deadline - time.monotonic(), 0))
            found = self.pipe.recv() if is_done else Timing("out of time")
        except (EOFError, OSError):
            found = Timing("failed", "its process died")
        if found.status != "ok":
            self.stop()
        self.overruns += found.status == "out of time" and self.peer != PRODUCT
        if found.status == "not installed" or self.overruns == MOST_OVERRUNS:
            self.dropped = found.status
        return found

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None


def _serve(pipe: Connection, peer: str, options: Options) -> None:
    try:
        with options.context():
            module = importlib.import_module(f"benchmarks.gpu.peers.{peer}")
            while True:
                if kernel := pipe.recv():
                    steps = _measure(module, kernel, options)
                pipe.send(next(steps))
    except Mismatch as error:
        pipe.send(Timing("wrong", str(error)))
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == peer
        pipe.send(
            Timing("not installed") if is_absent else Timing("failed", traceback.format_exc())
        )


def _measure(module: Any, name: str, options: Options) -> Iterator[Timing]:
    """It pauses between the check and the timing."""
    kernel = (KERNELS | APPS)[name]
    variant = module.variant(kernel, options.device)
    inputs = kernel.small() if options.small else kernel.large()
    arguments = variant.prepare(inputs)
    result, afterwards = variant.outcome(variant.call(*arguments), arguments)
    expected = kernel.function(*inputs)
    check(result, expected, "result")
    check(afterwards, inputs, "arguments")
    moved = kernel.passes * sum(getattr(x, "nbytes", 0) for x in (expected, *inputs))
    yield Timing()
    yield Timing(
        seconds=seconds_per_call(lambda: variant.call(*arguments), module.wait), bytes=moved
    )

"""A process that imports a package once, and runs each request in a fresh fork of itself."""

import importlib
import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

TIMEOUT_SECONDS = 180


@contextmanager
def started(
    package: str, environment: dict[str, str], timeout: float = TIMEOUT_SECONDS
) -> Iterator[Callable[..., Any]]:
    """Give `call(function, *arguments)`, which raises `ChildProcessError` if the fork fails."""
    with subprocess.Popen(
        [sys.executable, "-m", __name__, package],
        cwd=Path(__file__).parents[1],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            try:
                os.write(process.stdin.fileno(), pickle.dumps((function, arguments, timeout)))
                answer = pickle.load(process.stdout)
            except (BrokenPipeError, EOFError):
                answer = ChildProcessError(f"the process that imports {package} has died")
            if isinstance(answer, ChildProcessError):
                raise answer
            return answer

        yield call


def _serve(package: str) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # so that what a package prints is not taken for an answer
    importlib.import_module(package)
    requests = os.fdopen(os.dup(0), "rb")
    while requests.peek():
        answers.write(pickle.dumps(_in_fork(*pickle.load(requests))))


def _in_fork(function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float) -> Any:
    def run(pipe: Connection, log: int) -> None:
        os.dup2(log, 1)
        os.dup2(log, 2)
        pipe.send(function(*arguments))

    ours, theirs = multiprocessing.Pipe()
    with TemporaryFile("w+", errors="replace") as log, ours:
        fork = multiprocessing.get_context("fork").Process(target=run, args=(theirs, log.fileno()))
        fork.start()
        theirs.close()
        try:
            if ours.poll(timeout):
                return ours.recv()
            return ChildProcessError(f"no result after {timeout} s")
        except EOFError:
            fork.join()
            log.seek(0)
            return ChildProcessError(f"{log.read()}exit status {fork.exitcode}")
        finally:
            fork.kill()
            fork.join()


if __name__ == "__main__":
    _serve(sys.argv[1])

"""Records the commands of a time loop, and replays them without interpreting the graph again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from dataflow.codegen.runtime.gpu.command_queue import Action, Work
from dataflow.codegen.runtime.gpu.memory import Buffer
from dataflow.interpreter import Pointer

FEWEST_ITERATIONS = 16  # of a loop that is worth recording
_WATCHED = 8  # iterations
_BATCH = 64  # actions that are handed to the device as one


def run_loop(
    work: Work,
    count: int,
    iteration: Callable[[], str | None],
    outside: Callable[[], list[Pointer]],
) -> str | None:
    """Run a loop whose body does not use its variable, and return the label of any exit.

    Once all that the body sees from `outside` is as before an earlier iteration, and the host has
    read nothing from the device since, the iterations between the two must repeat.
    """
    actions: list[Action] = []
    marks: dict[tuple[Any, ...], tuple[int, int]] = {}
    memories = []  # while they live, their ids are their own
    work.recording, done = actions, 0
    while work.recording is actions and done < _WATCHED:
        memories += [getattr(pointer.buffer, "memory", None) for pointer in outside()]
        state = (work.report, work.may_have_failed, *map(_state, outside()))
        if state in marks:
            since, start = marks[state]
            times = (count - done) // (done - since)
            _repeat(work, actions[start:], times)
            work.counts.replayed += times * (done - since)
            done += times * (done - since)
            break
        marks[state] = done, len(actions)
        if label := iteration():
            work.recording = None
            return label
        done += 1
    work.recording = None
    del actions[:], memories[:]
    for _ in range(count - done):
        if label := iteration():
            return label
    return None


def _state(pointer: Pointer) -> Any:
    if isinstance(buffer := pointer.buffer, Buffer):
        return id(buffer.memory), pointer.offset, buffer.start, buffer.is_fetched
    return buffer.tobytes()


def _repeat(work: Work, cycle: Sequence[Action], times: int) -> None:
    def actions(rounds: int) -> Iterator[Action]:
        return chain.from_iterable(repeat(cycle, rounds if cycle else 0))

    def one_batch() -> None:
        for _, function, given in actions(rounds):
            function(*given)

    kinds = [kind for kind, _, _ in cycle]
    for kind in kinds:
        vars(work.counts)[kind] += times
    if cycle and times and "library_calls" not in kinds:  # CuPy does not let cuBLAS be captured
        rounds = max(min(_BATCH // len(cycle), math.isqrt(times)), 1)
        if batch := work.device.recorded(one_batch):
            for _ in range(times // rounds):
                batch()
                work.queued(rounds * len(cycle))
            times %= rounds
    for _, function, given in actions(times):
        function(*given)
        work.queued(1)

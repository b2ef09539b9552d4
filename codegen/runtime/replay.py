"""Repeating the turns of a time loop without going through the graph again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dataflow.codegen.runtime.memory import Buffer
from dataflow.codegen.runtime.work import Action, Work
from dataflow.interpreter import Pointer

FEWEST_TURNS = 16  # of a loop that is worth recording
_WATCHED = 8  # turns
_BATCH = 64  # actions that are handed to the device as one


def run_turns(
    work: Work, count: int, turn: Callable[[], str | None], outside: Callable[[], list[Pointer]]
) -> str | None:
    """Run a loop whose body does not use its variable, and give the label that it left by.

    Once all that the body sees from `outside` is as before an earlier turn, and the host has read
    nothing from the device since, the turns between the two must repeat.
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
        if label := turn():
            work.recording = None
            return label
        done += 1
    work.recording = None
    del actions[:], memories[:]
    return next(filter(None, (turn() for _ in range(count - done))), None)


def _state(pointer: Pointer) -> Any:
    if isinstance(buffer := pointer.buffer, Buffer):
        return id(buffer.memory), pointer.offset, buffer.start, buffer.is_fetched
    return buffer.tobytes()


def _repeat(work: Work, cycle: Sequence[Action], times: int) -> None:
    def run(rounds: int) -> None:
        for _ in range(rounds):
            for _, function, given in cycle:
                function(*given)

    kinds = [kind for kind, _, _ in cycle]
    for kind in kinds:
        vars(work.counts)[kind] += times
    if "library_calls" in kinds:  # CuPy does not let cuBLAS be captured
        run(times)
    elif cycle and times:
        rounds = max(min(_BATCH // len(cycle), math.isqrt(times)), 1)
        batch = work.device.recorded(lambda: run(rounds))
        for _ in range(times // rounds):
            batch()
        run(times % rounds)

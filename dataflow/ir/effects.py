"""Side effects: what a node does besides reading and writing the memlets that it names."""

from __future__ import annotations

from enum import StrEnum


class Effect(StrEnum):
    """`Node.effects` holds those of a node and of all inside it. `Node.has` is the query."""

    RAISES = "may raise an exception"
    JUMPS = "may jump out of its region"
    DIVERGES = "may not terminate"
    SHOWS_ARGUMENTS = "may end the program with the arguments as in program order"
    CALLS_HOST = "calls a function of the host's, which no GPU kernel can"
    CALLS_PYTHON = "needs the Python interpreter, and so one host thread"
    OPAQUE = "may do anything that Python can, such as I/O or drawing a random number"
    RUNS_USER_CODE = "may reach the arguments and globals by other routes than its operands"
    SYNCHRONIZES = "waits for the other threads of a GPU block"


Effects = frozenset[Effect]

# Nothing is moved across a node with one of these, and no value in memory is known after it.
FENCE = (Effect.OPAQUE, Effect.SYNCHRONIZES)
# Dead-code elimination keeps a node with one of these, even if nothing reads what it writes.
OBSERVABLE = (*FENCE, Effect.RAISES, Effect.JUMPS, Effect.DIVERGES, Effect.SHOWS_ARGUMENTS)

"""Estimates how often a thread executes each basic block, and what follows from that.

The emulator runs the source, not the machine code, so it cannot count instructions. It does count
the bytes that each line loads and stores. The frequencies are those of the cheapest flow through
the control-flow graph that moves these bytes: implicit path enumeration, as a linear program. Slow
paths and remainder loops drop out, so the count of instructions errs on the low side.
"""

from collections import Counter
from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.optimize import linprog

from benchmarks.gpu.model.accesses import Counts
from benchmarks.gpu.model.sass import EXIT, Code, Instruction, registers

# The two compilers may put an access on different lines, so these rules are penalties, in
# instructions: for a block that moves more than any thread did, and for each byte left unmoved.
_UNSEEN, _UNMOVED = 1e3, 1e5
_NEVER = 1e-6
_FLOATING = {"FADD", "FMUL", "FFMA", "DADD", "DMUL", "DFMA", "MUFU", "HADD2", "HMUL2", "HFMA2"}
_MULTIPLY, _FUSED = {"FMUL", "DMUL"}, {"FFMA", "DFMA"}


@dataclass(frozen=True)
class Path:
    """Means for one thread."""

    instructions: float
    floating: float  # of those, the floating-point arithmetic
    divisions: float  # of integers, within loops
    products: float  # of two values from shared memory, within loops
    unfused: float  # of those, the ones that are not a fused multiply-add
    in_flight: float  # the bytes that it loads before it first uses any


def path_of(code: Code, counts: Counts, threads: int) -> Path:
    frequencies = _frequencies(code, counts, threads)
    executed = [
        (instruction, frequency, block in code.in_loops)
        for block, frequency in frequencies.items()
        for instruction in code.blocks[block]
    ]
    products = _products(executed)
    return Path(
        instructions=sum(code.cost(block) * frequency for block, frequency in frequencies.items()),
        floating=sum(frequency for x, frequency, _ in executed if x.opcode in _FLOATING),
        divisions=sum(frequency for x, frequency, in_loop in executed if in_loop and _divides(x)),
        products=products.total(),
        unfused=sum(products[opcode] for opcode in _MULTIPLY),
        in_flight=_in_flight(executed),
    )


def _frequencies(code: Code, counts: Counts, threads: int) -> dict[int, float]:
    """Return the frequency of each executed block, in the order of their addresses."""
    blocks = sorted(nx.descendants(code.graph, 0) - {EXIT} | {0})
    edges = list(code.graph.edges(blocks))
    references = [x for x in counts.needed if x in code.widths]
    row = {block: k for k, block in enumerate(blocks)}
    # The unknowns are the flow on each edge, then the bytes that each reference leaves unmoved.
    leaving, entering = np.zeros((2, len(blocks), len(edges)))
    for k, (source, target) in enumerate(edges):
        leaving[row[source], k] = 1
        if target != EXIT:
            entering[row[target], k] = 1
    moved, costs = [_moved(code.blocks[block]) for block in blocks], []
    for block in blocks:
        certain = _moved([x for x in code.blocks[block] if not x.is_predicated])
        costs.append(code.cost(block) + _UNSEEN * bool(certain - counts.most_moved))
    supply = np.array([[own[x] for own in moved] for x in references]).reshape(-1, len(blocks))
    solution = linprog(
        np.r_[costs @ leaving, np.full(len(references), _UNMOVED)],
        A_ub=-np.c_[supply @ leaving, np.eye(len(references))],
        b_ub=[-counts.needed[x] / (counts.blocks * threads) for x in references],
        A_eq=np.c_[leaving - entering, np.zeros((len(blocks), len(references)))],
        b_eq=[block == 0 for block in blocks],
    )
    assert solution.success, solution.message
    frequencies = zip(blocks, leaving @ solution.x[: len(edges)], strict=True)
    return {block: float(frequency) for block, frequency in frequencies if frequency > _NEVER}


def _moved(instructions: list[Instruction]) -> Counter:
    moved = Counter()
    for instruction in instructions:
        if instruction.reference:
            moved[instruction.reference] += instruction.size
    return moved


def _divides(instruction: Instruction) -> bool:
    """Whether it starts a division of integers: by a reciprocal rounded up, or by a subroutine."""
    if callee := instruction.callee:
        return callee.endswith(("div_s64", "div_u64", "rem_s64", "rem_u64"))
    return instruction.opcode == "I2F" and "RP" in instruction.modifiers


def _products(executed) -> Counter:
    """Count, by opcode, the multiplications in loops whose factors both came from shared memory."""
    products, from_shared = Counter(), set()
    for instruction, frequency, in_loop in executed:
        if in_loop and instruction.opcode in _MULTIPLY | _FUSED:
            if len(registers(*instruction.operands[1:3]) & from_shared) == 2:
                products[instruction.opcode] += frequency
        if instruction.opcode == "LDS":
            from_shared |= instruction.loaded
        else:
            from_shared -= registers(instruction.operands[0])
    return products


def _in_flight(executed) -> float:
    """Return the size of the batch of global loads that the average loaded byte belongs to.

    A batch ends where an instruction reads the result of any of its loads.
    """
    batches, pending = [[]], set()
    for instruction, frequency, _ in executed:
        is_load = instruction.opcode in ("LDG", "LD")
        if pending & registers(*instruction.operands[is_load:]):
            batches.append([])
            pending = set()
        if is_load:
            batches[-1].append((instruction.size, frequency))
            pending |= instruction.loaded
    loaded = weighted = 0.0
    for batch in filter(None, batches):
        own = sum(size * frequency for size, frequency in batch)
        loaded += own
        weighted += own * own / max(frequency for _, frequency in batch)
    return weighted / loaded if loaded else 0.0

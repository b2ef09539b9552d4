"""Reads nvdisasm's listing of the machine code into a control-flow graph for each kernel."""

import functools
import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx

from tests.mock_driver.images import Image, Kernel

EXIT = "exit"  # the node after every block that can end the kernel or a subroutine
_INSTRUCTION = re.compile(r"\s*/\*\w+\*/\s+(@!?\w+\s+)?([\w.]+)\s*(.*?)\s*;")
_LINE = re.compile(r'\s*//## File "(.*)", line (\d+)')
_LABEL = re.compile(r"\.L_x_\d+")
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_ACCESSES = {  # whether each is to shared memory, and whether it stores
    **dict.fromkeys(["LDG", "LD"], (False, False)),
    **dict.fromkeys(["STG", "ST"], (False, True)),
    "LDS": (True, False),
    "STS": (True, True),
}


class Reference(NamedTuple):
    """The accesses of one kind on one line of the source. The emulator counts the same."""

    line: int
    is_shared: bool
    is_store: bool


@dataclass(frozen=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    is_predicated: bool
    line: int

    @property
    def reference(self) -> Reference | None:
        return Reference(self.line, *_ACCESSES[self.opcode]) if self.opcode in _ACCESSES else None

    @property
    def size(self) -> int:
        """The bytes that a load or a store moves."""
        return next((_SIZES[x] for x in self.modifiers if x in _SIZES), 4)

    @property
    def loaded(self) -> set[int]:
        """The registers that a load writes."""
        return {
            first + k for first in registers(self.operands[0]) for k in range(-(-self.size // 4))
        }

    @property
    def callee(self) -> str | None:
        """The subroutine that it calls. ptxas also uses CALL as a branch within one."""
        found = self.opcode == "CALL" and re.search(r"`\((\$.*)\)", self.operands[-1])
        return found[1] if found else None

    @property
    def targets(self) -> list[str]:
        is_branch = self.opcode in ("BRA", "BRX", "CALL")
        return _LABEL.findall(" ".join(self.operands)) if is_branch else []

    @property
    def leaves(self) -> bool:
        return self.opcode in ("EXIT", "RET", "BPT")

    @property
    def falls_through(self) -> bool:
        is_conditional = self.is_predicated or (self.opcode == "BRA" and len(self.operands) > 1)
        return is_conditional or not (self.leaves or self.targets)


def registers(*operands: str) -> set[int]:
    return set(map(int, re.findall(r"\bR(\d+)", " ".join(operands))))


@dataclass(frozen=True)
class Code:
    """A kernel's basic blocks in the order of their addresses. The graph's nodes are positions."""

    blocks: list[list[Instruction]]
    labels: dict[str, int]
    graph: nx.DiGraph

    def cost(self, block: int) -> int:
        """Count a block's instructions, with the shortest path through each subroutine it calls."""
        callees = (self.labels[x.callee] for x in self.blocks[block] if x.callee)
        return len(self.blocks[block]) + sum(
            nx.dijkstra_path_length(self.graph, first, EXIT, lambda a, *_: len(self.blocks[a]))
            for first in callees
        )

    @functools.cached_property
    def in_loops(self) -> set[int]:
        cycles = (x for x in nx.strongly_connected_components(self.graph) if len(x) > 1)
        return set(nx.nodes_with_selfloops(self.graph)).union(*cycles)

    @functools.cached_property
    def widths(self) -> dict[Reference, set[int]]:
        """The sizes of the accesses of each reference."""
        widths: dict[Reference, set[int]] = {}
        for instruction in itertools.chain(*self.blocks):
            if instruction.reference:
                widths.setdefault(instruction.reference, set()).add(instruction.size)
        return widths


@functools.cache
def listing(image: Image) -> str:
    return image.listing("nvdisasm", "--print-code", "--print-line-info")


@functools.cache
def code_of(kernel: Kernel) -> Code:
    section = listing(kernel.image).split(f"\n.text.{kernel.name}:\n")[1].split("\n//-----")[0]
    blocks, labels, line = [[]], {}, 0
    for text in section.splitlines():
        if found := _LINE.match(text):
            line = int(found[2]) if found[1].endswith(".cu") else 0
        elif text.endswith(":"):
            if blocks[-1]:
                blocks.append([])
            labels[text[:-1]] = len(blocks) - 1
        elif found := _INSTRUCTION.match(text):
            (opcode, *modifiers), operands = found[2].split("."), tuple(found[3].split(", "))
            last = Instruction(opcode, tuple(modifiers), operands, bool(found[1]), line)
            blocks[-1].append(last)
            if last.targets or last.leaves:
                blocks.append([])
    graph = nx.DiGraph()
    for position, block in enumerate(blocks):
        if block:
            last = block[-1]
            successors = [labels[label] for label in last.targets]
            successors += [EXIT] * last.leaves + [position + 1] * last.falls_through
            graph.add_edges_from((position, successor) for successor in successors)
    return Code(blocks, labels, graph)

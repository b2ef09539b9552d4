"""A collective call: the ranks check that their arguments agree, then run on their blocks."""

from __future__ import annotations

import inspect
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from dataflow.calling import arguments, device_arrays, flattening
from dataflow.errors import DeviceError, GuardError, UnsupportedError
from dataflow.ir import collectives
from dataflow.ir.collectives import Array, layouts
from dataflow.ir.names import stem
from dataflow.ir.pytree import Group, Leaf, Structure
from dataflow.ir.signature import Signature
from dataflow.mpi.arrays import SAME_ORDER, DistributedArray
from dataflow.mpi.grids import Cuts
from dataflow.mpi.halo_exchange import RankLine
from dataflow.mpi.team import required
from dataflow.settings import config
from dataflow.support import machine

SAME_VALUES = "What is not distributed must be equal on all ranks. Try `mpi.from_local` for blocks."


class Call:
    """One call with distributed arguments. Constructing it checks that all ranks agree."""

    def __init__(
        self,
        first: DistributedArray,
        python: inspect.Signature,
        args: Any,
        kwargs: Any,
        name: str = "a graph",
    ) -> None:
        self.args, self.kwargs, self.grid, self.team = args, kwargs, first._grid, first._grid.team
        self.directions = range(len(self.grid.shape))
        self.leaves: list[Any] = []
        self.arrays: dict[int, DistributedArray] = {}  # by parameter
        self.team.agree({"the call": name}, SAME_ORDER)
        self.team.agree(self.team.together(partial(self._bind, python)), SAME_VALUES)
        for array in (x for x in self.arrays.values() if len(x._cuts) < len(self.directions)):
            place = tuple(self.grid.place(self.team.rank)[k] for k in array._cuts)
            copies = set(self.team.gathered((place, described(array.local))))
            if len(copies) > len(dict(copies)):
                raise ValueError(f"The ranks' copies of {array!r} differ. {SAME_VALUES}")

    def _bind(self, python: inspect.Signature) -> dict[str, str]:
        """Flatten the arguments, and describe what the ranks must agree on."""
        structure, self.leaves = flattening.split(python, self.args, self.kwargs)
        self.arrays = {k: x for k, x in enumerate(self.leaves) if isinstance(x, DistributedArray)}
        if device_arrays.described_by(self.leaves):
            advice = "Pass NumPy arrays, and name the device with `target=`."
            cause = "Some arguments are distributed, and some on a device."
            raise DeviceError(cause, advice=advice)

        def facts(name: str, part: Structure) -> Iterator[tuple[str, str]]:
            if isinstance(part, Leaf):
                leaf = self.leaves[part.position]
                if isinstance(leaf, DistributedArray) and (grid := leaf._grid) != self.grid:
                    raise ValueError(
                        f"The arrays of a call need one grid and communicator, but {name} is on "
                        f"another: {grid.shape} against {self.grid.shape}. Give all the same "
                        "`grid` and `comm`, or pass a small one as a plain array."
                    )
                yield name, described(leaf)
            elif not isinstance(part, Group):  # addresses differ from rank to rank
                value = part.value
                shown = sorted(map(repr, value)) if isinstance(value, set | frozenset) else value
                yield name, re.sub(r" at 0x\w+", "", repr(shown))
            elif part.kind is not flattening.RandomGenerator:  # rank 0 draws for all
                yield name, f"a {part.kind.__name__} of {len(part.items)}"
                for key, item in zip(part.keys, part.items, strict=True):
                    yield from facts(f"{name}[{key!r}]", item)

        pairs = zip(structure.keys, structure.items, strict=True)
        return dict(fact for name, item in pairs for fact in facts(name, item))

    def cuts(self, direction: int) -> dict[int, Cuts]:
        """Give each distributed parameter's cuts along a direction."""
        return {k: x._cuts[direction] for k, x in self.arrays.items() if direction in x._cuts}

    def is_split_as(self, signature: Signature) -> bool:
        """Whether the arguments are distributed as a graph's signature expects."""
        steps = layouts(signature.callbacks)
        if len(steps) != len(self.directions):
            return False
        for step, cuts in zip(steps, map(self.cuts, self.directions), strict=True):
            if cuts.keys() != set(step.parameters):
                return False
            for k, split in zip(step.parameters, step.splits, strict=True):
                if cuts[k] != (split.axis, cuts[split.leader].rows):
                    return False
        return True

    def run(self, signature: Signature, run: Callable[..., Any]) -> Any:
        """Run a compiled graph on this rank's blocks. A failure on any rank is raised on all."""
        if held := signature.captured:
            named = zip(signature.parameters[-len(held) :], held, strict=True)
            facts = {f"{stem(p.name)} (global {k})": described(x) for k, (p, x) in enumerate(named)}
            self.team.agree(facts, SAME_VALUES)
        blocks = self.team.together(partial(self._blocks, signature))

        def on_blocks(*leaves: Any) -> Any:
            own = [blocks.get(k, leaf) for k, leaf in enumerate(leaves)]
            token = collectives.lines.set(list(map(self._line, self.directions)))
            try:
                with _blas_threads():
                    result = run(*own)
            finally:
                collectives.lines.reset(token)
                for k, array in self.arrays.items():
                    if blocks[k] is not array.local and signature.parameters[k].written:
                        array.local[...] = blocks[k]
            if result is NotImplemented:
                raise OverflowError("a size that follows from these blocks does not fit in 64 bits")
            return result

        call = partial(arguments.call, signature, on_blocks, self.args, self.kwargs)
        return self.team.together(call)

    def _line(self, direction: int) -> RankLine:
        wrap = partial(self._result, direction)
        return RankLine(self.grid, direction, self.cuts(direction), wrap)

    def _blocks(self, signature: Signature) -> dict[int, Array]:
        """Give this rank's contiguous blocks by parameter, after checking the guards."""
        leaves = arguments.leaves_for(signature, self.args, self.kwargs)
        if not self.is_split_as(signature):
            cause = "This graph is for arguments that are whole, or split in another way."
            raise GuardError(cause, advice="Apply `distribute` to suit them, or call the program.")
        given = [x.local if k in self.arrays else x for k, x in enumerate(leaves)]
        blocks, parameters = {}, signature.parameters
        for k, array in self.arrays.items():
            block = blocks[k] = np.require(array.local, requirements=["C", "A"])
            if block is not array.local:
                block.flags.writeable = array.local.flags.writeable
                if parameters[k].returned:
                    cause = f"A result refers to {parameters[k].name}, which is strided."
                    raise UnsupportedError(cause, advice="Pass contiguous blocks.")
        own = [blocks.get(k, leaf) for k, leaf in enumerate(given)]
        for a, b in signature.disjoint_pairs():
            if np.may_share_memory(given[a], given[b]):
                pair = f"{parameters[a].name} and {parameters[b].name}"
                cause = f"{pair} overlap, and one is written."
                raise UnsupportedError(cause, advice="Distribute a copy of one.")
        arguments.bind(signature, arguments.realigned(own, parameters))
        return blocks

    def _result(self, direction: int, block: Any, cuts: Cuts | None) -> Any:
        """Add one direction's cuts to a result. A returned argument keeps its identity.

        The directions are added from the last to the first.
        """
        local, own = (block, {}) if isinstance(block, np.ndarray) else (block.local, block._cuts)
        own = own | ({direction: cuts} if cuts else {})
        for k, leaf in enumerate(() if direction else self.leaves):
            held, held_cuts = (leaf.local, leaf._cuts) if k in self.arrays else (leaf, {})
            if held is local and held_cuts == own:
                return leaf
        return DistributedArray(local, self.grid, own)


def described(leaf: Any) -> str:
    """Summarise a leaf for comparison between ranks. The contents of blocks are left out."""
    if isinstance(leaf, DistributedArray):
        return leaf._described() + ("" if leaf.local.flags.writeable else ", read-only")
    if not isinstance(leaf, np.ndarray):
        return repr(leaf)
    checksum = zlib.crc32(np.ascontiguousarray(leaf).data)
    return f"{leaf.dtype} of shape {leaf.shape} with the checksum {checksum:08x}"


@cache
def _libraries() -> Any:
    return required("threadpoolctl").ThreadpoolController()


def _blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to this rank's threads."""
    if config.threads >= machine.cores():
        return nullcontext()
    return _libraries().limit(limits=config.threads, user_api="blas")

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
from dataflow.errors import GuardError, UnsupportedError
from dataflow.ir import collectives
from dataflow.ir.collectives import layouts
from dataflow.ir.names import stem
from dataflow.ir.pytree import Group, Leaf, Structure
from dataflow.ir.signature import Signature
from dataflow.mpi import local_blocks
from dataflow.mpi.arrays import SAME_ORDER, DistributedArray
from dataflow.mpi.grids import Cuts
from dataflow.mpi.halo_exchange import RankLine
from dataflow.mpi.placement import choose_device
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
        name: str,
    ) -> None:
        self.args, self.kwargs, self.grid, self.team = args, kwargs, first._grid, first._grid.team
        self.directions = range(len(self.grid.shape))
        self.leaves: list[Any] = []
        self.arrays: dict[int, DistributedArray] = {}  # by parameter
        self.local_leaves: list[Any] = []  # with blocks for those, and placeholders as usual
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
        self.local_leaves = _local(self.leaves)
        for array in device_arrays.described_by(self.leaves):
            local_blocks.require_own_library(array.original)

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

    def choose_target(self, asked: str | None) -> str:
        """Give the target that holds the arrays, or else `asked`. All ranks raise, or none."""
        target = arguments.target_for(self.local_leaves, asked)
        if not device_arrays.described_by(self.local_leaves):
            choose_device(self.team, target)
        return target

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
                        local_blocks.assign(array.local, blocks[k])
            if result is NotImplemented:
                raise OverflowError("a size that follows from these blocks does not fit in 64 bits")
            return result

        vars(on_blocks)["target"] = getattr(run, "target", "cpu")  # as `arguments.call` expects
        call = partial(arguments.call, signature, on_blocks, self.args, self.kwargs)
        return self.team.together(call)

    def _line(self, direction: int) -> RankLine:
        wrap = partial(self._result, direction)
        return RankLine(self.grid, direction, self.cuts(direction), wrap)

    def _blocks(self, signature: Signature) -> dict[int, Any]:
        """Give this rank's contiguous blocks by parameter, after checking the guards."""
        leaves = arguments.leaves_for(signature, self.args, self.kwargs)
        if not self.is_split_as(signature):
            cause = "This graph is for arguments that are whole, or split in another way."
            raise GuardError(cause, advice="Apply `distribute` to suit them, or call the program.")
        parameters = signature.parameters
        blocks = {k: local_blocks.packed(array.local) for k, array in self.arrays.items()}
        given = _local(leaves)
        own = list(given)
        for k in (k for k, array in self.arrays.items() if blocks[k] is not array.local):
            if parameters[k].returned:
                cause = f"A result refers to {parameters[k].name}, which is strided."
                raise UnsupportedError(cause, advice="Pass contiguous blocks.")
            own[k] = local_blocks.layout_of(blocks[k]).view()
            own[k].flags.writeable = given[k].flags.writeable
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
        local, own = (
            (block.local, block._cuts) if isinstance(block, DistributedArray) else (block, {})
        )
        own = own | ({direction: cuts} if cuts else {})
        for k, leaf in enumerate(() if direction else self.leaves):
            leaf = local_blocks.original(leaf)
            held, held_cuts = (leaf.local, leaf._cuts) if k in self.arrays else (leaf, {})
            if held is local and held_cuts == own:
                return leaf
        return DistributedArray(local, self.grid, own)


def _local(leaves: list[Any]) -> list[Any]:
    """Replace distributed arrays by their blocks, and lay out all placeholders together."""
    held = (
        x.local if isinstance(x, DistributedArray) else local_blocks.original(x) for x in leaves
    )
    return device_arrays.with_placeholders(list(held))


def described(leaf: Any) -> str:
    """Summarise a leaf for comparison between ranks. The contents of blocks are left out."""
    if isinstance(leaf, DistributedArray):
        return leaf._described() + ("" if leaf._layout.flags.writeable else ", read-only")
    target = device_arrays.target_of(leaf := local_blocks.original(leaf))
    if not (target or isinstance(leaf, np.ndarray)):
        return repr(leaf)
    values, where = local_blocks.on_host(leaf), f" on {target}" if target else ""
    checksum = zlib.crc32(np.ascontiguousarray(values).data)
    return f"{values.dtype} of shape {values.shape}{where} with the checksum {checksum:08x}"


@cache
def _libraries() -> Any:
    return required("threadpoolctl").ThreadpoolController()


def _blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to this rank's threads."""
    if config.threads >= machine.cores():
        return nullcontext()
    return _libraries().limit(limits=config.threads, user_api="blas")

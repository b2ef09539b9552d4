"""Recursion elimination: a function's body as a dispatch loop over blocks, with an explicit stack.

A call ends a basic block, and so does any control flow around one. What is live between blocks is
spilled to the frame: a symbol or a scalar to an array indexed by the depth, and an array to a
handle, with a copy pushed on a list if it is live across a call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.heap import Mark
from dataflow.frontend.core.values import Array, DType
from dataflow.frontend.sequences.lists import Form, GrowingList, LeafType
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import equal, less, negate
from dataflow.ir.index import INT64, ZERO, Index
from dataflow.ir.memory import Container, Memlet, Storage, dense_strides
from dataflow.ir.pytree import Leaf

_ADVICE = "Pass positions in one array rather than parts of it, or rewrite the function as a loop."


@dataclass(eq=False)
class _Block:
    """A basic block."""

    number: int
    nodes: list[n.Node] = field(default_factory=list)
    successors: list[_Block] = field(default_factory=list)
    resumes: _Block | None = None  # where the call that ends it comes back to


def emit_machine(emitter: Emitter, body: n.Nested, calls: Collection[str], start: Mark) -> None:
    """Emit `body`, in which an empty nested graph with a label in `calls` runs it again."""
    _Machine(emitter, body, calls, start).emit()


class _Machine:
    """Splits a body into basic blocks, spills what is live between them, and emits the loop."""

    def __init__(self, emitter: Emitter, body: n.Nested, calls: Collection[str], start: Mark):
        self.emitter, self.calls, self.limit = emitter, calls, Index.of(sys.getrecursionlimit())
        emitter.hint = body.label
        self.next, self.stack_pointer = (emitter.allocate(INT64).memlet for _ in range(2))
        self.step, self.done = emitter.names.fresh("step"), emitter.names.fresh("done")
        self.depth = Index.of(emitter.names.fresh("depth"))
        self.blocks: list[_Block] = []
        self.ends: dict[str, _Block] = {}
        self.last = self.split([body], self.block())
        self.defined = {x.defines: x for block in self.blocks for x in block.nodes if x.defines}
        self.uses = {block: self.used_by(block) for block in self.blocks}
        self.live = self.liveness()
        for created in emitter.heap.created_since(start):
            if isinstance(created, GrowingList) and any(
                created.counter.container in self.live[b.resumes] for b in self.blocks if b.resumes
            ):
                cause = (
                    "A list of run-time length that lives across a recursive call is not supported."
                )
                raise UnsupportedError(cause, advice="Pass one list down, and append to that.")
        self.referenced = {
            name
            for node in n.walk([body])
            if isinstance(node, n.Bind | n.View)
            for name in node.names
        }
        self.spills: dict[str, Memlet] = {}
        self.saved: dict[LeafType, GrowingList] = {}

    def block(self) -> _Block:
        self.blocks.append(_Block(len(self.blocks)))
        return self.blocks[-1]

    def jump(self, source: _Block, target: _Block) -> n.Region:
        """Add an edge between two blocks, and return the nodes that take it."""
        source.successors.append(target)
        return n.Tasklet(self.next, Index.of(target.number)), n.Exit(self.step)

    def split(self, region: Iterable[n.Node], block: _Block) -> _Block:
        """Add a region to a block, split it at each call, and return the block that it ends in."""

        def redirect(node: n.Node) -> n.Region | None:
            is_split = isinstance(node, n.Exit) and node.label in self.ends
            return self.jump(block, self.ends[node.label]) if is_split else None  # type: ignore[attr-defined]

        def lead(region: n.Region, first: _Block, then: _Block) -> None:
            last = self.split(region, first)
            last.nodes += self.jump(last, then)

        for node in region:
            if node.names.isdisjoint(self.calls):
                block.nodes += rewrite([node], redirect)
                continue
            after = self.block()
            match node:
                case n.Nested(label) if label in self.calls:
                    block.resumes = after
                    block.successors.append(after)
                case n.Nested(label, inner):
                    self.ends[label] = after
                    lead(inner, block, after)
                case n.Branch(condition, then, otherwise):
                    sides = self.block(), self.block()
                    block.nodes.append(n.Branch(condition, *(self.jump(block, s) for s in sides)))
                    lead(then, sides[0], after)
                    lead(otherwise, sides[1], after)
                case n.While(inner):
                    block.nodes += self.jump(block, head := self.block())
                    head.nodes.append(self.within_limit(self.depth))
                    lead(inner, head, head)
                case n.Loop():
                    lead(self.as_while(node), block, after)
            block = after
        return block

    def as_while(self, loop: n.Loop) -> n.Region:
        """Rewrite a counted loop as a While with an explicit counter."""
        axis, names = loop.axis, self.emitter.names
        counter, label = Container(names.fresh(axis.name), INT64), names.fresh("for")
        goes_on = less(axis.index, axis.stop) if axis.step > 0 else less(axis.stop, axis.index)
        head = (
            n.Let(axis.name, counter.whole),
            n.Branch(negate(goes_on), (n.Exit(label),)),
            n.Tasklet(counter.whole, axis.index + axis.step),
        )
        whole = n.Nested(label, (n.While((*head, *loop.body)),))
        return n.Allocate(counter), n.Tasklet(counter.whole, axis.start), whole

    def used_by(self, block: _Block) -> set[str]:
        """Return the names that a block takes from others, and those in their declarations."""
        own = {node.defines for node in block.nodes}
        pending, found = [name for node in block.nodes for name in node.names], set()
        for name in pending:
            if name in self.defined and name not in own and name not in found:
                found.add(name)
                if not isinstance(self.defined[name], n.Let):
                    pending += self.defined[name].names
        return found

    def liveness(self) -> dict[_Block, set[str]]:
        """Return the names that are live on entry to each block."""
        live, changed = {block: set(self.uses[block]) for block in self.blocks}, True
        while changed:
            changed = False
            for block in self.blocks:
                later = set().union(*(live[successor] for successor in block.successors))
                new = later - {node.defines for node in block.nodes} - live[block]
                live[block] |= new
                changed |= bool(new)
        return live

    def stack(self, name: str, dtype: DType) -> Memlet:
        """Allocate an array with an element for each frame, and return the current frame's."""
        self.emitter.hint = name
        return self.emitter.allocate(dtype, (self.limit,)).storage[[self.depth]]

    def is_array(self, name: str) -> bool:
        """Whether a name is spilled to a handle."""
        return name in self.spills and not self.spills[name].index

    def allocate_spills(self) -> None:
        """Allocate a spill location for each definition that another block uses."""
        emitter, shared = self.emitter, set().union(*self.uses.values())
        for name, node in self.defined.items():
            if name not in shared or isinstance(node, n.View):
                continue
            if isinstance(node, n.Let):
                self.spills[name] = self.stack(name, node.value.dtype)
                continue
            assert isinstance(node, n.Declare)
            container = node.container
            if container.storage is Storage.HANDLE:  # it is attached before any call can rebind it
                emitter.emit(node)
            elif (
                isinstance(node, n.Allocate) and not container.shape and name not in self.referenced
            ):
                self.spills[name] = self.stack(name, container.dtype)
            else:
                self.spills[name] = emitter.variable(name, container.dtype, Storage.HANDLE)
        for block in self.blocks:
            for container in self.live_across(block.resumes):
                if (kind := _kind(container)) not in self.saved:
                    self.saved[kind] = GrowingList(emitter, [Form(Leaf(0), (kind,))])

    def live_across(self, block: _Block | None) -> list[Container]:
        """Return the arrays that are live across the call that returns to a block."""
        names = [name for name in self.defined if block and name in self.live[block]]
        return [self.defined[name].container for name in names if self.is_array(name)]  # type: ignore[attr-defined]

    def spilled(self, node: n.Node) -> list[n.Node]:
        """Return a definition, with the nodes that spill it for other blocks."""
        if isinstance(node, n.Allocate) and node.container.storage is Storage.HANDLE:
            return [] if any(node.defines in names for names in self.uses.values()) else [node]
        if (spill := self.spills.get(node.defines or "")) is None:
            return [node]
        if isinstance(node, n.Let):
            return [node, n.Tasklet(spill, node.symbol)]
        assert isinstance(node, n.Declare)
        if self.is_array(node.container.name):
            return [node, n.Bind(spill, node.container.whole)]
        return [n.View(node.container, spill)]

    def reloaded(self, names: Collection[str]) -> list[n.Node]:
        """Return the nodes that reload some names from their spill locations."""
        found: list[n.Node] = []
        for name, node in self.defined.items():
            if name in names and (name in self.spills or isinstance(node, n.View)):
                if isinstance(node, n.Let):
                    found.append(n.Let(name, self.spills[name]))
                elif isinstance(node, n.View):
                    found.append(node.but())
                elif isinstance(node, n.Declare):
                    kind = n.Attach if self.is_array(name) else n.View
                    found.append(kind(node.container, self.spills[name]))
        return found

    def within_limit(self, depth: Index) -> n.Check:
        """Return a check of the recursion limit.

        Every cycle of blocks passes one, so only these need to poll for Ctrl-C.
        """
        message = "maximum recursion depth exceeded"
        return n.Check(less(depth, self.limit), "RecursionError", message, is_limit=True)

    def call(self, resumes: _Block) -> None:
        """Emit a call: push the live arrays and the return address, and jump to the first block."""
        emitter = self.emitter
        emitter.emit(self.within_limit(self.depth + 1))
        for container in self.live_across(resumes):
            self.saved[_kind(container)].append(Array.of(container))
        emitter.emit(n.Tasklet(self.return_to, Index.of(resumes.number)))
        emitter.emit(n.Tasklet(self.stack_pointer, self.depth + 1))
        emitter.emit(n.Tasklet(self.next, ZERO))

    def resume(self, block: _Block) -> None:
        """Pop what the call pushed. The copies are packed, so their strides change."""
        emitter = self.emitter
        for container in reversed(self.live_across(block)):
            saved = self.saved[_kind(container)]
            rows = saved.rows(emitter)
            copy = rows.item(emitter, rows.length - 1)
            emitter.emit(n.Bind(self.spills[container.name], copy.memlet))
            saved.resize(rows.length - 1)
            packed = zip(container.strides, dense_strides(container.shape), strict=True)
            for (stride, dense), new in zip(packed, dense_strides(copy.shape), strict=True):
                if stride != dense:
                    if stride.symbol not in self.spills or stride in container.shape:
                        cause = "An array with this layout cannot live across a recursive call."
                        raise UnsupportedError(cause, advice=_ADVICE)
                    emitter.emit(n.Tasklet(self.spills[stride.symbol], new))

    def leave(self) -> None:
        """Emit a return: pop the frame, or leave the loop from the outermost one."""
        emitter = self.emitter
        emitter.emit(n.Branch(equal(self.depth, 0), (n.Exit(self.done),)))
        emitter.emit(n.Tasklet(self.stack_pointer, self.depth - 1))
        emitter.emit(n.Tasklet(self.next, self.return_to.but(index=(self.depth - 1,))))

    def emitted(self, code: Callable[..., None], *args: _Block) -> list[n.Node]:
        with self.emitter.region(self.emitter.facts) as nodes:
            code(*args)
        return nodes

    def code(self, block: _Block) -> n.Region:
        """Return all the nodes of a block: its reloads, its body, and its call or return."""
        is_resumed = any(other.resumes is block for other in self.blocks)
        needed = set(self.uses[block])
        for container in self.live_across(block.resumes):
            needed |= container.names - {node.defines for node in block.nodes}
        first = self.emitted(self.resume, block) if is_resumed else []
        reloaded = self.reloaded(needed)
        last = self.emitted(self.call, block.resumes) if block.resumes else []
        last = self.emitted(self.leave) if block is self.last else last
        own = [spilled for node in block.nodes for spilled in self.spilled(node)]
        fresh = {x.defines: self.emitter.names.fresh(x.defines) for x in reloaded if x.defines}
        return tuple(node.renamed(fresh) for node in (*first, *reloaded, *own, *last))

    def emit(self) -> None:
        emitter = self.emitter
        self.return_to = self.stack("return_to", INT64)
        self.allocate_spills()
        emitter.emit(n.Tasklet(self.next, ZERO))
        emitter.emit(n.Tasklet(self.stack_pointer, ZERO))
        number = Index.of(emitter.names.fresh("block"))
        blocks = [n.Branch(equal(number, b.number), self.code(b)) for b in self.blocks]
        reads = n.Let(str(number), self.next), n.Let(str(self.depth), self.stack_pointer)
        emitter.emit(n.Nested(self.done, (n.While((*reads, n.Nested(self.step, tuple(blocks)))),)))


def _kind(container: Container) -> LeafType:
    return LeafType(container.dtype, rank=len(container.shape))

"""Double buffering: swapping two buffers in a time loop, so that no write clobbers a later read."""

from __future__ import annotations

from dataflow.analysis.aliases import aliases, has_views
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import parallel, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FALSE, negate
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Container, Storage, dense_strides
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation

Spans = dict[int, tuple[Index, Index]]  # for some axes, a start and a stop


@transformation
def double_buffer(sdfg: SDFG, writer: n.Map, parallel_margins: bool = False) -> SDFG:
    """Double-buffer each array that a map in a loop overwrites, apart from its margins.

    The map writes to a second buffer, the margins are copied over, and the two swap. After the loop
    the newer one is copied back. A stencil can then fuse with this map. Safe when nothing else can
    observe the array meanwhile.

    `parallel_margins` suits a GPU, where each copy is a launch. Then margins that the loop leaves
    alone are copied just once, and nothing is copied back after an even number of swaps.
    """
    loop = sdfg.parents[writer]
    if not isinstance(loop, n.Loop | n.While) or isinstance(writer, n.Reduce):
        cause = "This is not a map directly inside a loop."
        raise Refused(cause, writer.source, "Try another map.")
    around = sdfg.parents[loop]
    outer = around if isinstance(around, n.Nested) and around.body == (loop,) else loop
    if outer.has(Effect.JUMPS):
        raise Refused("The loop may jump past the final copy.", loop.source)
    if outer.has(Effect.CALLS_HOST):
        raise Refused("The loop makes a call, which could observe the array.", loop.source)
    if sdfg.derived(has_views):
        raise Refused("The graph has views.", loop.source, "Simplify first.")
    if any(isinstance(x, n.Map) and x.has(Effect.SHOWS_ARGUMENTS) for x in n.walk(loop.body)):
        cause = "A map in the loop may raise, and the array could not be copied back from there."
        raise Refused(cause, loop.source, "Try hoist_checks first.")
    found = {
        name: margins
        for name in sorted(writer.writes - outer.inner_names - outer.exposed)
        if name not in sdfg.derived(aliases)
        and (margins := _margins(sdfg.containers[name], writer)) is not None
    }
    if not found:
        cause = (
            "The map does not write all but the margins of a packed array from outside the loop."
        )
        raise Refused(cause, writer.source)

    names, position = sdfg.fresh_names(), loop.body.index(writer)
    head, tail = list(loop.body[:position]), list(loop.body[position + 1 :])
    before: list[n.Node] = []
    after: list[n.Node] = []
    for name, margins in found.items():
        array = sdfg.containers[name]
        second_buffer, old, new, last = (
            array.but(name=names.fresh(name), storage=Storage.HOST) for _ in range(4)
        )
        handle, spare = (
            Container(names.fresh(name), array.dtype, storage=Storage.HANDLE) for _ in range(2)
        )
        before += [n.Allocate(x) for x in (second_buffer, handle, spare)]
        before += [n.Bind(handle.whole, array.whole), n.Bind(spare.whole, second_buffer.whole)]
        copy_back: n.Region = n.Attach(last, handle.whole), *_copy(array, last, names, {}, True)
        is_written_elsewhere = any(name in node.writes for node in (*head, *tail))
        head = [n.Attach(old, handle.whole), *_redirected(sdfg, head, array, old, names)]
        head.append(n.Attach(new, spare.whole))
        store = next(x for x in writer.body if isinstance(x, n.Tasklet) and name in x.writes)
        to_new = store.but(output=store.output.but(container=new.name))
        stores = (to_new if x is store else x for x in writer.body)
        writer = writer.but(body=tuple(stores)).renamed({name: old.name})
        edges = [x for span in margins for x in _copy(new, old, names, span, parallel_margins)]
        swap: list[n.Node] = [n.Bind(handle.whole, new.whole), n.Bind(spare.whole, old.whole)]
        if parallel_margins:
            is_swapped = Container(names.fresh("is_swapped"), BOOL)
            before += [n.Allocate(is_swapped), n.Tasklet(is_swapped.whole, FALSE)]
            swap.append(n.Tasklet(is_swapped.whole, negate(is_swapped.whole)))
            copy_back = (n.Branch(is_swapped.whole, copy_back),)
            if not is_written_elsewhere:
                before += (x.renamed({new.name: second_buffer.name, old.name: name}) for x in edges)
                edges = []
        after += copy_back
        tail = [*edges, *swap, *_redirected(sdfg, tail, array, new, names)]
    swapping = loop.but(body=(*head, writer, *tail))
    changed = swapping if outer is loop else outer.but(body=(swapping,))
    return sdfg.replace(outer, *before, changed, *after)


def _redirected(
    sdfg: SDFG, nodes: list[n.Node], array: Container, current: Container, names: Names
) -> n.Region:
    """Redirect nodes to the current buffer, and copy an argument back before they can raise."""

    def copying_back(node: n.Node) -> list[n.Node] | None:
        if isinstance(node, n.Poll):
            return [node.but(body=(*_copy(array, current, names, {}, False), *node.body))]
        if isinstance(node, n.Check) and node.is_precise:
            failing = (*_copy(array, current, names, {}, False), node.but(condition=FALSE))
            return [n.Branch(negate(node.condition), failing, source=node.source)]
        return None

    renamed = tuple(node.renamed({array.name: current.name}) for node in nodes)
    return rewrite(renamed, copying_back) if array in sdfg.arguments else renamed


def _margins(array: Container, writer: n.Map) -> list[Spans] | None:
    """List the margins that a map leaves out at the ends of each axis, if it writes all else."""
    *readers, store = (node for node in writer.body if array.name in node.names)
    if not isinstance(store, n.Tasklet) or any(array.name in x.writes for x in readers):
        return None
    is_plain = store.output == array[store.output.index] and array.storage is not Storage.HANDLE
    is_packed = array.strides == dense_strides(array.shape)
    if not (is_plain and is_packed) or len(writer.axes) != len(array.shape):
        return None
    margins: list[Spans] = []
    for k, (axis, size) in enumerate(zip(writer.axes, array.shape, strict=True)):
        shift = store.output.index[k] - axis.index
        low, high = (axis.start + shift).constant, (size - axis.stop - shift).constant
        if low is None or high is None or shift.constant is None:
            return None
        if axis.step != 1 or min(low, high) < 0:
            return None
        margins += [{k: (ZERO, minimum(low, size))}] if low else []
        margins += [{k: (maximum(size - high, 0), size)}] if high else []
    return margins


def _copy(to: Container, of: Container, names: Names, spans: Spans, is_parallel: bool) -> n.Region:
    """Build a copy between two buffers. Axes that are not in `spans` are copied in full."""
    bounds = dict(enumerate((ZERO, size) for size in to.shape)) | spans
    axes = [n.Axis(names.fresh("i"), *span) for span in bounds.values()]
    index = [axis.index for axis in axes]
    schedule = n.Schedule.UNSCHEDULED if is_parallel else n.Schedule.SEQUENTIAL
    return parallel(axes, [n.Tasklet(to[index], of[index])], (), schedule)
